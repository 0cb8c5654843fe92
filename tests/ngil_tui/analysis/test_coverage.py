"""Continued runs are compared only with those that are scored on the same test nodes."""

import csv
import io

import pytest

from engine.data.imported import remove_imported, save_imported
from ngil_tui import api
from store import queries
from store.tables import STALE
from tests.support.batches import named, part
from tests.support.seeds import add_continued

TINY = ["--epochs", 2, "--hidden", 4, "--threads", 1]


def groups(ngil, *arguments):
    found = ngil("export", *arguments, "--json").json["groups"]
    return [(g["runs"], g["missing_test_nodes"], g["differences"] is not None) for g in found]


@pytest.mark.slow
def test_a_run_without_its_old_graph_is_not_set_against_one_with_it(ngil, store, own_data, small):
    save_imported("old", part(named(small), [0, 1, 2, 3]))
    save_imported("new", part(named(small), [4, 5]))
    ngil("run", "-m", "ewc,bare", "-d", "old", *TINY)
    ngil("continue", 1, "-d", "new")
    remove_imported("old")
    ngil("continue", 2, "-d", "new")

    table = ngil("export", 3, 4)
    assert "**" not in table.out and "new, tasks 1, 2 unscored FAP" in table.out
    assert "different test nodes" in table.err
    compared = ngil("compare", 3, 4, "--json").json
    assert compared["runs"][0]["fingerprint"] == compared["runs"][1]["fingerprint"]
    assert set(compared["differences"]["run4"].values()) == {None}
    assert "run4 has tasks 1, 2 unscored" in compared["warnings"][0]
    rows = csv.DictReader(io.StringIO(ngil("export", 3, 4, "-f", "csv").out))
    assert [row["missing_test_nodes"] for row in rows] == ["", "tasks 1, 2 unscored"]
    assert list(api.runs().missing_test_nodes) == ["", "", "", "tasks 1, 2 unscored"]
    assert api.load_run(4).notes == ["Old test nodes are gone: tasks 1, 2 unscored."]
    listed = ngil("list").out
    assert "bare‡" in listed and "ewc‡" not in listed and "‡ is scored without" in listed


def test_groups_over_other_tasks_get_no_bold_and_no_arrow(ngil, store):
    for seed in range(3):
        add_continued(store, [10, 10], 40 + seed, method="ewc", seed=seed)
        add_continued(store, [0, 0], 90 + 2 * seed, seed=seed)
    table = ngil("export", "1-6", "--against", "ewc").out
    assert not {"*", "↑", "↓"} & set(table)
    assert [tested for *_, tested in groups(ngil, "1-6")] == [False, False]


def test_runs_stored_by_an_earlier_version_are_kept_apart_too(ngil, store):
    add_continued(store, [10, 10], seed=0)
    add_continued(store, [0, 10], seed=1)
    with store.writing() as session:
        for run in queries.runs(session, [1, 2]):
            run.metrics, run.metric_set = {}, STALE
    assert groups(ngil, 1, 2) == [(["run1"], "", False), (["run2"], "task 1 unscored", False)]


def test_seeds_of_one_incomplete_graph_are_pooled(ngil, store):
    for method in ("bare", "ewc"):
        add_continued(store, [9, 10], method=method, seed=0)
        add_continued(store, [8, 9], method=method, seed=1)
    add_continued(store, [10, 10], seed=2)
    lacking = "1 to 3 test nodes missing in tasks 1, 2"
    assert groups(ngil, "1-5") == [
        (["run1", "run2"], lacking, False),
        (["run3", "run4"], lacking, True),
        (["run5"], "", False),
    ]


@pytest.mark.parametrize("found", [[8, 10], [10, 9]])
def test_one_seed_with_other_missing_nodes_is_kept_apart(ngil, store, found):
    add_continued(store, [9, 10])
    add_continued(store, found, method="ewc")
    assert [tested for *_, tested in groups(ngil, 1, 2)] == [False, False]
    assert "different test nodes" in ngil("compare", 1, 2).err


def test_a_gap_that_closed_again_still_parts_the_curves(ngil, store):
    add_continued(store, [10, 10], then=[10, 10, 10], seed=0)
    add_continued(store, [0, 10], then=[10, 10, 10], seed=1)
    assert [lacks for _, lacks, _ in groups(ngil, 1, 2)] == ["", "task 1 incomplete after task 3"]
