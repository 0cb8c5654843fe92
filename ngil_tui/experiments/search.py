"""A hyperparameter search whose trials are stored runs. It never reads a test score.

The sampler is seeded, and gets the results in the order in which it proposed the trials. So the
same request proposes the same trials, and a search resumes by finding their runs in the store.
"""

import json
import math
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import optuna

from engine.config.run import RunConfig
from engine.errors import UsageError
from engine.evaluation.metrics import FAP, all_metrics, found_metrics, own_metric
from engine.evaluation.seeds import mean_of
from engine.scenario.plan import DROPPED, Role
from engine.scenario.planning import plan_tasks
from engine.studies.experiment import Cell
from engine.studies.file_format import Settings, metric_name
from engine.studies.search_space import Point
from engine.studies.tuning import Tuning
from engine.training.inputs import Datasets
from ngil_tui.analysis.report import Report, metrics_of
from store.tables import Status

_TRIALS_AT_ONCE = 4
"""It is a constant, so that the proposed trials do not depend on the number of workers."""
_MOST_WASTED_DRAWS = 100


@dataclass
class Trial:
    """One point of the search space, with its runs and their outcome."""

    number: int
    point: Point
    configs: list[RunConfig]
    drawn: optuna.Trial | None
    """The sampler's record of it, unless the whole space is tried."""
    run_ids: list[int] = field(default_factory=list)
    is_reused: bool = False
    validation_fap: float | None = None
    value: float | None = None
    """The mean of the search's metric over its runs, once all of them are done."""
    status: str = Status.QUEUED
    error: str | None = None


class Search:
    """Proposes the trials of one `tuning` with Optuna's TPE. Its caller queues their runs."""

    def __init__(self, cell: Cell, tuning: Tuning, settings: Settings, datasets: Datasets) -> None:
        self.cell, self.tuning, self.space = cell, tuning, tuning.space
        # A test score becomes its validation twin. For a method's own number, the first finished
        # trial tells whether higher is better.
        found = found_metrics([name := metric_name(settings.tune_metric)], all_metrics())
        self.metric = found[0].validation if found else own_metric(name, True)
        self._check_validation(datasets)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with warnings.catch_warnings():
            # Optuna 4 warns that the constant liar is experimental.
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            sampler = optuna.samplers.TPESampler(seed=0, constant_liar=True)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._seen: set[str] = set()
        self.pending: deque[Trial] = deque()
        """The trials that were proposed and are not yet finished, the oldest first."""
        self.trials: list[Trial] = []
        """Those that are finished."""
        self.refusals: list[str] = []
        """Why each point that was skipped cannot run."""
        self.size = self.space.size(settings.trials)
        """How many trials it gets."""
        every = self.space.every_point(settings.trials)
        points = self._sampled() if every is None else ((p, None) for p in every if self._accept(p))
        self._proposals = enumerate(islice(points, self.size), 1)

    def propose(self) -> Iterator[Trial]:
        """Yield distinct new trials until enough are pending. A small space is tried in full."""
        for number, (point, drawn) in islice(self._proposals, _TRIALS_AT_ONCE - len(self.pending)):
            self.pending.append(Trial(number, point, self.space.configs_at(point), drawn))
            yield self.pending[-1]

    def finish(self, reports: list[Report]) -> Trial:
        """Record the ended runs of the oldest pending trial, and return that trial."""
        self.trials.append(trial := self.pending.popleft())
        self.metric = metrics_of(reports).get(self.metric.name, self.metric)
        if unfinished := next((r.run for r in reports if r.run.status != Status.DONE), None):
            trial.status, trial.error = unfinished.status, unfinished.error
        else:
            trial.status, trial.value = Status.DONE, mean_of(r.value(self.metric) for r in reports)
            trial.validation_fap = mean_of(r.value(FAP.validation) for r in reports)
        if trial.status == Status.DONE and not self.best:
            defined = [n for n, m in metrics_of(reports).items() if reports[0].value(m) is not None]
            choices = ", ".join(name for name in defined if not name.startswith("validation_"))
            raise UsageError(
                f"{reports[0].label} has no {self.metric.name} to rank the trials by. "
                f"Choose from: {choices}."
            )
        if trial.drawn:
            self._study.tell(trial.drawn, self.merit(trial))
        return trial

    @property
    def best(self) -> Trial | None:
        """The finished trial with the best value. Of tied trials, it is the earliest."""
        return max((t for t in self.trials if t.value is not None), key=self.merit, default=None)

    @property
    def winner(self) -> Trial:
        """`best`, of a search in which some trial has finished."""
        assert self.best
        return self.best

    def served_configs(self, cell: Cell) -> list[RunConfig]:
        """Return the configs that get the best options, of its own `cell` or one that inherits."""
        return cell.configs_with(self.tuning.serves, self.best.point) if self.best else []

    def as_json(self) -> dict[str, Any]:
        """Return the search's row, data set, seeds and best options."""
        best = self.best.point if self.best else None
        outcome = {"seeds": self.tuning.serves, "trials": len(self.trials), "options": best}
        return self.cell.as_json() | outcome

    def merit(self, trial: Trial) -> float:
        """Return a number that is higher for a better trial.

        It is lowest for a failure, so that the sampler leaves a region where training diverges.
        """
        if trial.value is None:
            return -math.inf
        return trial.value if self.metric.higher_is_better else -trial.value

    def _sampled(self) -> Iterator[tuple[Point, optuna.Trial]]:
        """Yield new points. TPE often repeats a point, so a random draw follows each repeat."""
        explorer = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
        wasted = 0
        while wasted < _MOST_WASTED_DRAWS:
            point = self.space.suggest(asked := self._study.ask())
            if self._accept(point):
                wasted = 0
                yield point, asked
            else:
                wasted += 1
                self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
                self.space.suggest(drawn := explorer.ask())
                self._study.enqueue_trial(drawn.params)

    def _accept(self, point: Point) -> bool:
        """Mark `point` as tried, and return whether it was new and has valid options."""
        if (key := json.dumps(point)) in self._seen:
            return False
        self._seen.add(key)
        try:
            self.space.configs_at(point)
        except UsageError as error:
            self.refusals.append(str(error))
            return False
        return True

    def _check_validation(self, datasets: Datasets) -> None:
        """Raise a `UsageError` if the metric needs validation nodes, and a run has none."""
        served = [config for config in self.cell.configs if config.run.seed in self.tuning.serves]
        for config in [*self.space.first_configs, *served] if self.metric.is_score else ():
            plan = plan_tasks(datasets.load(config), config.protocol, config.run.seed)
            if Role.VALIDATION not in plan.role_of[plan.task_of != DROPPED]:
                raise UsageError(
                    "No class has a validation node to choose by. Mark some in the graph's own "
                    "split, or give a random split a share of them, as in --set split=[60,20,20]."
                )
