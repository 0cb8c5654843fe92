"""Plan the runs of an experiment, wait for them, and analyse their results."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from engine.config.run import RunConfig
from engine.data.sources import SOURCES, prepared_folder
from engine.evaluation.seeds import SeedGroup
from engine.studies.experiment import Experiment, Request, Result
from engine.studies.findings import Findings
from ngil_tui.analysis.marks import caveats
from ngil_tui.analysis.report import Report, load_reports
from ngil_tui.common.text import counted
from ngil_tui.jobs import control
from ngil_tui.jobs.planning import Labels, plan_runs
from store import checkpoints, queries, queue
from store.database import Store
from store.errors import RequestError
from store.tables import ACTIVE, Run, Status

_POLL_SECONDS = 0.2
_SHARE_FOR_ANALYSIS = 0.1


class ExperimentRuns:
    """The distinct runs of an experiment. Two of its conditions may share a run."""

    def __init__(self, experiment: Experiment, request: Request) -> None:
        self.experiment, self.request = experiment, request
        self.conditions = experiment.plan(request)
        self.configs = list({_key(c): c for _, each in self.conditions for c in each}.values())

    def plan(self, labels: Labels) -> list[Run]:
        """Return an unsaved run for each of `configs`, ready to be queued."""
        return plan_runs(self.configs, self.request.datasets, labels)

    def stored(self, store: Store) -> list[Run | None]:
        """Return the stored run that each config would reuse, or None. This downloads nothing."""
        local = [config for config in self.configs if needs_no_download(config.run.dataset)]
        planned = plan_runs(local, self.request.datasets, Labels())
        with store.reading() as session:
            equal = control.reusable(session, planned, self.experiment.expects_failure)
        found = dict(zip(map(_key, local), equal, strict=True))
        return [found.get(_key(config)) for config in self.configs]

    def findings(self, store: Store, reports: Sequence[Report]) -> Findings:
        """Analyse `reports`, which are in the order of `configs`. Unfinished runs are left out."""
        read = partial(checkpoints.read, store)
        results = {
            _key(config): Result(config, r.results, partial(read, r.run.id, len(r.results)))
            for config, r in zip(self.configs, reports, strict=True)
            if r.run.status == Status.DONE
        }
        outcomes = {
            condition: SeedGroup(
                {each.run.seed: results[_key(each)] for each in configs if _key(each) in results},
                configs[0].protocol.view,
            )
            for condition, configs in self.conditions
        }
        found = self.experiment.analyse(self.request, outcomes)
        return replace(found, notes=[*found.notes, *caveats([report.run for report in reports])])


class PartialFindings:
    """The findings of an experiment while its runs, `run_ids`, are still training."""

    def __init__(self, planned: ExperimentRuns, store: Store, run_ids: Sequence[int]) -> None:
        self._planned, self._store, self._run_ids = planned, store, run_ids
        self._last: tuple[int, Findings] | None = None
        self._not_before = 0.0

    def read(self) -> Findings:
        """Return the findings of the finished runs. Slow analyses are repeated less often."""
        with self._store.reading() as session:
            runs = queries.summaries_of(session, self._run_ids)
        done, start = sum(run.status == Status.DONE for run in runs), time.monotonic()
        if self._last is None or (self._last[0] != done and start >= self._not_before):
            reports = load_reports(self._store, self._run_ids)
            self._last = done, self._planned.findings(self._store, reports)
            self._not_before = start + (time.monotonic() - start) / _SHARE_FOR_ANALYSIS
        return self._last[1]


def _key(config: RunConfig) -> str:
    return json.dumps(config.flat())


def needs_no_download(dataset: str) -> bool:
    """Return whether the data set can be loaded without the network."""
    is_remote = dataset in SOURCES and SOURCES[dataset].remote
    return not is_remote or prepared_folder(dataset).exists()


def wait_for(
    store: Store, run_ids: Sequence[int], progress: Callable[[float], None] = lambda _: None
) -> list[Report]:
    """Block until the runs have ended, and return their reports.

    `progress` is called with the number of ended runs, plus the finished fraction of each other
    one.
    """
    while True:
        with store.reading() as session:
            runs = queries.summaries_of(session, run_ids)
            paused = queue.settings(session).paused
        if not (left := [run for run in runs if run.status in ACTIVE]):
            return load_reports(store, run_ids)
        if paused and all(run.status == Status.QUEUED for run in left):
            raise RequestError(
                f"The queue is paused with {counted(len(left), 'run')} of these waiting. Run "
                "`ngil queue start`, and repeat this command."
            )
        shares = ((run.tasks_done + run.task_progress) / (run.task_count or 1) for run in left)
        progress(len(runs) - len(left) + sum(shares))
        time.sleep(_POLL_SECONDS)
        control.refresh(store)
