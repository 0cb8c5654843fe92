"""Queue operations for the commands and the dashboard. This module does not import torch."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlmodel import Session

from ngil_tui.jobs.cluster import SlurmOptions
from ngil_tui.jobs.identity import equivalents
from ngil_tui.jobs.inputs import reopen
from ngil_tui.jobs.recorder import Recorder
from ngil_tui.jobs.tracking import Tracking, add_trackers
from store import lifecycle, locks, preferences, queries, queue
from store.database import Store
from store.errors import RequestError
from store.layout import private_file
from store.tables import Run, Status

MAX_WORKERS = 256
_STOPPED = (Status.CANCELLED, Status.LOST)
SUPERVISOR = "supervisor"
GRACE_SECONDS = 10.0
"""How long a cancelled run may take to stop by itself."""


@dataclass(frozen=True)
class Added:
    """The result of adding one run to the queue."""

    run: Run
    is_new: bool
    """False if nothing was queued, and `run` is an equal run that the store already had."""


def add(store: Store, runs: Sequence[Run], *, again: bool = False) -> list[Added]:
    """Queue `runs` in one transaction, and return the result for each.

    If an equal run exists, it gets the new tags and nothing is queued, unless `again` is true.
    """
    if again:
        return _enqueue_missing(store, runs, lambda _: [None] * len(runs))
    return _enqueue_missing(store, runs, partial(equivalents, runs=runs, queued=True))


def complete(
    store: Store, runs: Sequence[Run], is_final: Callable[[str], bool] = lambda _: False
) -> list[Added]:
    """Queue what `runs` still need. Unlike `add`, it resumes an equal run that was stopped.

    An equal run that failed is kept if `is_final` holds for its error, as it would fail again.
    """
    return _enqueue_missing(
        store, runs, partial(reusable, runs=runs, is_final=is_final, queued=True)
    )


def _enqueue_missing(
    store: Store, runs: Sequence[Run], find_equal: Callable[[Session], Sequence[Run | None]]
) -> list[Added]:
    """Queue each run that has no equal. An equal gets its tags and trackers, and may resume."""
    added, waiting, unsent = [], {}, []
    with store.writing() as session:
        for run, existing in zip(runs, find_equal(session), strict=True):
            if existing is None:
                waiting[id(run)] = run
            else:
                existing.tags = list(dict.fromkeys([*existing.tags, *run.tags]))
                if add_trackers(existing, run) and existing.status == Status.DONE:
                    unsent.append(existing)
                if existing.status in _STOPPED and id(existing) not in waiting:
                    waiting[id(existing)] = reopen(session, existing.id)
            added.append(Added(existing or run, existing is None or existing.status in _STOPPED))
        queue.enqueue_all(session, list(waiting.values()))
    ensure_supervisor(store)
    for run in unsent:
        tracking = Tracking(store, Recorder(store, run.id, owner="").log)
        tracking.update(run)
        tracking.close(True)
    return added


def reusable(
    session: Session, runs: Sequence[Run], is_final: Callable[[str], bool], *, queued: bool = False
) -> list[Run | None]:
    """Return the stored run that `complete` would keep or resume for each of `runs`, or None."""

    def also(run: Run) -> bool:
        if run.status in _STOPPED:
            return not run.from_bundle and _can_resume(session, run)
        return run.status == Status.FAILED and is_final(run.error or "")

    return equivalents(session, runs, queued=queued, also=also)


def _can_resume(session: Session, run: Run) -> bool:
    try:
        lifecycle.check_resumable(session, [run.id])
    except RequestError:
        return False
    return True


def resume(store: Store, run_ids: Sequence[int], device: str | None = None) -> None:
    """Queue stopped runs again, to go on from their last finished task, on `device` if given."""
    with store.writing() as session:
        queue.enqueue_all(session, [reopen(session, run_id, device) for run_id in run_ids])
    ensure_supervisor(store)


def cancel(store: Store, run_ids: Sequence[int]) -> list[Run]:
    """Cancel queued runs and ask running ones to stop. Return the runs that this affected."""
    with store.writing() as session:
        return [run for run in queries.runs(session, run_ids) if queue.cancel(run)]


def is_overdue(cancel_asked_at: float | None) -> bool:
    """Return whether a run was cancelled over `GRACE_SECONDS` ago, and so should be killed."""
    return cancel_asked_at is not None and time.time() > cancel_asked_at + GRACE_SECONDS


def configure(store: Store, *, paused: bool | None = None, workers: int | None = None) -> None:
    """Pause or unpause the queue, or set how many runs train at once. None changes nothing."""
    with store.writing() as session:
        settings = queue.settings(session)
        if paused is not None:
            settings.paused = paused
        if paused is False:
            settings.notices = []
        if workers is not None:
            settings.workers = min(max(workers, 1), MAX_WORKERS)
    ensure_supervisor(store)


def start_on(
    store: Store, scheduler: str | None, workers: int | None = None, *, unencrypted: bool = False
) -> None:
    """Unpause the queue and send its runs to a Dask `scheduler`, or train them here if None.

    With `unencrypted`, that scheduler and its workers need no TLS.
    """
    with store.writing() as session:
        preferences.allow_unencrypted(session, scheduler if unencrypted else None)
        settings = queue.settings(session)
        if settings.scheduler != scheduler:
            settings.scheduler, settings.cluster_workers = scheduler, None
    configure(store, paused=False, workers=workers)


def set_slurm(store: Store, options: SlurmOptions) -> None:
    """Store the options of the queue's SLURM jobs. They apply to jobs that are submitted later."""
    with store.writing() as session:
        queue.settings(session).slurm = options.model_dump()


def refresh(store: Store) -> None:
    """Mark runs whose process died as lost, and restart the supervisor if it is needed."""
    lifecycle.mark_lost(store)
    ensure_supervisor(store)


def is_supervised(store: Store) -> bool:
    """Return whether a supervisor is running for `store`."""
    return locks.is_held(store.lock_path(SUPERVISOR))


def ensure_supervisor(store: Store) -> None:
    """Start a supervisor if the queue has work and none is running.

    If two start at once, the one that does not get the lock exits.
    """
    if is_supervised(store):
        return
    with store.reading() as session:
        if not queue.has_work(session):
            return
    with store.explaining_failures(), private_file(store.logs / "supervisor.log").open("a") as log:
        # A new session survives a closed terminal. -P keeps a user's engine.py off the path.
        subprocess.run(
            [sys.executable, "-P", "-m", "ngil_tui.jobs.launcher", str(store.home)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=store.home,
            start_new_session=True,
            check=False,
        )
