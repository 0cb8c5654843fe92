"""What every table and study has in common: conditions, their runs, and an analysis."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from engine.config.grid import MOST_RUNS, Grid
from engine.config.resolution import keys_of, overlay, refuse_key, resolve, unused_keys
from engine.config.run import RunConfig
from engine.data.options import DATA_KEYS
from engine.errors import UsageError
from engine.evaluation.metrics import FinishedTask, Metric
from engine.evaluation.seeds import SeedGroup
from engine.methods.catalog import load_method
from engine.scenario.protocol import Protocol
from engine.studies.findings import Findings, Rows

if TYPE_CHECKING:
    from engine.training.inputs import Datasets

PAPERS_SEEDS = list(range(5))
SCENARIO_KEYS = {"dataset", "protocol", "seed", *Protocol.model_fields, *DATA_KEYS}


@dataclass(frozen=True, eq=False)
class Condition:
    """The options that make a row what it is. They beat the user's, which fill in the rest."""

    options: Mapping[str, Any]
    row: str
    column: str = ""


@dataclass(frozen=True)
class Result:
    """A finished run."""

    config: RunConfig
    results: Sequence[FinishedTask]
    checkpoint: Callable[[], bytes]
    """Reads the run's last checkpoint."""


Outcomes = Mapping[Condition, SeedGroup[Result]]
"""The finished runs of each condition, in the order of the conditions."""


@dataclass(frozen=True)
class Request:
    asked: Grid
    """What the user gave."""
    grid: Grid
    """That, over the experiment's defaults."""
    datasets: "Datasets"

    @property
    def seeds(self) -> list[int]:
        return self.grid["seed"]

    @property
    def single(self) -> dict[str, Any]:
        """The first value of each key."""
        return {key: values[0] for key, values in self.grid.items()}


@dataclass(frozen=True, kw_only=True)
class Experiment(ABC):
    defaults: Grid
    axes: tuple[str, ...] = ("method",)
    """The keys that may take several values, beside the seed. `conditions` sets them."""
    seeded: tuple[str, ...] = ()
    """Keys that follow the seed, unless the user gives them."""

    @abstractmethod
    def conditions(self, request: Request) -> list[Condition]: ...

    @abstractmethod
    def analyse(self, request: Request, outcomes: Outcomes) -> Findings: ...

    def request(self, asked: Grid, datasets: "Datasets") -> Request:
        # By repr, as a budget of 1 is one node and a budget of 1.0 is all of them.
        asked = {key: list({repr(v): v for v in values}.values()) for key, values in asked.items()}
        for key, values in asked.items():
            if len(values) > 1 and key not in ("seed", *self.axes):
                raise UsageError(
                    f"{key} has {len(values)} values, and this experiment takes several only of "
                    f"{', '.join(['seed', *self.axes])}. Run it once for each {key}."
                )
        defaults: Grid = {"dataset": ["digits"], "seed": PAPERS_SEEDS, **self.defaults}
        return Request(asked, overlay(defaults, asked), datasets)

    def plan(self, request: Request) -> list[tuple[Condition, list[RunConfig]]]:
        """Each condition with its runs. As in a grid, a key applies to the methods that have it."""
        conditions = self.conditions(request)
        if (count := len(conditions) * len(request.seeds)) > MOST_RUNS:
            raise UsageError(
                f"That is {count:,} runs, and the limit is {MOST_RUNS:,}. Ask for less."
            )
        planned, used = [], {"seed", *self.axes}
        for condition in conditions:
            shared = _applicable(request.single, condition)
            used |= shared.keys() - condition.options.keys()
            configs = []
            for seed in request.seeds:
                values = dict.fromkeys(self.seeded, seed) | shared | {"seed": seed}
                configs.append(resolve(overlay(values, condition.options)))
            planned.append((condition, configs))
        if conditions and (key := min(request.asked.keys() - used, default=None)):
            raise _refuse(key, conditions)
        return planned


def _applicable(values: Mapping[str, Any], condition: Condition) -> dict[str, Any]:
    accepted = keys_of(condition.options["method"]) | DATA_KEYS
    own = {key: value for key, value in values.items() if key in accepted}
    idle = unused_keys(overlay(own, condition.options))
    return {key: value for key, value in own.items() if key not in idle}


def _refuse(key: str, conditions: Sequence[Condition]) -> UsageError:
    if any(key in condition.options for condition in conditions):
        return UsageError(f"This experiment sets {key} itself. Remove it, or use `ngil run`.")
    methods = list(dict.fromkeys(condition.options["method"] for condition in conditions))
    if key in keys_of(methods[0]):
        return UsageError(f"{key} does not apply in this experiment's setting. Remove it.")
    return refuse_key(key, methods)


def variant(method: str, **options: Any) -> Condition:
    """A row that is named as it would be typed, with a dagger on an upper bound."""
    name = method.rpartition("/")[2] + ("†" if load_method(method).needs_history else "")
    pairs = (f"{key}={spelt(value)}" for key, value in options.items())
    return Condition({"method": method, **options}, " ".join([name, *pairs]))


def spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def variants(request: Request, own: Iterable[Mapping[str, Any]] = ()) -> list[Condition]:
    """The rows of `own` whose method was asked for, or all. Any other method gets a plain row."""
    rows = [variant(**options) for options in own]
    if "method" not in request.grid:
        return rows
    chosen = [
        row
        for method in map(str, request.grid["method"])
        for row in [row for row in rows if row.options["method"] == method] or [variant(method)]
    ]
    if len({row.row for row in chosen}) < len(chosen):
        raise UsageError("Two of the methods' files have the same name. Rename one.")
    return chosen


def arrange(outcomes: Outcomes, metric: Metric) -> Rows:
    """Return a table of `metric`, with each condition's seeds at its row and column."""
    rows: Rows = {}
    for condition, group in outcomes.items():
        rows.setdefault(condition.row, {})[condition.column] = group.sample(metric)
    return rows


def scenario_of(values: Mapping[str, Any]) -> RunConfig:
    """A config with the graph and the tasks of `values`, whatever their method."""
    own = {key: value for key, value in values.items() if key in SCENARIO_KEYS}
    return resolve({**own, "method": "bare"})
