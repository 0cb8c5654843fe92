"""Edit runs' names, tags and notes, remove runs, and undo a removal."""

from collections.abc import Iterable, Sequence

from sqlmodel import Session, col, func, select

from store import queue, reservations, space
from store.errors import RequestError
from store.references import LONGEST_NAME, free_name, label, storable
from store.tables import ERASED, Run, Status

LONGEST_NOTE = 10_000


def clean_tags(tags: Iterable[str]) -> list[str]:
    """Return `tags` stripped and without duplicates. Refuse an empty or overlong one."""
    cleaned = [storable(tag).strip() for tag in tags]
    if not all(0 < len(tag) <= LONGEST_NAME for tag in cleaned):
        raise RequestError(f"A tag has 1 to {LONGEST_NAME} characters. Choose another.")
    return list(dict.fromkeys(cleaned))


def clean_note(note: str) -> str:
    """Return `note` stripped. Refuse an overlong one."""
    if len(note) > LONGEST_NOTE:
        raise RequestError(f"A note has at most {LONGEST_NOTE:,} characters. Shorten it.")
    return storable(note).strip()


def rename(session: Session, run: Run, name: str) -> None:
    """Set the name of `run`, or clear it if `name` is empty. Refuse a name that is taken."""
    run.name = free_name(session, name, run.id) if name.strip() else None


def give_free_name(session: Session, run: Run, name: str) -> None:
    """Rename `run`. If it cannot have `name`, add its id, as in "name (run7)"."""
    try:
        rename(session, run, name)
    except RequestError:
        suffix = f" ({label(run.id)})"
        rename(session, run, name[: LONGEST_NAME - len(suffix)] + suffix)


def _last_removal(session: Session) -> int:
    return session.exec(select(func.max(Run.removal))).one() or 0


def check_removable(session: Session, runs: Sequence[Run]) -> None:
    """Raise `RequestError` if one of `runs` is running, or is reserved by a command."""
    reservations.check_free(session, (run.id for run in runs))
    for run in runs:
        if run.status == Status.RUNNING:
            raise RequestError(
                f"{label(run.id)} is running. Stop it first: `ngil queue cancel {label(run.id)}`."
            )


def remove(session: Session, runs: Sequence[Run]) -> None:
    """Hide `runs` but keep their results and files. Queued ones are cancelled."""
    check_removable(session, runs)
    removal = _last_removal(session) + 1
    for run in runs:
        queue.cancel(run)
        run.removal = removal


def undo_removal(session: Session) -> Sequence[Run]:
    """Restore the runs of the last removal, and return them."""
    space.finish_erasing(session)
    query = select(Run).where(Run.removal == _last_removal(session), Run.removal != ERASED)
    runs = session.exec(query.order_by(col(Run.id))).all()
    if not runs:
        raise RequestError("No removed run is left, so there is nothing to undo.")
    for run in runs:
        give_free_name(session, run, run.name or "")
        run.removal = None
    return runs
