"""The dashboard's in-memory copy of the runs, updated by reading only what changed."""

from collections.abc import Iterator
from itertools import takewhile

from ngil_tui.analysis.filters import matching_ids
from ngil_tui.analysis.report import Report, load_reports
from store import queries, queue
from store.database import Store
from store.queries import Summary
from store.tables import ACTIVE, QueueSettings

_REPORTS_KEPT = 64


class RunIndex:
    """Holds each run's summary by id in `runs`, and the queue's `settings`.

    `active` has only the queued and running runs.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.runs: dict[int, Summary] = {}
        self.active: dict[int, Summary] = {}
        self.settings = QueueSettings()
        self.revision = 0
        self._reports: dict[int, Report] = {}
        self.filter, self._matching = "", set[int]()
        self.refresh()

    def filter_by(self, text: str, *, again: bool = False) -> None:
        """Choose the runs that `filtered` returns. After a `UsageError`, the last filter stays.

        `again` applies an unchanged text too, because a named filter in it has changed.
        """
        if again or text != self.filter:
            with self.store.reading() as session:
                self._matching = set(matching_ids(session, text) if text else ())
            self.filter = text

    def matches(self, run: Summary) -> bool:
        """Return whether `run` matches the filter."""
        return not self.filter or run.id in self._matching

    def filtered(self) -> list[Summary]:
        """Return the runs that match the filter, oldest first."""
        return [run for _, run in sorted(self.runs.items()) if self.matches(run)]

    def changed_since(self, revision: int) -> Iterator[Summary]:
        """Yield the runs that changed after `revision`, the latest first."""
        return takewhile(lambda run: run.revision > revision, reversed(self.runs.values()))

    def refresh(self) -> bool:
        """Read the runs that changed since the last call. Return whether anything changed."""
        with self.store.reading() as session:
            changed = queries.changed_since(session, self.revision)
            before, self.settings = self.settings, queue.settings(session)
            if self.filter and (ids := {run.id for run in changed}):
                matching = matching_ids(session, self.filter, ids, check_keys=False)
                self._matching = self._matching.difference(ids).union(matching)
        # `runs` stays in the order of the revisions.
        for run in sorted(changed, key=lambda each: each.revision):
            self.revision = max(self.revision, run.revision)
            for known in (self.runs, self.active, self._reports):
                known.pop(run.id, None)
            if run.removal is not None:
                continue
            self.runs[run.id] = run
            if run.status in ACTIVE:
                self.active[run.id] = run
        return bool(changed) or before.model_dump() != self.settings.model_dump()

    def reports(self, run_ids: list[int]) -> list[Report]:
        """Return several runs with their results, and load those not cached in one query."""
        found = {run_id: self._reports.pop(run_id, None) for run_id in run_ids}
        missing = [run_id for run_id, report in found.items() if report is None]
        loaded = dict(
            zip(missing, load_reports(self.store, missing) if missing else (), strict=True)
        )
        self._reports |= {run_id: report or loaded[run_id] for run_id, report in found.items()}
        reports = [self._reports[run_id] for run_id in run_ids]
        while len(self._reports) > _REPORTS_KEPT:
            del self._reports[next(iter(self._reports))]
        return reports

    def report(self, run_id: int) -> Report:
        """Return a run with its results. Recent ones are cached until the run changes."""
        return self.reports([run_id])[0]
