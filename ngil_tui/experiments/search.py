"""A hyperparameter search whose trials are stored runs. It never reads a test score.

The sampler is seeded, and gets the results in the order in which it proposed the trials. So the
same request proposes the same trials, and a search resumes by finding their runs in the store.
"""

import json
import math
import statistics
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import optuna

from engine.config.run import RunConfig
from engine.errors import UsageError, has_diverged, unknown
from engine.evaluation.metrics import FAP, OWN_NAME, Metric, Score, all_metrics, own_metric
from engine.scenario.plan import DROPPED, Role
from engine.scenario.planning import plan_tasks
from engine.studies.search_space import Point, SearchSpace
from engine.training.inputs import Datasets
from ngil_tui.analysis.report import Report, load_reports, metrics_of
from ngil_tui.experiments.running import wait_for
from ngil_tui.jobs import control
from ngil_tui.jobs.planning import Labels, plan_runs
from store.database import Store
from store.tables import Run, Status

TRIALS_AT_ONCE = 4
"""It is a constant, so that the proposed trials do not depend on the number of workers."""
_MOST_WASTED_DRAWS = 100


@dataclass
class Trial:
    """One point of the search space, with its runs and their outcome."""

    number: int
    point: Point
    run_ids: list[int]
    is_reused: bool
    validation_fap: float | None = None
    value: float | None = None
    """The mean of the search's metric over its runs, once all of them are done."""
    status: str = Status.QUEUED
    error: str | None = None

    def read_results(self, reports: list[Report], metric: Metric) -> None:
        """Set the status, and the error or the mean scores, from the ended runs."""
        if unfinished := next((r.run for r in reports if r.run.status != Status.DONE), None):
            self.status, self.error = unfinished.status, unfinished.error
            return
        self.status = Status.DONE
        self.validation_fap, self.value = _mean(reports, FAP.validation), _mean(reports, metric)


def _mean(reports: list[Report], metric: Metric) -> Score:
    values = [value for report in reports if (value := report.value(metric)) is not None]
    return statistics.fmean(values) if values else None


def objective(name: str) -> Metric:
    """Return the metric to search by, given its name. A test score becomes its validation twin."""
    name, known = name.strip().lower(), all_metrics()
    if OWN_NAME.fullmatch(name):
        # The first finished trial tells whether higher is better.
        return own_metric(name, True)
    if name not in known:
        choices = f"Choose a method's own number, as in my_loss, or one of {', '.join(known)}"
        raise UsageError(unknown("metric", name, known, choices))
    return known[name].validation


class Search:
    """Optimises `metric` over `space` with Optuna's TPE, by queueing runs in `store`."""

    def __init__(
        self, store: Store, space: SearchSpace, datasets: Datasets, labels: Labels, metric: Metric
    ) -> None:
        self.metric, self._has_value = metric, False
        self.store, self.space, self.datasets, self.labels = store, space, datasets, labels
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with warnings.catch_warnings():
            # Optuna 4 warns that the constant liar is experimental.
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            sampler = optuna.samplers.TPESampler(seed=0, constant_liar=True)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._seen: set[str] = set()
        self.on_added: Callable[[list[control.Added]], None] = lambda _: None
        """Called with the runs of each trial as it starts."""
        self.add: Callable[[list[Run]], list[control.Added]] = partial(
            control.complete, store, is_final=has_diverged
        )
        """Queues a trial's runs."""
        self.on_waiting: Callable[[float], None] = lambda _: None
        """Called now and then while the search waits for a trial."""
        self.refusals: list[str] = []
        """Why each point that was skipped cannot run."""

    def trials(self, count: int) -> Iterator[Trial]:
        """Yield up to `count` distinct trials as they end. A space that small is tried in full."""
        every = self.space.every_point(count)
        proposals = (
            self._sampled() if every is None else ((p, None) for p in every if self._accept(p))
        )
        pending: deque[tuple[Trial, optuna.Trial | None]] = deque()
        for number, (point, asked) in enumerate(islice(proposals, count), 1):
            pending.append((self._start(number, point), asked))
            if len(pending) == TRIALS_AT_ONCE:
                yield self._finish(*pending.popleft())
        while pending:
            yield self._finish(*pending.popleft())

    def best(self, trials: list[Trial]) -> Trial | None:
        """Return the trial with the best value. Of tied trials, return the earliest."""
        return max((t for t in trials if t.value is not None), key=self.merit, default=None)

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

    def _start(self, number: int, point: Point) -> Trial:
        configs = self.space.configs_at(point)
        if number == 1:
            self.check_validation(configs)
        planned = plan_runs(configs, self.datasets, self.labels)
        added = self.add(planned)
        for place, report in enumerate(load_reports(self.store, [a.run.id for a in added])):
            if self._predates_metric(report):
                [added[place]] = control.add(self.store, [planned[place]], again=True)
        self.on_added(added)
        is_reused = not any(each.is_new for each in added)
        return Trial(number, point, [each.run.id for each in added], is_reused)

    def _predates_metric(self, report: Report) -> bool:
        """Return whether an equal run cannot be reused, because it recorded too little."""
        is_old = any("confusion" not in row for row in report.rows())
        return is_old and report.value(self.metric) is None

    def check_validation(self, configs: list[RunConfig]) -> None:
        """Raise a `UsageError` if the metric needs validation nodes, and a config has none."""
        for config in configs if self.metric.is_score else ():
            plan = plan_tasks(self.datasets.load(config), config.protocol, config.run.seed)
            if Role.VALIDATION not in plan.role_of[plan.task_of != DROPPED]:
                raise UsageError(
                    "No class has a validation node to choose by. Raise their share, as in "
                    "--set split=[60,20,20]."
                )

    def _finish(self, trial: Trial, asked: optuna.Trial | None) -> Trial:
        reports = wait_for(self.store, trial.run_ids, self.on_waiting)
        self.metric = metrics_of(reports).get(self.metric.name, self.metric)
        trial.read_results(reports, self.metric)
        self._has_value |= trial.value is not None
        if trial.status == Status.DONE and not self._has_value:
            defined = [n for n, m in metrics_of(reports).items() if _mean(reports, m) is not None]
            choices = ", ".join(name for name in defined if not name.startswith("validation_"))
            raise UsageError(
                f"{reports[0].label} has no {self.metric.name} to rank the trials by. "
                f"Choose from: {choices}."
            )
        if asked:
            self._study.tell(asked, self.merit(trial))
        return trial
