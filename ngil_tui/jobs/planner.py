"""The dashboard's helper process, which loads torch so that the dashboard need not.

It checks and queues requests with the same code that the commands use. Requests and replies
are JSON, one on each line: `{"op": …, …}`, and then the result or `{"error": …}`.
"""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine.config import grid
from engine.config.preview import describe_data
from engine.config.run import RunOptions
from engine.data.info import list_datasets
from engine.data.options import data_options
from engine.data.sources import dataset_names
from engine.errors import EngineError
from engine.methods.catalog import METHODS, describe_method
from engine.options import describe_options
from engine.scenario.presets import PRESETS
from engine.scenario.protocol import Protocol
from engine.training.inputs import Datasets
from engine.training.runner import Runner
from ngil_tui.common.stdout import prints_to_stderr, private_stdout, results
from ngil_tui.common.text import value_text
from ngil_tui.jobs import control, devices
from ngil_tui.jobs.planning import Labels, plan_runs
from store import locks
from store.database import Store
from store.errors import RequestError, StoreError

Reply = dict[str, Any]
_EXPECTED = (EngineError, RequestError, StoreError)
_CHOSEN_FIRST = ("method", "dataset", "protocol")


class Planner:
    """Answers the dashboard's requests. Each public method is one `op`."""

    def __init__(self, store: Store) -> None:
        self.store, self.datasets = store, Datasets()

    def check(self, values: dict[str, str]) -> Reply:
        """Return the form's fields for the chosen methods, and a preview of the runs asked for."""
        try:
            fields = _fields(values)
        except _EXPECTED as error:
            return {"error": str(error)}
        reply: Reply = {"fields": fields}
        try:
            configs = grid.expand(_parse({key: values[key] for key in values if key in fields}))
            reply["runs"] = len(configs)
            # The user may still be typing, so previewing a name must not start a download.
            if configs[0].run.dataset in (d["name"] for d in list_datasets() if not d["ready"]):
                return reply
            devices.check(configs[0])
            runner = Runner(configs[0], self.datasets.load(configs[0]))
            reply["tasks"] = runner.plan.describe(runner.dataset)
            reply["leftover"] = [runner.dataset.class_names[c] for c in runner.plan.leftover]
        except _EXPECTED as error:
            reply["error"] = str(error)
        return reply

    def queue(self, values: dict[str, str], name: str | None = None) -> Reply:
        """Queue the runs in `values`, and return the ids of the new ones and the existing ones."""
        runs = plan_runs(grid.expand(_parse(values)), self.datasets, Labels(name))
        added = control.add(self.store, runs)
        return {
            "new": [entry.run.id for entry in added if entry.is_new],
            "existing": [entry.run.id for entry in added if not entry.is_new],
        }

    def catalogue(self) -> Reply:
        """Return the data sets and the protocols that there are."""
        return {"datasets": list_datasets(), "protocols": list(PRESETS)}

    def describe(self, values: dict[str, str]) -> Reply:
        """Return what `ngil data info` prints for `values`."""
        return describe_data(values)


def _parse(values: dict[str, str]) -> grid.Grid:
    return grid.parse_assignments(f"{key}={text}" for key, text in values.items())


def _fields(values: dict[str, str]) -> dict[str, Reply]:
    """Return each option's section, help and choices, and the defaults that it would get."""
    chosen = {key: values[key] for key in _CHOSEN_FIRST if key in values}
    configs = grid.expand(_parse(chosen))
    sections = {"Run": describe_options(RunOptions), "Method": {}}
    for method in dict.fromkeys(config.run.method for config in configs):
        sections["Method"] = describe_method(method)["options"] | sections["Method"]
    datasets = dict.fromkeys(config.run.dataset for config in configs)
    sections["Data"] = {
        k: v for d in datasets for k, v in describe_options(data_options(d)).items()
    }
    sections["Protocol"] = describe_options(Protocol)
    listed = {"method": list(METHODS), "dataset": dataset_names(), "protocol": list(PRESETS)}

    flats, fields = [config.flat() for config in configs], {}
    for section, options in sections.items():
        for key, option in options.items():
            defaults = (value_text(flat[key]) for flat in flats if flat.get(key) is not None)
            fields[key] = {
                "section": section,
                "help": option["help"],
                "choices": listed.get(key) or [value_text(c) for c in option["choices"] or []],
                "default": " / ".join(dict.fromkeys(defaults)),
            }
    return fields


def main(home: Path) -> None:
    """Answer requests from stdin until it closes."""
    planner = Planner(Store(home, lock_timeout=locks.USUAL_WAIT))
    for line in sys.stdin:
        request = json.loads(line)
        operation: Callable[..., Reply] = getattr(planner, request.pop("op"))
        try:
            with devices.for_the_queue(planner.store):
                reply = operation(**request)
        except _EXPECTED as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), file=results(), flush=True)


if __name__ == "__main__":
    with suppress(BrokenPipeError), private_stdout(), prints_to_stderr():
        main(Path(sys.argv[1]))
