"""What the screens share: the store, a copy of its runs in memory, the planner and the jobs."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from typing import Any

from textual import work
from textual.app import App
from textual.screen import Screen
from textual.signal import Signal

from engine.errors import UsageError
from ngil_tui.analysis.filters import matching_ids, score_term
from ngil_tui.analysis.report import Report, load_reports
from ngil_tui.common.text import counted, printable
from ngil_tui.dashboard.processes import CommandProcess, PlannerClient, StartedJob
from ngil_tui.jobs import control
from store import locks, queries, queue
from store.database import Store
from store.errors import Busy, RequestError, StoreError
from store.queries import Summary
from store.references import runs_text
from store.tables import ACTIVE, QueueSettings, Status

QUEUE_JOB = "Queue"
"""The title of the job that prepares a graph, and then queues the form's runs."""
_REPORTS_KEPT = 64
_POLL_SECONDS = 0.4
_CHECK_SECONDS = 1.5
_IDLE_SECONDS = 2
_EXPLANATION_SECONDS = 3
_FRAME_COLUMNS = 5
"""The border, the padding and the scroll bar of a job's output."""


class RunIndex:
    """Holds each run's summary by id in `runs`, and the queue's `settings`.

    It reads only what changed. `active` has only the queued and running runs.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.runs: dict[int, Summary] = {}
        self.active: dict[int, Summary] = {}
        self.settings = QueueSettings()
        self.revision = 0
        self._reports: dict[int, Report] = {}
        self.filter = ""
        self.matching: frozenset[int] | None = None
        """The runs that match the filter, or None if there is no filter."""
        self.filters_by_score = False
        self.refresh()

    def filter_by(self, text: str, *, again: bool = False) -> None:
        """Choose the runs in `matching`. After a `UsageError`, the last filter stays.

        `again` applies an unchanged text too, because a named filter in it has changed.
        """
        if again or text != self.filter:
            with self.store.reading() as session:
                self.matching = frozenset(matching_ids(session, text)) if text else None
                self.filters_by_score = bool(score_term(session, text))
            self.filter = text

    def in_turn(self) -> list[Summary]:
        """Return the running runs, and then the waiting ones in the queue's order."""
        return sorted(
            self.active.values(), key=lambda r: (r.status != Status.RUNNING, r.position or 0, r.id)
        )

    def changed_since(self, revision: int) -> Iterator[Summary]:
        """Yield the runs that changed after `revision`, the latest first."""
        return takewhile(lambda run: run.revision > revision, reversed(self.runs.values()))

    def refresh(self) -> bool:
        """Read the runs that changed since the last call. Return whether anything changed."""
        with self.store.reading() as session:
            changed = queries.changed_since(session, self.revision)
            before, self.settings = self.settings, queue.settings(session)
            if self.matching is not None and (ids := {run.id for run in changed}):
                matching = matching_ids(session, self.filter, ids, check_keys=False)
                self.matching = self.matching.difference(ids).union(matching)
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


class LiveApp(App[str]):
    """The app as its screens know it. Its result is a message to print after it exits.

    Screens lead to each other in circles, so `Dashboard`, which imports them all, fills in the
    last four methods.
    """

    def __init__(self, store: Store, command_tree: Any) -> None:
        """`command_tree` is Click's `ngil` command, from which the jobs' forms are made."""
        super().__init__()
        self.command_tree, self.jobs = command_tree, list[StartedJob]()
        self.drafts: dict[str, dict[str, str]] = {}
        """What was last typed in each form, by its heading."""
        self.store, self.index, self.planner = store, RunIndex(store), PlannerClient(store)
        # Keys wait for a write, so it must not wait for long.
        store.lock_timeout = locks.USUAL_WAIT
        self.changed: Signal[None] = Signal(self, "changed")
        self.doing = ""
        """The change to the store that is under way, for the top bar."""
        self._store_error = ""

    def on_mount(self) -> None:
        self.set_interval(_POLL_SECONDS, self.poll)
        self.set_interval(_CHECK_SECONDS, lambda: self.index.active and self._check_processes())

    async def on_unmount(self) -> None:
        await asyncio.gather(self.planner.close(), *(job.stop() for job in self.jobs))

    def poll(self) -> None:
        """Read the store's changes, notify the screens, and ring when work ends or fails."""
        before = set(self.index.active)
        try:
            if self.index.refresh():
                self.changed.publish(None)
        except StoreError as error:
            self._tell_once(error)
        ended = {
            run.status for run in map(self.index.runs.get, before - set(self.index.active)) if run
        }
        if ended & {Status.FAILED, Status.LOST}:
            self.bell()
        elif Status.DONE in ended and not self.index.active:
            # A search, or a grid in the foreground, leaves the queue empty between two runs.
            self.set_timer(_IDLE_SECONDS, partial(self._ring_if_idle, len(self.index.runs)))

    def _ring_if_idle(self, run_count: int) -> None:
        if len(self.index.runs) <= run_count and not self.index.active:
            self.bell()

    def _tell_once(self, error: StoreError) -> None:
        if str(error) != self._store_error:
            self.tell(str(error), failed=True)
        self._store_error = str(error)

    @work(thread=True)
    def _check_processes(self) -> None:
        with suppress(StoreError):
            try:
                self.store.check_write_lock()
                control.refresh(self.store)
            except Busy as error:
                self.call_later(self._tell_once, error)

    def tell(self, message: str, *, failed: bool = False) -> None:
        """Show a notification, in the error style if `failed`."""
        severity: Any = "error" if failed else "information"
        self.notify(printable(message, lines=True), severity=severity, markup=False)

    def explain(self, sentence: str) -> None:
        """Show a short explanation, in place of any earlier notification."""
        self.clear_notifications()
        self.notify(sentence, timeout=_EXPLANATION_SECONDS, markup=False)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Wrap a change to the store: show an error as a notification, and then refresh."""
        try:
            yield
        except (RequestError, StoreError, UsageError) as error:
            self.tell(str(error), failed=True)
        self.poll()

    async def queue_runs(self, op: str = "queue", **request: Any) -> dict[str, Any]:
        """Have the planner queue runs, notify the user, and return its reply."""
        reply = await self.planner.ask(op, **request)
        if "error" in reply:
            self.tell(reply["error"], failed=True)
        if "new" not in reply:
            return reply
        self.poll()
        message = f"Queued {counted(len(reply['new']), 'run')}."
        if reply["existing"]:
            message += f" Already there: {runs_text(reply['existing'])}."
            message += " The name was not given to those." if request.get("name") else ""
        if self.index.settings.paused:
            message += " The queue is paused. On Runs, p starts it."
        self.tell(message)
        return reply

    def start_job(
        self,
        title: str,
        words: list[str],
        form: Callable[[], Screen[None]] | None = None,
        *,
        replace: bool = False,
        dataset: str | None = None,
    ) -> None:
        """Start `ngil WORDS` as a `StartedJob`, and show its output."""
        process = CommandProcess(words, self.store.home, self.size.width - _FRAME_COLUMNS)
        self.jobs.append(StartedJob(title, process, form, dataset, self._job_ended))
        self.show_jobs(replace=replace)

    def _job_ended(self, job: StartedJob) -> None:
        status = job.process.status
        if not (self.is_running and self.screen_stack):
            return
        if self.screen.name == "jobs":
            only_queues = job.title == QUEUE_JOB or "--queue" in job.process.words
            if status == "done" and only_queues and job.process.run_ids and job is self.jobs[-1]:
                self.call_later(self.show_queued, job.process.run_ids)
        else:
            self.tell(f"{job.title}: {status}. Press 2 for its output.", failed=status == "failed")

    async def show_queued(self, run_ids: list[int]) -> None:
        """Leave this screen for the run that it queued, or for the list if there are several."""
        self.poll()
        if len(run_ids) == 1:
            self.show_runs(run_ids, replace=len(self.screen_stack) > 1)
        else:
            await self.show_training(run_ids)

    async def action_go(self, mode: str) -> None:
        """Close all open screens and switch to `mode`, which is one of `MODES`."""
        while len(self.screen_stack) > 1:
            await self.pop_screen()
        await self.switch_mode(mode)

    def open(self, screen: Screen[None], *, replace: bool = False) -> None:
        """Show `screen` above the present one, or in its place."""
        if replace:
            self.switch_screen(screen)
        else:
            self.push_screen(screen)

    def show_runs(self, run_ids: list[int], *, pooled: bool = False, replace: bool = False) -> None:
        """Open one run, or compare several: one by one, or if `pooled` as groups of seeds."""
        raise NotImplementedError

    async def show_training(self, run_ids: list[int]) -> None:
        """Go to the list of runs, which follows `run_ids` as they train."""
        raise NotImplementedError

    def open_new_run(self, values: dict[str, str] | None, cloned: int | None = None) -> None:
        """Open the form for new runs, with `values` and the other options of the run `cloned`."""
        raise NotImplementedError

    def show_jobs(self, *, replace: bool) -> None:
        """Open the list of jobs, with the output of the newest."""
        raise NotImplementedError
