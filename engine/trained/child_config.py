"""The config of a run that continues another."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from engine.config.pins import Pin
from engine.config.resolution import keys_of, own_defaults, refuse_key, resolve
from engine.config.run import Lineage, RunConfig, RunOptions
from engine.data.graph import Dataset
from engine.data.imported import is_update_of
from engine.data.options import DATA_KEYS, split_version
from engine.errors import EngineError, NothingToLearnError, UsageError
from engine.methods.catalog import load_method
from engine.scenario.cuts import cut_of
from engine.scenario.protocol import SIZING_OPTIONS
from engine.trained.merge_graphs import MatchedGraph
from engine.trained.new_nodes import NewNodes
from engine.trained.revisions import Revisions
from engine.training.inputs import Datasets
from engine.training.metadata import ModelMetadata
from engine.training.node_index import UNKNOWN, NodeHashes

_OF_THE_NEW_TASKS = (*SIZING_OPTIONS, "order", "leftover")
_OF_TRAINING = (
    *("memory_budget", "epochs", "lr", "weight_decay", "optimiser", "balanced", "patience"),
    *("batch_size", "fanout", "budget", "strength"),
)
CHANGEABLE = (
    *_OF_THE_NEW_TASKS,
    *("split", "group_copies", "shots", "threads", "device", "keep_checkpoints"),
    *_OF_TRAINING,
)
"""Changing any other option would change what the stored weights, memory or scores mean."""


def child_config(
    parent: RunConfig,
    name: str,
    model: tuple[int, bytes],
    changes: Mapping[str, Any],
    datasets: Datasets,
) -> RunConfig:
    """Return the config that continues the run `name`, whose config is `parent`.

    `model` is its number of tasks and its last checkpoint. `changes` are the user's options, with
    the next data set. Unless they size the tasks, the new nodes make one task. Unless they have
    `relearn=false`, the run learns the old tasks again if their nodes were corrected or removed,
    or if a column has come back.
    """
    metadata, changes = ModelMetadata.in_checkpoint(model[1]), dict(changes)
    if not isinstance(may_relearn := changes.pop("relearn", True), bool):
        raise UsageError(f"Cannot use relearn = {may_relearn!r}: it must be true or false.")
    if not len(metadata.node_index):
        raise UsageError(
            f"{name} came in a bundle without the records of its nodes, so their splits cannot be "
            "kept. Import one that was exported with --node-data, or use `ngil rerun`."
        )
    if load_method(parent.run.method).at_once:
        config = _fit_again(parent, name, changes | ({} if may_relearn else {"relearn": False}))
        if changes.get("match_nodes") != "update":
            # Another import may lack columns, and then the parent cannot be scored for a verdict.
            metadata.columns.fit(datasets.load(config), config.run.dataset, [])
        return config
    own = keys_of(parent.run.method)
    for key in sorted(changes.keys() - DATA_KEYS - {"dataset", "match_nodes", "old_graphs"}):
        if key not in own:
            raise refuse_key(key, [parent.run.method])
        if key not in CHANGEABLE:
            raise UsageError(
                f"{key} cannot change when {name} is continued. These can: "
                f"{', '.join(each for each in CHANGEABLE if each in own)}."
            )
    # A plugin's own base_classes is one of its options, which stay.
    dropped = {*_OF_THE_NEW_TASKS, "base_classes"} - type(parent.options).model_fields.keys()
    kept = {key: value for key, value in parent.flat().items() if key in own - dropped}
    if split_version(changes["dataset"])[0] != parent.sources[0].graph.name:
        kept |= own_defaults(RunOptions.pick(kept | changes).dataset)
    values = kept | Lineage.of_child(parent, name, model[0]).model_dump() | dict(changes)
    values["earlier_options"] = _earlier_options(parent, resolve(values))
    config = resolve(values)
    dataset = datasets.load(config)
    if may_relearn and _must_relearn(metadata, dataset, config):
        config = resolve(values := values | {"parent_tasks": 0, "earlier_options": []})
    if any(changes.get(key) is not None for key in SIZING_OPTIONS):
        return config

    classes = NewNodes.find(metadata, dataset, config).class_count
    return resolve(values | cut_of(parent.protocol).one_task(classes)) if classes else config


def _fit_again(parent: RunConfig, name: str, changes: dict[str, Any]) -> RunConfig:
    """Return the config that fits a later version of the graph, from the start."""
    if key := min(changes.keys() - {"dataset", "match_nodes", "threads", "device"}, default=None):
        raise UsageError(f"{name} is continued by fitting all labels again, so leave out {key}.")
    config = resolve(parent.flat() | Lineage.of_child(parent, name, 0).model_dump() | changes)
    if len(config.sources) > 1:
        graph = parent.sources[0].graph.name
        raise UsageError(
            f"{name} is continued by fitting all of {graph} again. Add the new rows to that with "
            f"`ngil data update`, or use `ngil fit {changes['dataset']}`."
        )
    return config


def _earlier_options(parent: RunConfig, child: RunConfig) -> list[str]:
    """Return the training options of the parent and its ancestors that `child` no longer has."""
    before, now = parent.flat(), child.flat()
    changed = [key for key in _OF_TRAINING if repr(before.get(key)) != repr(now.get(key))]
    return [*before.get("earlier_options", ()), *(f"{key}={before[key]}" for key in changed)]


def gains_columns(parent: ModelMetadata, dataset: Dataset, config: RunConfig) -> bool:
    """Return whether an update of the model's only graph brought back a column that it lacks."""
    assert config.lineage
    is_whole = config.lineage.match_nodes == "update" and len(config.sources) == 1
    return is_whole and parent.columns.lack_some_of(dataset)


def _must_relearn(parent: ModelMetadata, dataset: Dataset, config: RunConfig) -> bool:
    """Return whether the parent's model, or the scores that a child would inherit, are outdated."""
    assert config.lineage
    way = config.lineage.match_nodes
    source = MatchedGraph.find(parent, dataset, config.run.dataset, [], way, to_learn=True)
    revisions = Revisions.find(parent, source, way == "update")
    if revisions.outdate_the_model or gains_columns(parent, dataset, config):
        return True
    # Held-out labels teach nothing, so `find` raises if only they have changed.
    return bool(len(revisions.rescored) and NewNodes.find(parent, dataset, config))


def with_next_data(
    parent: RunConfig, pin: Pin, model: bytes, changes: Mapping[str, Any], datasets: Datasets
) -> dict[str, Any]:
    """Return `changes` with the parent's graph if they name none, and how to match its nodes.

    `pin` is that of the parent's graph, and `model` its last checkpoint.
    """
    own, graph = dict(changes), parent.sources[0].graph
    if "dataset" not in own:
        own = parent.data.model_dump() | own | {"dataset": graph.name}
    if split_version(own["dataset"])[0] != graph.name or own.get("match_nodes", "auto") != "auto":
        return own
    run, data = parent.run.model_copy(update={"dataset": own["dataset"]}), parent.data.pick(own)
    dataset = datasets.load(replace(parent, run=run, data=data))
    if "dataset" not in changes and not pin.changes(dataset.content):
        version = f", which is still at version {dataset.version}" if dataset.version else ""
        raise NothingToLearnError(f"There is nothing new in {graph.name}{version}.")
    if not dataset.version:
        return own
    try:
        before = datasets.find(parent.sources[0], pin)[0]
    except EngineError:
        return own  # The graph was deleted and imported again, so its ids may mean other nodes now.
    if dataset.version < (before.version or 1):
        raise UsageError(
            f"The run has learnt {graph.name}@{before.version} already. Give a later version."
        )
    is_later = before.version != dataset.version
    if is_later and _revises(ModelMetadata.in_checkpoint(model), graph.name, before, dataset):
        return own | {"match_nodes": "update"}
    return own


def _revises(metadata: ModelMetadata, name: str, before: Dataset, now: Dataset) -> bool:
    """Return whether the version `now` is the whole of `before` as it has become, with its ids."""
    index = metadata.node_index
    # A node that the model first met in another graph may have had another id there.
    if not len(index) or not np.array_equal(
        index.hashes.ids[index.latest_indices()], NodeHashes.of(before).ids
    ):
        return False
    if is_update_of(name, before.version or 1, now.version or 1):
        return True
    # Another import may as well be the next batch, or give the old ids to other nodes.
    by_id, found = (MatchedGraph.find(metadata, now, name, [], way) for way in ("update", "auto"))
    has_most = 2 * np.count_nonzero(found.indices != UNKNOWN) > before.graph.size
    return bool(now.node_ids and has_most and np.array_equal(by_id.indices, found.indices))
