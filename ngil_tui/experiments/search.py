"""A hyperparameter search whose trials are stored runs. It reads only validation scores.

The sampler is seeded, and gets the results in the order in which it proposed the trials. So the
same request proposes the same trials, and a search resumes by finding their runs in the store.
"""

import json
import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import optuna

from engine.config.run import RunConfig
from engine.errors import UsageError
from engine.evaluation.metrics import FAP
from engine.scenario.plan import DROPPED, Role, plan_tasks
from engine.studies.search_space import Point, SearchSpace
from engine.training.inputs import Datasets
from ngil_tui.analysis.report import Report
from ngil_tui.experiments.running import wait_for
from ngil_tui.jobs import control
from ngil_tui.jobs.planning import Labels, plan_runs
from store.database import Store
from store.tables import Status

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
    """The mean over its runs, once all of them are done."""
    status: str = Status.QUEUED
    error: str | None = None

    def read_results(self, reports: list[Report]) -> None:
        """Set the status, and the error or the mean validation FAP, from the ended runs."""
        if unfinished := next((r.run for r in reports if r.run.status != Status.DONE), None):
            self.status, self.error = unfinished.status, unfinished.error
            return
        scores = (report.value(FAP.validation) for report in reports)
        self.status = Status.DONE
        self.validation_fap = statistics.fmean(score for score in scores if score is not None)


class Search:
    """Maximises validation FAP over `space` with Optuna's TPE, by queueing runs in `store`."""

    def __init__(
        self, store: Store, space: SearchSpace, datasets: Datasets, labels: Labels
    ) -> None:
        self.store, self.space, self.datasets, self.labels = store, space, datasets, labels
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=0, constant_liar=True)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._seen: set[str] = set()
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
            self._check_validation(configs)
        added = control.add(self.store, plan_runs(configs, self.datasets, self.labels))
        is_reused = not any(each.is_new for each in added)
        return Trial(number, point, [each.run.id for each in added], is_reused)

    def _check_validation(self, configs: list[RunConfig]) -> None:
        for config in configs:
            plan = plan_tasks(self.datasets.load(config), config.protocol, config.run.seed)
            if Role.VALIDATION not in plan.role_of[plan.task_of != DROPPED]:
                raise UsageError(
                    "No class has a validation node to choose by. Raise their share, as in "
                    "--set split=[60,20,20]."
                )

    def _finish(self, trial: Trial, asked: optuna.Trial | None) -> Trial:
        trial.read_results(wait_for(self.store, trial.run_ids))
        if asked:
            # A failure counts as 0, so that the sampler leaves a region where training diverges.
            self._study.tell(asked, trial.validation_fap or 0.0)
        return trial
