"""The config of a run that continues another."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from engine.config.resolution import keys_of, refuse_key, resolve
from engine.config.run import Lineage, RunConfig
from engine.data.options import DATA_KEYS
from engine.errors import UsageError
from engine.trained.new_nodes import Batch
from engine.training import checkpoint
from engine.training.inputs import Datasets
from engine.training.metadata import Card

_SIZING = ("sizes", "classes_per_task", "periods")
_OF_THE_BATCH = (*_SIZING, "order", "leftover")
CHANGEABLE = (
    *_OF_THE_BATCH,
    *("split", "threads", "device", "keep_checkpoints"),
    *("epochs", "lr", "weight_decay", "optimiser", "balanced", "patience"),
    *("batch_size", "fanout", "budget", "strength"),
)
"""Any other option says what the stored weights, memory or scores mean."""


def successor(
    parent: RunConfig,
    name: str,
    model: tuple[int, bytes],
    changes: Mapping[str, Any],
    datasets: Datasets,
) -> RunConfig:
    """`parent`, the run called `name`, with `changes`. They hold the next data set."""
    own = keys_of(parent.run.method)
    for key in sorted(changes.keys() - DATA_KEYS - {"dataset"}):
        if key not in own:
            raise refuse_key(key, [parent.run.method])
        if key not in CHANGEABLE:
            raise UsageError(
                f"{key} cannot change when {name} is continued. These can: "
                f"{', '.join(each for each in CHANGEABLE if each in own)}."
            )
    kept = {k: v for k, v in parent.flat().items() if k in own and k not in _OF_THE_BATCH}
    values = kept | Lineage.of_child(parent, name, model[0]).model_dump() | dict(changes)
    config = resolve(values)
    if any(changes.get(key) is not None for key in _SIZING):
        return config

    card, setting = (
        Card.from_state(checkpoint.card_in(checkpoint.load(model[1]))),
        parent.protocol.setting,
    )
    batch = Batch.find(card, datasets.load(config), config.run.dataset, setting)
    return replace(config, protocol=resolve(values | batch.as_one_task(setting)).protocol)
