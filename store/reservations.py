"""Keep the runs that a foreground command will need later from being removed or pruned.

A command that trains several runs stores each one only as it starts. Until then it reserves the
runs that it will resume or continue. The list is in its owner lock, so it ends with the process.
"""

from collections.abc import Iterable, Sequence

from sqlmodel import Session

from store import locks
from store.database import layout_of
from store.errors import RequestError
from store.references import label


def reserve(session: Session, owner: str, run_ids: Sequence[int]) -> None:
    """Replace the runs that `owner` has reserved. `session` must hold the write lock."""
    locks.record_holder(layout_of(session).lock_path(owner), run_ids)


def check_free(session: Session, run_ids: Iterable[int]) -> None:
    """Raise `RequestError` if a running process has reserved one of `run_ids`."""
    wanted = set(run_ids)
    for path in layout_of(session).locks.glob("*.lock"):
        if (holder := locks.holder_of(path)) and (taken := wanted.intersection(holder.reserved)):
            raise RequestError(
                f"{label(min(taken))} is about to be resumed or continued by {holder}. Wait for "
                "that command, or stop it."
            )
