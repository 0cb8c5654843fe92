import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from store import lifecycle
from store.database import Store
from tests.support.runs import add_run

PAGE, RUNS = 4096, 12


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("sound"))
    for seed in range(RUNS):
        add_run(store, seed=seed)
    store.close()
    return store.home


@pytest.fixture
def database(sound, home):
    return shutil.copytree(sound, home) / "ngil.db"


@pytest.fixture
def before(ngil, database):
    return {run["id"]: run for run in ngil("list", "--json").json}


def rewrite(database, change):
    """In a new file, since connections of earlier commands in this process may still be open."""
    content = change(database.read_bytes())
    for file in database.parent.glob("ngil.db*"):
        file.unlink()
    database.write_bytes(content)
    return content


def page_of(content, text):
    return content.index(text) // PAGE


def overwritten(content, page, filler=bytes(PAGE)):
    return content[: page * PAGE] + filler + content[(page + 1) * PAGE :]


def next_id(home):
    with closing(Store(home)) as store:
        return add_run(store)


DAMAGES = {
    "cut short": lambda content: content[: len(content) - 3 * PAGE],
    "a page of runs": lambda content: overwritten(content, page_of(content, b'"seed": 7')),
    "a page of scores": lambda content: overwritten(content, page_of(content, b'"hits"')),
    "a value": lambda content: content.replace(b'"seed": 7', b'"seed"\0\xff7'),
    "no database": lambda content: b"not a database " * 100,
    "empty": lambda content: b"",
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_names_the_repair_which_keeps_all_that_is_sound(
    ngil, home, database, before, damage
):
    content = rewrite(database, DAMAGES[damage])
    assert "`ngil store repair`" in ngil("list", "--json", code=3).err
    said = ngil("store", "repair").err
    after = {run["id"]: run for run in ngil("list", "--json").json}
    whole = [name for name in after if after[name] == before[name]]
    assert f"Saved {len(whole)} runs whole" in said
    assert len(whole) >= (0 if damage in ("empty", "no database") else RUNS // 2)
    for name in before.keys() - whole:
        assert f"{name}," in said or f"{name}." in said
        assert name not in after or after[name]["status"] == "failed"
    assert next(home.glob("backups/damaged-*/ngil.db")).read_bytes() == content or not content
    assert "is not damaged" in ngil("store", "repair").err
    assert next_id(home) == RUNS + 1


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_backup_fills_the_gaps(ngil, database, before, damage):
    backup = ngil("store", "backup").out.strip()
    rewrite(database, DAMAGES[damage])
    assert f"Saved {RUNS} runs whole, with the help of {backup}" in ngil("store", "repair").err
    assert ngil("list", "--json").json == list(before.values())


@pytest.mark.parametrize("seed", range(8))
def test_any_page_may_turn_to_noise(ngil, database, before, seed):
    rng = random.Random(seed)
    ngil("store", "backup")
    page = rng.randrange(database.stat().st_size // PAGE)
    rewrite(database, lambda content: overwritten(content, page, rng.randbytes(PAGE)))
    assert "damaged" in ngil("store", "backup", code=3).err
    ngil("store", "repair")
    assert ngil("list", "--json").json == list(before.values())


def test_a_store_in_use_is_not_replaced(ngil, database, store):
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("DELETE FROM task_result WHERE run_id = 2 AND task = 1")
    with lifecycle.ownership(store):
        assert "still uses" in ngil("store", "repair", code=2).err
    assert "without all their scores: run2." in ngil("store", "repair").err
    assert ngil("show", "2", "--json").json["matrix"] == [[90.0]]
