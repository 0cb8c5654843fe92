"""The dashboard's helper process, which loads torch so that the dashboard need not.

It checks and queues requests with the same code that the commands use. Requests and replies
are JSON, one on each line: `{"op": …, …}`, and then the result or `{"error": …}`. A first line says
that the process is ready.
"""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine.config import grid
from engine.config.preview import describe_data
from engine.config.recipes import describe_with_recipe, recipe_options
from engine.config.resolution import overrides, resolve_stored
from engine.config.run import RunConfig, RunOptions
from engine.data.info import list_datasets
from engine.data.options import data_options
from engine.data.paths import typed_path
from engine.data.sources import is_quick_to_load
from engine.errors import EngineError
from engine.methods.catalog import METHODS, describe_method
from engine.options import describe_options
from engine.scenario.presets import PRESETS
from engine.scenario.protocol import Protocol
from engine.training.inputs import Datasets
from engine.training.runner import Runner
from engine.user_code.loading import as_given, stored_texts
from engine.user_code.stored import files_of
from ngil_tui.analysis.report import load_reports
from ngil_tui.common.stdout import prints_to_stderr, private_stdout, results
from ngil_tui.common.text import short_name, value_text
from ngil_tui.jobs import control
from ngil_tui.jobs.lost_nodes import lost_nodes
from ngil_tui.jobs.planning import Labels, check_device, for_the_queue, plan_runs
from ngil_tui.jobs.rerunning import plan_seeds, read_anew
from ngil_tui.jobs.tracking import tracked_by
from store import locks
from store.database import Store
from store.errors import RequestError, StoreError
from store.tables import Run

Reply = dict[str, Any]
_EXPECTED = (EngineError, RequestError, StoreError)
_CHOSEN_FIRST = ("method", "dataset", "protocol", "recipe")


class Planner:
    """Answers the dashboard's requests. Each public method is one `op`."""

    def __init__(self, store: Store) -> None:
        self.store, self.datasets = store, Datasets()

    def check(self, values: dict[str, str], cloned: int | None = None) -> Reply:
        """Return the form's fields for the chosen methods, and a preview of the runs asked for."""
        with as_given(_kept_plugins(self._run(cloned)) if cloned else {}):
            return self._preview(values)

    def _preview(self, values: dict[str, str]) -> Reply:
        try:
            fields = _fields(values)
        except _EXPECTED as error:
            return {"error": str(error)}
        reply: Reply = {"fields": fields, "methods": _methods(values)}
        try:
            configs = grid.expand(_parse({key: values[key] for key in values if key in fields}))
            reply["runs"] = len(configs)
            # The user may still be typing, so a preview must not download or generate a graph.
            if not is_quick_to_load(configs[0].run.dataset, configs[0].data):
                return reply
            check_device(configs[0].run.device)
            runner = Runner(configs[0], self.datasets.load(configs[0]))
            reply["tasks"] = runner.plan.describe(runner.dataset)
            reply["leftover"] = [runner.dataset.class_names[c] for c in runner.plan.leftover]
        except _EXPECTED as error:
            reply["error"] = str(error)
        return reply

    def queue(
        self,
        values: dict[str, str],
        name: str | None = None,
        track: str | None = None,
        cloned: int | None = None,
    ) -> Reply:
        """Queue the runs in `values`, and return the ids of the new ones and the existing ones.

        It leaves a graph that must first be downloaded or generated to a job, which can be stopped.
        """
        kept = _kept_plugins(old := self._run(cloned)) if cloned else {}
        with as_given(kept), tracked_by(track):
            configs = grid.expand(_parse(values))
            # A job's command would read the plugins from disk.
            if not (kept or all(is_quick_to_load(c.run.dataset, c.data) for c in configs)):
                return {"needs_job": True}
            runs = plan_runs(configs, self.datasets, Labels(name))
        for run in (run for run in runs if kept.keys() & files_of(run.config).values()):
            run.from_bundle = old.from_bundle
        return self._add(runs)

    def _run(self, run_id: int) -> Run:
        return load_reports(self.store, [run_id])[0].run

    def fill(self, missing: list[tuple[int, list[int]]]) -> Reply:
        """Queue the seeds that are `missing` beside each run id, and reply as `queue` does."""
        return self._add(plan_seeds(self.store, dict(missing), self.datasets))

    def _add(self, runs: list[Run]) -> Reply:
        added = control.add(self.store, runs)
        return {
            "new": [entry.run.id for entry in added if entry.is_new],
            "existing": [entry.run.id for entry in added if not entry.is_new],
        }

    def clone(self, run_id: int) -> Reply:
        """Return the `values` with which the form asks for the config of a stored run."""
        with as_given(_kept_plugins(run := self._run(run_id))):
            config = resolve_stored(run.config)
            own = config.run.model_dump(exclude_defaults=True) | overrides(config)
        return {"values": {key: value_text(value) for key, value in own.items()}}

    def catalogue(self) -> Reply:
        """Return the data sets, methods and protocols that there are."""
        datasets = [
            entry | {"ready": entry["ready"] and is_quick_to_load(entry["name"])}
            for entry in list_datasets()
        ]
        return {"datasets": datasets, "methods": list(METHODS), "protocols": list(PRESETS)}

    def columns(self, path: str, role: str) -> Reply:
        """Return the `columns` of a table of nodes or edges, each with its first cells."""
        from engine.data.importing.inputs import column_samples

        return {"columns": column_samples(typed_path(path), role)}

    def method(self, name: str) -> Reply:
        """Return what `ngil methods NAME` prints."""
        return describe_method(name)

    def protocol(self, name: str) -> Reply:
        """Return a preset, and the options of the protocol."""
        return {"preset": describe_with_recipe(name), "options": describe_options(Protocol)}

    def lost(self, run_id: int, name: str) -> Reply:
        """Return what `ngil show --lost` prints."""
        return lost_nodes(self.store, load_reports(self.store, [run_id])[0], name, self.datasets)

    def review(self, run_id: int, doubted: bool) -> Reply:
        """Return the rows that a person should look at first, for the model of a run."""
        from ngil_tui.jobs.predicting import Predictor
        from ngil_tui.jobs.reviewing import open_review

        return open_review(Predictor(self.store, self._run(run_id)), doubted)

    def store_review(self, name: str, labels: dict[str, str]) -> Reply:
        """Store a review's decisions, and return what `ngil data update` prints."""
        from ngil_tui.jobs.reviewing import store_review

        return store_review(name, labels, print)

    def describe(self, values: dict[str, str]) -> Reply:
        """Return what `ngil data info` prints for `values`."""
        return describe_data(values)


def _kept_plugins(cloned: Run) -> dict[str, str]:
    """Return by path the stored plugins that a clone uses in place of files, as a rerun does."""
    return stored_texts(cloned.config, cloned.plugin_source, read_anew(cloned))


def _parse(values: dict[str, str]) -> grid.Grid:
    return grid.parse_assignments(f"{key}={text}" for key, text in values.items())


def _with_defaults(values: dict[str, str]) -> list[RunConfig]:
    """Return the configs of the chosen methods, data sets, protocols and recipes alone."""
    return grid.expand(_parse({key: values[key] for key in _CHOSEN_FIRST if key in values}))


def _methods(values: dict[str, str]) -> list[Reply]:
    names = dict.fromkeys(config.run.method for config in _with_defaults(values))
    return [describe_method(name) | {"options": None} for name in names]


def _whose_default(key: str, config: RunConfig) -> str:
    """Return where the default of the option `key` in `config` comes from."""
    run, preset = config.run, PRESETS[config.run.protocol]
    if key in recipe_options(run):
        return f"the recipe {run.recipe}"
    if key in preset.axes or key in preset.training_for(type(config.options)):
        return f"the protocol {run.protocol}"
    if key == "sizes" and run.dataset in preset.published_sizes:
        return f"the protocol {run.protocol}, for {run.dataset}"
    if key in type(config.options).model_fields:
        return f"the method {short_name(run.method)}"
    return f"the data set {run.dataset}" if key in type(config.data).model_fields else "ngil"


def _fields(values: dict[str, str]) -> dict[str, Reply]:
    """Return each option's section, help and choices, its defaults, and whose those are."""
    configs = _with_defaults(values)
    sections = {"Run": describe_options(RunOptions), "Method": {}}
    for method in dict.fromkeys(config.run.method for config in configs):
        sections["Method"] = describe_method(method)["options"] | sections["Method"]
    datasets = dict.fromkeys(config.run.dataset for config in configs)
    sections["Data"] = {
        k: v for d in datasets for k, v in describe_options(data_options(d)).items()
    }
    sections["Protocol"] = describe_options(Protocol)
    listed = {
        "dataset": {entry["name"]: entry["summary"] for entry in list_datasets()},
        "protocol": {name: preset.summary for name, preset in PRESETS.items()},
    }

    flats, fields = [config.flat() for config in configs], {}
    for section, options in sections.items():
        for key, option in options.items():
            defaults = dict.fromkeys(
                (value_text(flat[key]), _whose_default(key, config))
                for flat, config in zip(flats, configs, strict=True)
                if flat.get(key) is not None
            )
            if key in _CHOSEN_FIRST:
                defaults = dict.fromkeys([(option["default"], "ngil")] if option["default"] else [])
            fields[key] = {
                "section": section,
                "help": option["help"],
                "choices": listed.get(key) or [value_text(c) for c in option["choices"] or []],
                "default": " / ".join(dict.fromkeys(value for value, _ in defaults)),
                "whose": "; ".join(
                    f"{v}, from {owner}" for v, owner in defaults if owner != "ngil"
                ),
            }
    return fields


def main(home: Path) -> None:
    """Answer requests from stdin until it closes."""
    planner = Planner(Store(home, lock_timeout=locks.USUAL_WAIT))
    print("ready", file=results(), flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        operation: Callable[..., Reply] = getattr(planner, request.pop("op"))
        try:
            with for_the_queue(planner.store):
                reply = operation(**request)
        except _EXPECTED as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), file=results(), flush=True)


if __name__ == "__main__":
    with suppress(BrokenPipeError), private_stdout(), prints_to_stderr():
        main(Path(sys.argv[1]))
