"""Find damage in the database, and build a sound one from what can still be read."""

import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import JSON, Table

from store import backups, locks
from store.database import Store, explaining_failures
from store.errors import Damaged, RequestError, StoreError
from store.layout import Layout
from store.tables import STALE, Run

_TABLES = Run.metadata.sorted_tables
# These are recomputed after a repair, and a damaged database of format 0001 lacks them.
_CACHED = ("metrics", "metric_set")
_LEAST_BYTES_A_ROW = 100
_STORED_TASKS = "(SELECT count(*) FROM task_result WHERE run_id = run.id)"
_FIRST_MISSING_TASK = """(
    SELECT min(task) FROM (
        SELECT 0 AS task UNION SELECT task + 1 FROM task_result WHERE run_id = run.id
    ) WHERE task NOT IN (SELECT task FROM task_result WHERE run_id = run.id)
)"""
_CUT_SHORT = "Scores of its tasks were lost when the store was damaged. `ngil rerun` starts over."


@dataclass(frozen=True)
class Repair:
    whole: int
    """The runs that have all of their tasks' scores."""
    cut_short: list[int]
    lost: list[int]
    backup: Path | None
    """Where rows that the damaged file lacked were found."""
    damaged_copy: Path


def _json_columns(table: Table) -> list[str]:
    return [column.name for column in table.columns if isinstance(column.type, JSON)]


def check(store: Store) -> None:
    """Read the whole database, and raise `Damaged` at the first fault."""
    with store.reading() as session:
        ask = session.connection().exec_driver_sql
        if (verdict := str(ask("PRAGMA integrity_check(1)").scalar())) != "ok":
            raise Damaged(verdict.splitlines()[-1])
        for table in _TABLES:
            valid = " AND ".join(f"json_valid({name})" for name in _json_columns(table))
            if ask(f"SELECT 1 FROM {table.name} WHERE NOT ({valid})").first():
                raise Damaged("a value cannot be read")
        if ask(f"SELECT 1 FROM run WHERE tasks_done != {_STORED_TASKS}").first():
            raise Damaged("a run lacks the scores of a finished task")


def repair(layout: Layout) -> Repair | None:
    """None if the database is sound."""
    with suppress(Damaged), closing(Store(layout.home)) as store:
        check(store)
        return None
    with explaining_failures(layout):
        layout.make_folders()
        if any(map(locks.is_held, layout.locks.glob("*.lock"))):
            raise RequestError("A run or the queue still uses the store. Try again once it ends.")
        with (
            locks.exclusive(layout.lock_path("write")),
            tempfile.TemporaryDirectory(dir=layout.home, prefix=".repair-") as scratch,
        ):
            return _rebuild(layout, Path(scratch))


def _rebuild(layout: Layout, scratch: Path) -> Repair:
    # SQLite may write to what it opens, so it gets a copy, and the original is kept as it is.
    kept, copy = scratch / "kept", scratch / "copy"
    kept.mkdir()
    for file in filter(Path.exists, layout.database_files()):
        shutil.copy(file, kept)
    shutil.copytree(kept, copy)
    fresh = Store(scratch / "fresh")
    with closing(sqlite3.connect(fresh.path)) as database, database:
        database.execute("DELETE FROM queue_settings")
        _salvage(copy / layout.path.name, database)
        backup = _fill_from_backup(layout, scratch, database)
        whole, cut_short, lost = _reconcile(database, layout.highest_id_on_disk())
    layout.backups.mkdir(exist_ok=True)
    damaged_copy = kept.rename(layout.backups / f"damaged-{backups.timestamp()}")
    # A journal that stayed would be applied to the new file.
    for journal in layout.database_files()[1:]:
        journal.unlink(missing_ok=True)
    fresh.path.replace(layout.path)
    return Repair(whole, cut_short, lost, backup, damaged_copy)


def _fill_from_backup(layout: Layout, scratch: Path, database: sqlite3.Connection) -> Path | None:
    """From the newest backup that opens. It is migrated, if it is of an older release."""
    for backup in backups.newest_first(layout):
        copy = Layout(scratch / backup.stem)
        copy.make_folders()
        shutil.copy(backup, copy.path)
        with suppress(StoreError):
            Store(copy.home)
            return backup if _salvage(copy.path, database) else None
    return None


def _salvage(source: Path, database: sqlite3.Connection) -> int:
    """Copy the readable rows that `database` lacks, and count them."""
    before = database.total_changes
    with closing(sqlite3.connect(source)) as damaged:
        most_rows = source.stat().st_size // _LEAST_BYTES_A_ROW
        # Otherwise SQLite refuses a file that is shorter than its header says.
        damaged.execute("PRAGMA writable_schema = ON")
        for table in _TABLES:
            names = [column.name for column in table.columns if column.name not in _CACHED]
            places = ", ".join(f":{name}" for name in names)
            insert = f"INSERT OR IGNORE INTO {table.name} ({', '.join(names)}) VALUES ({places})"
            database.executemany(insert, _readable_rows(damaged, table, names, most_rows))
    return database.total_changes - before


def _readable_rows(
    damaged: sqlite3.Connection, table: Table, names: list[str], most_rows: int
) -> Iterator[dict[str, Any]]:
    """One query a row, so that a damaged page costs only the rows on it."""
    parsed = [name for name in _json_columns(table) if name in names]
    query = f"SELECT rowid, {', '.join(names)} FROM {table.name} WHERE rowid > ? ORDER BY rowid"
    last = misses = 0
    try:
        damaged.execute(f"{query} LIMIT 0", [last])
    except (sqlite3.DatabaseError, UnicodeError):
        return
    while misses < most_rows:
        try:
            if not (found := damaged.execute(f"{query} LIMIT 1", [last]).fetchone()):
                return
            row = dict(zip(names, found[1:], strict=True))
            for name in parsed:
                json.loads(row[name])
        except (sqlite3.DatabaseError, ValueError, TypeError):
            last, misses = last + 1, misses + 1
        else:
            last, misses = max(found[0], last + 1), 0
            yield row


def _reconcile(database: sqlite3.Connection, highest_id: int) -> tuple[int, list[int], list[int]]:
    """Make the rows agree with each other, whichever of them were lost or came from a backup."""

    def ids(condition: str) -> list[int]:
        return [run_id for [run_id] in database.execute(f"SELECT id FROM run WHERE {condition}")]

    is_short = f"tasks_done > {_FIRST_MISSING_TASK}"
    cut_short = ids(f"removal IS NULL AND {is_short}")
    database.execute(
        f"UPDATE run SET tasks_done = {_FIRST_MISSING_TASK}, status = 'failed', error = ?, "
        f"owner = NULL WHERE {is_short}",
        [_CUT_SHORT],
    )
    database.execute("UPDATE run SET metric_set = ? WHERE tasks_done > 0", [STALE])
    stored = set(ids("TRUE"))
    [scored] = database.execute("SELECT coalesce(max(run_id), 0) FROM task_result").fetchone()
    highest_id = max(highest_id, scored, *stored)
    done = "coalesce((SELECT tasks_done FROM run WHERE id = run_id), -1)"
    database.execute(f"DELETE FROM task_result WHERE task >= {done}")
    database.execute(f"DELETE FROM task_losses WHERE task > {done}")
    database.execute("DELETE FROM sqlite_sequence")
    database.execute("INSERT INTO sqlite_sequence VALUES ('run', ?)", [highest_id])
    database.execute(
        "INSERT OR IGNORE INTO queue_settings (id, paused, workers, busy_since, notices) "
        "VALUES (1, 0, 1, 0, '[]')"
    )
    # Runs from a backup may have been trained since, so none starts unasked.
    if ids("status = 'queued'"):
        database.execute("UPDATE queue_settings SET paused = 1")
    lost = [run_id for run_id in range(1, highest_id + 1) if run_id not in stored]
    return len(ids("removal IS NULL")) - len(cut_short), cut_short, lost
