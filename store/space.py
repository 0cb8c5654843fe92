"""Measure and free a store's disk space."""

import re
import sqlite3
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlmodel import Session, col, delete, select, update

from store import checkpoints, queries
from store.database import Store
from store.errors import RequestError, Unwritable
from store.references import KEPT, label
from store.tables import ACTIVE, ERASED, Run, TaskLosses, TaskResult

_KEPT_WHEN_ERASED = {"id", "revision", "config", "status"}
_CHECKPOINT = re.compile(r"run([0-9]+)/task([0-9]+)\.pt")


def size_of(paths: Iterable[Path]) -> int:
    """Return the total bytes of files and folders. One that is deleted meanwhile counts as 0."""
    total = 0
    for path in paths:
        with suppress(OSError):
            is_folder = path.is_dir() and not path.is_symlink()
            total += size_of(path.iterdir()) if is_folder else path.lstat().st_size
    return total


@dataclass(frozen=True)
class Checkpoints:
    """A store's checkpoint files, grouped by their use."""

    last: list[Path]
    """Those that `predict`, `resume` and `continue` read."""
    earlier: list[Path]
    """Those of earlier tasks, kept by `keep_checkpoints`."""
    unused: list[Path]
    """Those of removed or unknown runs, and those of a task whose result was not stored."""


def classify_checkpoints(store: Store, session: Session) -> Checkpoints:
    """Return the store's checkpoint files, grouped by their use."""
    files = sorted(store.checkpoints.glob("run*/task*.pt"))
    query = select(Run.id, Run.tasks_done, Run.status).where(KEPT)
    runs = {run_id: (done, status) for run_id, done, status in session.exec(query)}
    found = Checkpoints([], [], [])
    for file in files:
        if named := _CHECKPOINT.fullmatch(f"{file.parent.name}/{file.name}"):
            task, (done, status) = int(named[2]), runs.get(int(named[1]), (-1, ""))
            if task == done or (task > done and status in ACTIVE):
                found.last.append(file)
            else:
                (found.earlier if task < done else found.unused).append(file)
    return found


def removed_runs(session: Session) -> list[int]:
    """Return the ids of the runs that are removed but not yet erased."""
    return list(session.exec(select(Run.id).where(col(Run.removal) > ERASED).order_by(col(Run.id))))


def checkpoints_of(
    store: Store, session: Session, run_ids: Collection[int], *, keep_last: bool
) -> list[Path]:
    """Return the checkpoint files of `run_ids`, without the last ones if `keep_last`.

    Unless `keep_last`, a queued or running run is refused, because it needs its last checkpoint.
    """
    runs = queries.summaries_of(session, list(run_ids))
    if not keep_last and (busy := next((run for run in runs if run.status in ACTIVE), None)):
        raise RequestError(
            f"{label(busy.id)} is {busy.status}, and needs its checkpoint. Leave it out, as with "
            "the filter status=done."
        )
    found, folders = classify_checkpoints(store, session), set(map(label, run_ids))
    files = found.earlier if keep_last else found.earlier + found.last
    return [file for file in files if file.parent.name in folders]


def drop_checkpoints(store: Store, run_ids: Collection[int], *, keep_last: bool) -> None:
    """Delete the files that `checkpoints_of` returns. This works on a full disk."""
    with store.locked(writes=False), store.reading() as session:
        checkpoints.drop(checkpoints_of(store, session, run_ids, keep_last=keep_last))


def erase(store: Store, run_ids: Collection[int]) -> None:
    """Delete those of `run_ids` that are removed, and the checkpoints that no run uses."""
    # Files go first, to make room for the transaction.
    with store.locked(writes=False), store.reading() as session:
        removed = set(removed_runs(session))
        gone, spared = sorted(removed & {*run_ids}), set(map(label, removed - {*run_ids}))
        unused = classify_checkpoints(store, session).unused
        checkpoints.drop(file for file in unused if file.parent.name not in spared)
        for run_id in gone:
            store.log_path(run_id).unlink(missing_ok=True)
    if gone:
        with store.writing() as session:
            for run_id in sorted({*gone} & {*removed_runs(session)}):
                _erase_rows(session, run_id)
        # VACUUM needs room for a copy. If there is none, later runs reuse the freed pages.
        with suppress(Unwritable), store.locked(), closing(sqlite3.connect(store.path)) as database:
            database.execute("VACUUM")
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _erase_rows(session: Session, run_id: int) -> None:
    """Delete a run's results and blank its row.

    The row stays so that an open dashboard sees the change, and the highest revision never falls.
    """
    connection = session.connection()
    for table in (TaskResult, TaskLosses):
        connection.execute(delete(table).where(col(table.run_id) == run_id))
    # The identity is cleared too, so that importing a bundle with this run adds it again.
    empty = Run(config={}, removal=ERASED).model_dump(exclude=_KEPT_WHEN_ERASED)
    connection.execute(update(Run).where(col(Run.id) == run_id).values(empty))
