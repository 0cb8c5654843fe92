"""From configs to runs that are checked and ready to be stored."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from engine.config.overrides import departures
from engine.config.run import RunConfig
from engine.data.paths import typed_path
from engine.methods import plugins
from engine.scenario.plan import comparable_axes, fingerprint
from engine.trained.continuation import Course
from engine.training.inputs import Datasets
from engine.training.runner import Runner
from ngil_tui import __version__
from ngil_tui.common.text import short_name, value_text
from ngil_tui.jobs import devices
from store import curation
from store.tables import Run

DATA_VARIABLES = ("NGIL_DATA_DIR", "NGIL_DATA_MIRROR")
_NOT_IDENTIFYING = ("threads", "device")


@dataclass(frozen=True)
class Labels:
    """What a person calls the runs of one request."""

    name: str | None = None
    tags: Sequence[str] = ()
    note: str = ""


def plan_runs(configs: Sequence[RunConfig], datasets: Datasets, labels: Labels) -> list[Run]:
    """Check every config against its graph, so that a mistake stops the grid before it starts."""
    runs = labelled([config.flat() for config in configs], labels)
    for run, config in sorted(zip(runs, configs, strict=True), key=lambda p: p[1].run.dataset):
        check(run, config, datasets)
    return runs


def labelled(flats: list[dict[str, Any]], labels: Labels) -> list[Run]:
    tags, note = curation.clean_tags(labels.tags), curation.clean_note(labels.note)
    return [
        Run(config=flat, name=name, tags=tags, note=note, environment=data_environment())
        for flat, name in zip(flats, _names(labels.name, flats), strict=True)
    ]


def check(
    run: Run, config: RunConfig, datasets: Datasets, start: tuple[int, bytes] | None = None
) -> None:
    """Fill in what `run` has before it starts. `start` is the model that it continues."""
    runner = Runner(devices.to_check(config), datasets.load(config))
    run.upper_bound = runner.method_class.needs_history
    run.plugin_source = plugins.source_of(runner.method_class)
    run.identity, run.changes = _identity(run.config, run.plugin_source), departures(config)
    if config.lineage:
        card = Course.of(config, runner.dataset, runner.plan, start).card
        run.changes = {"parent": config.lineage.parent} | run.changes
        run.fingerprint, run.tasks = fingerprint(card.axes), list(map(dict, card.tasks))
    else:
        run.fingerprint = fingerprint(comparable_axes(runner.dataset, config.protocol, runner.plan))


def data_environment() -> dict[str, str]:
    """The data settings, with folders made absolute for a worker that starts elsewhere."""
    values = {name: os.environ[name] for name in DATA_VARIABLES if os.environ.get(name)}
    return {
        name: value if "://" in value else str(typed_path(value).absolute())
        for name, value in values.items()
    }


def _identity(config: dict[str, Any], plugin_source: str | None) -> str:
    options = {key: value for key, value in config.items() if key not in _NOT_IDENTIFYING}
    described = json.dumps([options, __version__, plugin_source], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def _names(name: str | None, configs: list[dict[str, Any]]) -> list[str | None]:
    """In a grid, `name` is followed by the few values that tell each run from the others."""
    if name is None or len(configs) == 1:
        return [name] * len(configs)
    names = [name] * len(configs)
    keys = dict.fromkeys(key for config in configs for key in config)
    for key in sorted(keys, key=lambda key: key == "seed"):
        longer = [
            f"{prefix}-{_name_part(key, config[key])}" if key in config else prefix
            for prefix, config in zip(names, configs, strict=True)
        ]
        if len(set(longer)) > len(set(names)):
            names = longer
    return list(names)


def _name_part(key: str, value: Any) -> str:
    return short_name(value) if isinstance(value, str) else f"{key}{value_text(value)}"
