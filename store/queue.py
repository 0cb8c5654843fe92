"""Read and change the queue.

The functions take a session, so that a caller can combine several in one transaction.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from sqlmodel import Session, col, func, select

from store import lifecycle, queries
from store.references import KEPT
from store.tables import ACTIVE, SLURM, QueueSettings, Run, Status

WAITING = col(Run.status) == Status.QUEUED
WORKING = lifecycle.RUNNING & col(Run.position).is_not(None)
_ENOUGH_TO_FILL_JOBS = 256
"""No more runs than this train at once."""
_NEEDS_GPU = func.json_extract(Run.config, "$.device").like("cuda%")


def settings(session: Session) -> QueueSettings:
    """Return the queue's settings."""
    return session.get_one(QueueSettings, 1)


def enqueue(session: Session, run: Run) -> Run:
    """Put a new or reopened run at the end of the queue, and return it."""
    enqueue_all(session, [run])
    return run


def enqueue_all(session: Session, runs: Sequence[Run]) -> None:
    """Put new or reopened runs at the end of the queue, in order and in one batch."""
    # Running runs count too, because an interrupted cluster run returns to its old position.
    last = session.exec(select(func.max(Run.position)).where(col(Run.status).in_(ACTIVE))).one()
    if last is None and runs:
        settings(session).busy_since = time.time()
    for position, run in enumerate(runs, (last or 0) + 1):
        run.status, run.position = Status.QUEUED, position
    lifecycle.insert_all(session, runs)


def equivalents(
    session: Session,
    runs: Sequence[Run],
    *,
    queued: bool = False,
    also: Callable[[Run], bool] = lambda _: False,
    aliases: Callable[[Run], Sequence[str]] = lambda _: (),
) -> list[Run | None]:
    """Return for each of `runs` one with the same result: done if possible, or else active.

    With `queued`, each of `runs` that has none counts as queued for those after it. A stopped run
    counts too if `also` holds for it, though any other is preferred. `aliases` gives the further
    identities that a run may be stored under.
    """
    identities = [dict.fromkeys([run.identity, *aliases(run)]) for run in runs]
    query = select(Run).where(KEPT, queries.among(Run.identity, set[str]().union(*identities)))
    by_identity = defaultdict(list)
    for stored in session.exec(query.order_by(col(Run.id))):
        by_identity[stored.identity].append(stored)
    found = []
    for run, own in zip(runs, identities, strict=True):
        matches = [
            other
            for identity in own
            for other in by_identity[identity][::-1]
            if (_gives_a_result(other) or also(other)) and _is_equal(other, run)
        ]
        found.append(min(matches, key=_preference, default=None))
        if queued and not matches:
            by_identity[run.identity].append(run)
    return found


def _gives_a_result(run: Run) -> bool:
    return run.status == Status.DONE or (run.status in ACTIVE and not run.cancel_asked_at)


def _preference(run: Run) -> tuple[bool, bool]:
    return run.status != Status.DONE, not _gives_a_result(run)


def _is_equal(other: Run, run: Run) -> bool:
    return (
        other.fingerprint == run.fingerprint
        and run.config["threads"] in (0, other.config["threads"])
        and run.config["device"] in ("auto", other.config["device"])
        # The fingerprint omits class names, node ids and feature names.
        and [pin["content"] for pin in run.graphs] == [pin["content"] for pin in other.graphs]
    )


def working(session: Session, *, here: bool = False) -> list[Run]:
    """Return the queue's running runs. With `here`, leave out those on a cluster."""
    return [run for run in session.exec(select(Run).where(WORKING)) if not (here and run.worker)]


def active_ids(session: Session) -> list[int]:
    """Return the ids of all running runs, then those of the queued runs in order."""
    query = select(Run.id).where(col(Run.status).in_(ACTIVE))
    return list(session.exec(query.order_by(WAITING, col(Run.position))))


def batch(session: Session) -> list[int]:
    """Return the ids of the queue's runs since it was last idle, ended ones included."""
    ended = col(Run.position).is_not(None) & (col(Run.finished_at) >= settings(session).busy_since)
    return list(session.exec(select(Run.id).where(KEPT, WAITING | WORKING | ended)))


def next_due(session: Session) -> Run | None:
    """Return the first queued run if this machine should start it now, or else None."""
    state = settings(session)
    if state.paused or state.scheduler or len(working(session, here=True)) >= state.workers:
        return None
    return first_waiting(session)


def first_waiting(session: Session, *, needs_gpu: bool | None = None) -> Run | None:
    """Return the first queued run. `needs_gpu` limits it to those that need a GPU, or not."""
    query = select(Run).where(WAITING).order_by(col(Run.position)).limit(1)
    if needs_gpu is not None:
        query = query.where(_NEEDS_GPU if needs_gpu else ~_NEEDS_GPU)
    return session.exec(query).first()


def due_scheduler(session: Session) -> str | None:
    """Return the scheduler's address if there are runs to send to it, or else None."""
    state = settings(session)
    return state.scheduler if not state.paused and first_waiting(session) else None


def slurm_backlog(session: Session) -> list[tuple[int, str]]:
    """Return the threads and the device of the runs that need a SLURM job now."""
    needy = WORKING & col(Run.worker).is_not(None)
    if due_scheduler(session) == SLURM:
        needy |= WAITING
    columns = (func.json_extract(Run.config, f"$.{key}") for key in ("threads", "device"))
    query = select(*columns).where(needy).order_by(col(Run.position)).limit(_ENOUGH_TO_FILL_JOBS)
    return list(session.exec(query))


def asked_to_stop(session: Session, owner: str) -> dict[int, float]:
    """Return when each of `owner`'s runs was cancelled, by run id, for those that were."""
    query = select(Run.id, Run.cancel_asked_at).where(WORKING, Run.owner == owner)
    return {run_id: asked_at for run_id, asked_at in session.exec(query) if asked_at}


def claim(session: Session, owner: str) -> Run | None:
    """Mark the run that is due as running under `owner` and return it, or return None."""
    if run := next_due(session):
        lifecycle.take(run, owner)
    return run


def has_work(session: Session) -> bool:
    """Return whether a supervisor has any run to start or to watch."""
    return bool(next_due(session) or due_scheduler(session) or queries.ids(session, WORKING))


def cancel(run: Run) -> bool:
    """Cancel a queued run, or ask a running one to stop. Return False if it is neither."""
    if run.status == Status.QUEUED:
        lifecycle.end(run, Status.CANCELLED)
        return True
    if run.status == Status.RUNNING:
        run.cancel_asked_at = run.cancel_asked_at or time.time()
    return run.status == Status.RUNNING


def move_ahead(session: Session, run_ids: Sequence[int], of: Sequence[int]) -> None:
    """Move the queued runs among `run_ids` just ahead of the first queued run in `of`."""
    waiting = session.exec(select(Run.id).where(WAITING).order_by(col(Run.position))).all()
    others, passed = [run_id for run_id in waiting if run_id not in run_ids], set(of)
    if place := next((n for n, run_id in enumerate(others, 1) if run_id in passed), None):
        move(session, run_ids, place)


def move(session: Session, run_ids: Sequence[int], place: int) -> None:
    """Move the queued runs among `run_ids`, in that order, to `place`. The front is 1."""
    waiting = {
        run.id: run for run in session.exec(select(Run).where(WAITING).order_by(col(Run.position)))
    }
    positions = [run.position for run in waiting.values()]
    moved = [waiting.pop(run_id) for run_id in run_ids if run_id in waiting]
    order = list(waiting.values())
    index = max(place, 1) - 1
    order[index:index] = moved
    for run, position in zip(order, positions, strict=True):
        run.position = position
