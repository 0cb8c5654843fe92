import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlmodel import SQLModel

from store import checkpoints, lifecycle, locks, migrations, queries
from store.database import SCHEMA, Store
from store.errors import StoreError, Superseded
from store.migrations import alembic_config
from store.tables import Run, Status
from tests.support.runs import add_run, begin, fetch, finished, new_run

NEXT_MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9000", "{}"

def upgrade():
    with op.batch_alter_table("run", recreate="always") as table:
        table.add_column(sa.Column("extra", sa.Integer))
    {}
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def sql(store, statement):
    with closing(sqlite3.connect(store.path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_the_migrations_give_the_tables_of_the_models(store):
    with store.reading() as session:
        connection = session.connection()
        assert compare_metadata(MigrationContext.configure(connection), SQLModel.metadata) == []
        assert ScriptDirectory.from_config(alembic_config(connection)).get_heads() == [SCHEMA]


def test_ids_are_never_reused(store):
    add_run(store)
    with store.writing() as session:
        session.delete(session.get_one(Run, 1))
    assert sql(store, "SELECT * FROM task_result") == []
    assert add_run(store) == 2


def test_a_failed_transaction_leaves_nothing(store):
    with pytest.raises(ZeroDivisionError), store.writing() as session:
        lifecycle.insert(session, new_run())
        raise ZeroDivisionError
    assert sql(store, "SELECT id FROM run") == []


def test_a_watcher_reads_only_what_changed(store):
    for _ in range(3):
        add_run(store)
    seen = fetch(store, 3).revision
    with store.writing() as session:
        session.get_one(Run, 1).note = "changed"
    with store.reading() as session:
        assert [run.id for run in queries.changed_since(session, seen)] == [1]


def test_a_store_from_a_newer_release_is_refused_untouched(ngil, store, home, monkeypatch):
    add_run(store)
    sql(store, "UPDATE alembic_version SET version_num = '9999'")
    store.close()
    before = contents(home)
    monkeypatch.setenv("NGIL_JOURNAL", "delete")
    for command in ("list", "store repair", "store prune -y", "store backup", "queue pause"):
        assert "from a newer ngil: it has format 9999" in ngil(*command.split(), code=3).err
    assert contents(home) == before


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    """Add a migration that rebuilds the table of runs, and then does `more`."""

    def release(more="pass"):
        scripts = shutil.copytree(Path(migrations.__file__).parent, tmp_path / "migrations")
        (scripts / "versions" / "next.py").write_text(NEXT_MIGRATION.format(SCHEMA, more))
        monkeypatch.setattr(migrations, "__file__", str(scripts / "__init__.py"))
        monkeypatch.setattr("store.database.SCHEMA", "9000")

    return release


def test_a_migration_first_makes_a_backup_and_keeps_every_result(store, home, next_release):
    add_run(store)
    before = dump(store.path)
    assert not store.backups.exists()
    next_release()
    Store(home).close()
    Store(home).close()
    [backup] = store.backups.iterdir()
    assert dump(backup) == before
    assert sql(store, "SELECT id, extra FROM run") == [(1, None)]
    assert sql(store, "SELECT task FROM task_result") == [(0,), (1,), (2,)]


def test_a_migration_that_fails_changes_nothing(store, home, next_release):
    add_run(store)
    before = dump(store.path)
    next_release("raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        Store(home)
    assert dump(store.path) == before


def test_there_is_no_migration_without_a_backup(store, home, next_release):
    store.backups.write_text("in the way")
    next_release()
    with pytest.raises(StoreError):
        Store(home)
    assert sql(store, "SELECT * FROM alembic_version") == [(SCHEMA,)]


def test_the_rollback_journal_is_remembered(home, monkeypatch):
    Store(home).close()
    monkeypatch.setenv("NGIL_JOURNAL", "delete")
    Store(home).close()
    monkeypatch.delenv("NGIL_JOURNAL")
    store = Store(home)
    add_run(store)
    assert sql(store, "PRAGMA journal_mode") == [("delete",)]


def test_under_the_rollback_journal_a_write_does_not_wait_for_its_own_read(home, monkeypatch):
    monkeypatch.setenv("NGIL_JOURNAL", "delete")
    monkeypatch.setattr("store.database._BUSY_SECONDS", 0)
    store = Store(home)
    with store.reading() as session:
        assert queries.ids(session) == []
        add_run(store)
        assert queries.ids(session) == [1]


def test_a_home_may_have_any_name(tmp_path):
    assert add_run(Store(tmp_path / "é 100%?x=#1")) == 1


def test_a_run_is_lost_once_its_owner_is_gone_and_keeps_its_tasks(store):
    with lifecycle.ownership(store) as owner:
        run, recorder = begin(store, owner)
        recorder.record(finished([90.0]))
        lifecycle.mark_lost(store)
        assert fetch(store, run.id).status == Status.RUNNING
    lifecycle.mark_lost(store)
    lost = fetch(store, run.id)
    assert (lost.status, lost.tasks_done, lost.metrics["fap"]) == (Status.LOST, 1, 90)
    with pytest.raises(Superseded):
        recorder.record(finished([1.0, 2.0]))


@pytest.mark.parametrize(
    ("keep", "kept"), [(False, ["task3.pt"]), (True, ["task1.pt", "task2.pt", "task3.pt"])]
)
def test_only_the_last_checkpoint_is_kept_unless_asked(store, keep, kept):
    folder = checkpoints.path(store, add_run(store, keep_checkpoints=keep), 3).parent
    assert sorted(path.name for path in folder.iterdir()) == kept


def test_ctrl_z_waits_until_the_write_lock_is_free(store):
    held = []
    before = signal.signal(
        signal.SIGTSTP, lambda *_: held.append(locks.is_held(store.lock_path("write")))
    )
    try:
        with store.writing():
            signal.raise_signal(signal.SIGTSTP)
    finally:
        signal.signal(signal.SIGTSTP, before)
    assert held == [False]


@pytest.mark.parametrize("command", ["list", "doctor", "store repair"])
def test_an_old_sqlite_is_named_before_any_store_is_made(ngil, home, monkeypatch, command):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.26.0")
    result = ngil(*command.split(), code=3)
    said = " ".join((result.out + result.err).split())
    assert "needs SQLite 3.27 or later" in said and "has SQLite 3.26.0" in said
    assert not (home / "ngil.db").exists()
