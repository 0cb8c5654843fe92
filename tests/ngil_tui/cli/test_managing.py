import pytest

from store import lifecycle
from tests.support.runs import add_run, begin


def listed(ngil):
    return [run["id"] for run in ngil("list", "--json").json]


def test_tags_names_and_notes(ngil, store):
    add_run(store)
    add_run(store)
    ngil("tag", "1-2", "a", "b")
    run = ngil("tag", "2", "c", "--remove", "a", "--name", "mine", "--note", "good", "--json").json[
        0
    ]
    assert (run["tags"], run["name"], run["note"]) == (["b", "c"], "mine", "good")
    assert "taken by run2" in ngil("tag", "1", "z", "--name", "mine", code=2).err
    assert ngil("show", "1", "--json").json["tags"] == ["a", "b"]
    assert ngil("tag", "mine", "--name", "", "--json").json[0]["name"] is None


@pytest.mark.slow
def test_rm_asks_first_and_undo_brings_back_one_removal_at_a_time(ngil, store):
    for _ in range(3):
        add_run(store)
    before = ngil("list", "--json").json
    for answer in ("n\n", ""):
        assert "Nothing was removed" in ngil("rm", "1", stdin=answer, code=2).err
    ngil("rm", "1", stdin="y\n")
    ngil("rm", "2-3", "--yes")
    assert listed(ngil) == []
    ngil("rm", "--undo")
    assert listed(ngil) == ["run2", "run3"]
    ngil("rm", "--undo")
    assert ngil("list", "--json").json == before
    assert "nothing to undo" in ngil("rm", "--undo", code=2).err


def test_undo_keeps_names_apart(ngil, store):
    add_run(store, name="best")
    ngil("rm", "best", "-y")
    add_run(store, name="best")
    assert ngil("rm", "--undo", "--json").json[0]["name"] == "best (run1)"


def test_a_running_run_is_not_removed(ngil, store):
    with lifecycle.ownership(store) as owner:
        begin(store, owner)
        assert "queue cancel run1" in ngil("rm", "1", "-y", code=2).err
