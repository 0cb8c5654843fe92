"""Tasks whose scores mean nothing are refused or warned of, on every path that trains."""

from dataclasses import replace

import numpy as np
import pytest

from engine.data.imported import remove_imported, save_imported
from engine.errors import UsageError
from engine.scenario.checks import score_warnings
from ngil_tui import api
from tests.support.batches import named, part

TINY = ["-m", "bare", "--epochs", 1, "--hidden", 4, "--threads", 1]
ALWAYS_100 = "a task of one class always scores 100"
pytestmark = pytest.mark.usefixtures("own_data")


def guess(graph):
    return graph.x[:, :6]


def one_of(dataset, *classes):
    return part(dataset, nodes=np.array([np.argmax(dataset.labels == c) for c in classes]))


def test_a_class_for_each_node_is_named_at_import_and_refused(ngil, tmp_path):
    rows = (f"{node},item {node},g{node % 2}\n" for node in range(8))
    (tmp_path / "nodes.csv").write_text("Id,Label,group\n" + "".join(rows))
    (tmp_path / "edges.csv").write_text("id1,id2\n0,1\n1,2\n2,3\n4,5\n6,7\n")
    files = ["--edges", "edges.csv", "--nodes", "nodes.csv"]
    notes = ngil("data", "import", "g", *files, "--label", "Label", "--json").json["notes"]
    assert any("a class of its own" in note for note in notes)
    for command in (["run"], ["queue", "add"]):
        assert "a class of its own" in ngil(*command, "-d", "g", *TINY, code=2).err
    with pytest.raises(UsageError, match="a class of its own"), api.stream("g", guess):
        pass
    assert ngil("list", "--json").json == []
    described = ngil("data", "info", "g", "--protocol", "default", "--json").json
    assert len(described["tasks"]) == 4 and "no test node" in described["notes"][-1]


def test_periods_too_short_for_a_test_node_are_refused(ngil, small):
    save_imported("g", replace(small, time=np.arange(120.0)))
    flags = ["-d", "g", "-p", "time", "--set", "periods=120", *TINY]
    assert "no task has two labelled nodes of one class" in ngil("run", *flags, code=2).err


def test_continuing_needs_a_test_node_in_some_task(ngil, small):
    save_imported("old", part(named(small), [0, 1]))
    save_imported("new", one_of(named(small), 2, 3))
    ngil("run", "-d", "old", *TINY)
    assert "Warning: There is no test node in task 2" in ngil("continue", 1, "-d", "new").err
    remove_imported("old")
    assert "Put the old graph back" in ngil("continue", 1, "-d", "new", code=2).err


def test_a_task_of_one_class_is_refused(ngil, small):
    save_imported("g", part(small, [0, 1, 2]))
    options = {"setting": "task", "sizes": [2, 1]}
    flags = ["--set", "setting=task", "--set", "sizes=[2,1]"]
    for command in (["run"], ["queue", "add"]):
        assert ALWAYS_100 in ngil(*command, "-d", "g", *TINY, *flags, code=2).err
    with pytest.raises(UsageError, match=ALWAYS_100), api.stream("g", guess, **options):
        pass
    assert ngil("list", "--json").json == []
    assert ALWAYS_100 in ngil("data", "info", "g", *flags, "--json").json["notes"][-1]


def test_continuing_with_a_head_of_one_class_is_refused(small):
    save_imported("old", part(named(small), [0, 1]))
    save_imported("new", part(named(small), [2]))
    parent = api.run("old", "bare", setting="task", epochs=1, hidden=4, threads=1)
    with pytest.raises(UsageError, match="That applies to task 2"):
        api.continue_run(parent, "new")


@pytest.mark.parametrize(
    ("setting", "classes", "expected"),
    [
        ("class", ["ab", "c"], None),
        ("class", ["a", "b"], "Every score after task 1 is 100"),
        ("time", ["a", "a", "ab", "b"], "Every score after tasks 1, 2 is 100"),
        ("task", ["ab", "cd"], None),
        ("task", ["ab", "c"], "That applies to task 2."),
    ],
)
def test_a_score_is_trivial_where_one_class_competes(setting, classes, expected):
    tasks = [{"classes": list(each), "train": 6, "validation": 2, "test": 2} for each in classes]
    found = score_warnings({"setting": setting}, tasks)
    assert [expected in warning for warning in found] == [True] * bool(expected)
