"""Record which process owns a run, and how the run starts and ends."""

import os
import socket
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from sqlmodel import Session, col, select

from store import checkpoints, locks, reservations
from store.database import Store, layout_of
from store.errors import RequestError, Superseded
from store.inserting import insert_runs
from store.references import claim_names, find, label
from store.tables import RESUMABLE, Run, Status

RUNNING = col(Run.status) == Status.RUNNING
MOST_INTERRUPTIONS = 3
"""How many times in a row a cluster's run may be queued again without finishing a task."""


@contextmanager
def ownership(store: Store) -> Iterator[str]:
    """Yield an owner token: the name of a lock that this process holds during the block.

    Other processes test that lock to learn whether the owner of a run is still running.
    """
    owner = uuid.uuid4().hex
    with ExitStack() as stack:
        with store.explaining_failures():
            stack.enter_context(locks.exclusive(store.lock_path(owner)))
        stack.callback(store.lock_path(owner).unlink, missing_ok=True)
        yield owner


def insert(session: Session, run: Run) -> Run:
    """Store a new run, or the changes to a reopened one, and return it with its id."""
    insert_all(session, [run])
    return run


def insert_all(session: Session, runs: Sequence[Run]) -> None:
    """Store new runs, and the changes to reopened ones, in one batch. Ids follow their order."""
    claim_names(session, runs)
    new = [run for run in runs if run.id is None]
    session.add_all(run for run in runs if run.id is not None)
    insert_runs(session, new)
    # A process that was killed before its commit may have left files under these ids.
    layout_of(session).delete_files_of([run.id for run in new])


def take(run: Run, owner: str, worker: str | None = None) -> None:
    """Mark `run` as running under `owner`, in this process or on a cluster's `worker`."""
    run.status, run.owner, run.worker = Status.RUNNING, owner, worker
    run.host, run.pid = socket.gethostname(), os.getpid()
    run.started_at = run.started_at or time.time()


def nothing_to_resume(run: Run) -> RequestError:
    """Return the error for resuming a run that is not stopped."""
    again = f" `ngil rerun {label(run.id)}` trains it again." if run.status == Status.DONE else ""
    return RequestError(f"{label(run.id)} is {run.status}, so there is nothing to resume.{again}")


def require_node_data(run: Run, to: str) -> None:
    """Raise `RequestError` if the run lacks its node data, which it needs `to` do something."""
    if run.lacks_node_data:
        raise RequestError(
            f"{label(run.id)} came in a bundle without its nodes' records, which it needs to {to}. "
            "Import a bundle that was exported with --node-data."
        )


def check_resumable(session: Session, run_ids: Sequence[int]) -> list[Run]:
    """Return the runs, or raise `RequestError` if one of them cannot be resumed now."""
    runs = find(session, map(label, run_ids))
    for run in runs:
        if run.status not in RESUMABLE:
            raise nothing_to_resume(run)
        if run.tasks_done:
            require_node_data(run, "resume")
        if problem := checkpoints.mismatch(layout_of(session), run.id, run.tasks_done):
            raise RequestError(problem)
    reservations.check_free(session, run_ids)
    return runs


def reopen(session: Session, run_id: int) -> Run:
    """Clear how a run ended, so that it can go on from its last finished task, and return it."""
    [run] = check_resumable(session, [run_id])
    run.task_progress = run.task_seconds = 0.0
    run.interruptions = 0
    # Such a run gets here only with no finished task, so it will record all of its nodes.
    run.lacks_node_data = False
    run.error = run.finished_at = run.cancel_asked_at = run.position = None
    return run


def end(run: Run, status: Status, error: str | None = None) -> None:
    """Give `run` its final `status` and `error`, and clear its owner."""
    run.status, run.error, run.finished_at = status, error, time.time()
    run.owner = None


@contextmanager
def owned(store: Store, run_id: int, owner: str) -> Iterator[tuple[Session, Run]]:
    """Yield a write session and the run. Raise `Superseded` unless `owner` owns the run."""
    with store.writing() as session:
        run = session.get_one(Run, run_id)
        if run.owner != owner:
            raise Superseded(
                f"{label(run_id)} was marked as {run.status} by another process, which could not "
                f"see this one's lock. Do not delete or move {store.locks} while runs train."
            )
        yield session, run


def mark_lost(store: Store) -> None:
    """Mark runs whose process died as lost. Call it before showing a status.

    A cluster's run is queued again instead.
    """
    with store.reading() as session:
        owners = set(session.exec(select(Run.owner).where(RUNNING)))
        dead = [owner for owner in owners if not locks.is_held(store.lock_path(str(owner)))]
    for owner in dead:
        with store.writing() as session:
            for run in session.exec(select(Run).where(RUNNING, Run.owner == owner)).all():
                if run.worker:
                    interrupt(run, "The supervisor died.")
                else:
                    end_by_death(run, "Its process died.")
            store.lock_path(str(owner)).unlink(missing_ok=True)


def interrupt(run: Run, cause: str, *, counts: bool = True) -> None:
    """Queue a cluster's run again at its old position.

    It ends instead if it was cancelled or interrupted too often. With `counts` false, this
    interruption does not count toward that limit.
    """
    if counts:
        run.interruptions += 1
    if run.cancel_asked_at or run.interruptions > MOST_INTERRUPTIONS:
        tries = f"{run.interruptions} tries at task {run.tasks_done + 1}"
        end_by_death(run, f"{cause} That was the last of {tries}.")
    else:
        run.status, run.owner = Status.QUEUED, None
        run.task_progress = run.task_seconds = 0.0


def end_by_death(run: Run, cause: str) -> None:
    """End a run whose process died: as cancelled if that was asked, or else as lost."""
    if run.cancel_asked_at:
        end(run, Status.CANCELLED)
    else:
        end(run, Status.LOST, cause)
