"""The store of release 0.1.0, whose database has format 0001."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from store.database import Store
from tests.release.keep import STORED
from tests.support.runs import add_run


@pytest.fixture
def database(home):
    shutil.unpack_archive(STORED / "0.1.0.zip", home.parent)
    assert sql(home / "ngil.db", "SELECT * FROM alembic_version") == [("0001",)]
    return home / "ngil.db"


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def cached(path):
    values = (json.loads(text) for [text] in sql(path, "SELECT metrics FROM run ORDER BY id"))
    return [tuple(map(each.get, ("fap", "faf", "accuracy"))) for each in values]


def test_the_cached_metrics_equal_the_old_columns(ngil, database):
    before = sql(database, "SELECT fap, faf, accuracy FROM run ORDER BY id")
    results = sql(database, "SELECT * FROM task_result")
    ngil("list")
    assert cached(database) == before and any(fap for fap, *_ in before)
    assert [row[:7] for row in sql(database, "SELECT * FROM task_result")] == results


def test_the_ids_of_lost_runs_stay_taken(database, home):
    sql(database, "UPDATE sqlite_sequence SET seq = 500")
    with closing(Store(home)) as store:
        assert add_run(store) == 501


def test_a_database_that_was_damaged_before_the_upgrade_is_repaired(ngil, database):
    before = sql(database, "SELECT fap, faf, accuracy FROM run ORDER BY id")
    sql(database, "DROP TABLE alembic_version")
    assert "damaged" in ngil("list", code=3).err
    assert "Lost" not in ngil("store", "repair").err
    ngil("list")
    assert cached(database) == before


@pytest.mark.slow
def test_a_read_only_store_is_read_through_a_temporary_copy(database, home, tmp_path):
    expected = sql(database, "SELECT id FROM run WHERE fap > 50 AND removal IS NULL")
    content, paths = database.read_bytes(), [home, *home.rglob("*")]
    (temporary := tmp_path / "temporary").mkdir()
    for path in paths:
        path.chmod(0o555)
    # Root can write anywhere until it drops this capability.
    bound = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    try:
        shown, refused = (
            subprocess.run(
                [*bound, sys.executable, "-m", "ngil_tui", *words],
                capture_output=True,
                env=os.environ | {"TMPDIR": str(temporary)},
            )
            for words in (["list", "fap>50", "--json"], ["tag", "1", "x"])
        )
    finally:
        for path in paths:
            path.chmod(0o755)
    assert [run["id"] for run in json.loads(shown.stdout)] == [f"run{i}" for [i] in expected] != []
    assert refused.returncode == 3 and b"--home" in refused.stderr
    assert database.read_bytes() == content and not list(temporary.iterdir())
