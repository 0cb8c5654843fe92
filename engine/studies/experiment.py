"""The base class of the papers' tables and studies: which runs to make, and how to read them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from engine.config.grid import MOST_RUNS, Grid, parse_assignments
from engine.config.resolution import keys_of, overlay, refuse_key, resolve, unused_keys
from engine.config.run import RunConfig
from engine.data.options import DATA_KEYS
from engine.errors import UsageError
from engine.evaluation.metrics import FinishedTask, Metric
from engine.evaluation.seeds import TASK_GIVEN, UPPER_BOUND, SeedGroup
from engine.methods.catalog import load_method
from engine.scenario.planning import plan_tasks
from engine.scenario.protocol import Protocol
from engine.scenario.stream import Stream
from engine.studies.findings import Findings, Rows
from engine.training.inputs import Datasets

PAPERS_SEEDS = list(range(5))
SCENARIO_KEYS = {"dataset", "protocol", "seed", *Protocol.model_fields, *DATA_KEYS}


@dataclass(frozen=True, eq=False)
class Condition:
    """The options of one cell of a table. They override the user's options."""

    options: Mapping[str, Any]
    row: str
    column: str = ""

    @classmethod
    def of(cls, method: str, *assignments: str) -> "Condition":
        """Return the row of a method with `KEY=VALUE` options. An upper bound gets a dagger."""
        name = method.rpartition("/")[2] + UPPER_BOUND * load_method(method).needs_history
        options = {key: value for key, [value] in parse_assignments(assignments).items()}
        return cls({"method": method, **options}, " ".join([name, *assignments]))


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
    """The options with which a user runs an experiment, and the cache that loads its graphs."""

    asked: Grid
    """The options that the user gave."""
    grid: Grid
    """`asked`, with the experiment's defaults for the other keys."""
    datasets: Datasets

    @property
    def seeds(self) -> list[int]:
        """The seeds with which each condition is run."""
        return self.grid["seed"]

    @property
    def single(self) -> dict[str, Any]:
        """The first value of each key."""
        return {key: values[0] for key, values in self.grid.items()}

    def rows(self, offered: Iterable[str] = ()) -> list[Condition]:
        """Return the rows of the requested methods, or all of `offered` if none was requested.

        A row is offered as text, such as `er-gnn budget=0.01`. A requested method that has no
        offered row gets one with its default options.
        """
        rows = [Condition.of(*row.split()) for row in offered]
        chosen = [
            row
            for name in map(str, self.grid.get("method", ()))
            for row in [r for r in rows if r.options["method"] == name] or [Condition.of(name)]
        ]
        if len({row.row for row in chosen}) < len(chosen):
            raise UsageError("Two of the methods' files have the same name. Rename one.")
        return chosen or rows

    def scenario(self, **overrides: Any) -> RunConfig:
        """Return a config with the requested graph and tasks, ignoring the method's options."""
        own = {key: value for key, value in self.single.items() if key in SCENARIO_KEYS}
        return resolve({**own, **overrides, "method": "bare"})

    def stream(self, config: RunConfig) -> Stream:
        """Return the tasks that a run with `config` trains on."""
        dataset, protocol = self.datasets.load(config), config.protocol
        return Stream(dataset, protocol, plan_tasks(dataset, protocol, config.run.seed))


@dataclass(frozen=True, kw_only=True)
class Experiment(ABC):
    """A table or a study. A subclass lists its conditions and analyses their finished runs."""

    defaults: Grid
    axes: tuple[str, ...] = ("method",)
    """The keys that may take several values, beside the seed. `conditions` sets them."""
    seeded: tuple[str, ...] = ()
    """Keys that take the run's seed as their value, unless the user gives them."""

    @abstractmethod
    def conditions(self, request: Request) -> list[Condition]:
        """Return the conditions to run, each once for every seed."""

    @abstractmethod
    def analyse(self, request: Request, outcomes: Outcomes) -> Findings:
        """Return the tables, plots and notes that the finished runs give."""

    def expects_failure(self, error: str) -> bool:
        """Return whether a run that fails with `error` is a result, and not a fault to report."""
        return False

    def request(self, asked: Grid, datasets: Datasets) -> Request:
        """Return `asked` with the defaults added. Only the seed and `axes` may vary."""
        # Values are told apart by repr: a budget of 1 is one node, and 1.0 is all nodes.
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
        """Return each condition with one config for each seed.

        As in a grid, an option applies to the methods that have it. One that no run uses is
        refused.
        """
        conditions = self.conditions(request)
        if (count := len(conditions) * len(request.seeds)) > MOST_RUNS:
            raise UsageError(
                f"That is {count:,} runs, and the limit is {MOST_RUNS:,}. Give fewer values."
            )
        planned, used = [], {"seed", *self.axes}
        for condition in conditions:
            shared = _applicable(request.single, condition)
            used |= {k for k, v in shared.items() if repr(condition.options.get(k, v)) == repr(v)}
            configs = []
            for seed in request.seeds:
                values = dict.fromkeys(self.seeded, seed) | shared | {"seed": seed}
                configs.append(resolve(overlay(values, condition.options)))
            planned.append((_marked(condition, configs[0]), configs))
        if conditions and (key := min(request.asked.keys() - used, default=None)):
            raise _refuse(key, conditions)
        return planned


def _marked(condition: Condition, config: RunConfig) -> Condition:
    """Return `condition`, with a mark after its method's name if it leans on the test graph."""
    if config.protocol.view != "local" or not load_method(config.run.method).pools_test_nodes():
        return condition
    name, space, options = condition.row.partition(" ")
    return replace(condition, row=name + TASK_GIVEN + space + options)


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


def rows_of(outcomes: Outcomes, metric: Metric) -> Rows:
    """Return a table of `metric`, with each condition's seeds at its row and column."""
    rows: Rows = {}
    for condition, group in outcomes.items():
        rows.setdefault(condition.row, {})[condition.column] = group.sample(metric)
    return rows
