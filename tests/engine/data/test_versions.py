"""Imports, updates and undos are versions, which only pruning deletes. The data is synthetic."""

from pathlib import Path

import numpy as np
import pytest

from engine.data import prepared
from engine.data.imported import contents_of, is_update_of, prune_versions, save_imported
from engine.data.sources import load_dataset
from ngil_tui import api
from tests.support.catalogue import as_files, catalogue
from tests.support.kills import after_each_kill

pytestmark = pytest.mark.usefixtures("own_data")
NODES, EDGES = catalogue(200)


def imported(nodes, label="category", **options):
    files = as_files(Path(), "shop", nodes=nodes.rename(columns={"category": label}), edges=EDGES)
    options |= {"unknown": "drop"}
    return api.import_graph("shop", **files, label=label, prepare=True, replace=True, **options)


def update(**tables):
    return api.update_graph("shop", **as_files(Path(), "update", **tables))


def content(version=None):
    return load_dataset(f"shop@{version}" if version else "shop").content


def test_an_undo_restores_the_previous_content_and_can_be_undone(ngil):
    imported(NODES[:150])
    assert "no earlier version" in ngil("data", "undo", "shop", code=2).err
    update(nodes=NODES[150:].assign(category="hats"), edges=EDGES, remove_nodes=NODES[:9])
    assert "Would make shop@3" in ngil("data", "undo", "shop", "--dry-run").out
    assert "Made shop@3, with the content of version 1" in ngil("data", "undo", "shop").out
    assert content() == content(1) != content(2)
    assert api.undo_update("shop")["restores"] == 2
    assert content() == content(2)
    assert "restores version 2" in ngil("data", "log", "shop").out

    prune_versions("shop", [3])
    assert "Give --to one of 1, 2" in ngil("data", "undo", "shop", code=2).err
    assert "undo shop --to 1" in ngil("data", "undo", "shop@1", code=2).err
    assert ngil("data", "undo", "shop", "--to", 1, "--json").json["version"] == 5
    assert content() == content(1)


def test_an_undo_of_a_new_import_goes_back_to_the_old_ones_options_and_ids():
    imported(NODES[:100])
    update(nodes=NODES[100:120])
    assert imported(NODES[:50], "kind", ignore=["price"])["version"] == 3
    assert contents_of("shop")["shape"][1] < contents_of("shop@2")["shape"][1]
    update(nodes=NODES[50:60].rename(columns={"category": "kind"}).drop(columns="price"))
    api.undo_update("shop", to=2)
    assert update(nodes=NODES[120:130])["unlabelled"] == 0
    api.prune_graph("shop")
    related = [[b for b in range(1, 8) if is_update_of("shop", a, b)] for a in (1, 3, 7)]
    assert related == [[1, 2, 5, 6], [3, 4], []]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_pruning_leaves_every_other_version_as_it_was(seed):
    rng, contents = np.random.default_rng(seed), {}
    for version in range(1, 13):
        step = rng.choice(["import", "undo", "update", "update"]) if version > 1 else "import"
        if step == "import":
            imported(NODES.sample(60, random_state=version))
        elif step == "undo" and version - 2 in contents:
            api.undo_update("shop")
        else:
            # The class of the last update's nodes goes, and another comes.
            rows = NODES[:3].assign(id=["a", "b", "c"], category=f"class {-version}")
            update(nodes=rows[["id", "category"]] if "a" in load_dataset("shop").node_ids else rows)
        contents[version] = content()
        if version % 4 == 0:
            unneeded = [each for each in contents if each < version and rng.random() < 0.5]
            prune_versions("shop", unneeded)
            contents = {each: contents[each] for each in contents.keys() - unneeded}
        assert {each: content(each) for each in contents} == contents


def test_a_graph_without_ids_comes_back_without_them(small):
    save_imported("shop", small)
    imported(NODES)
    api.undo_update("shop")
    api.prune_graph("shop")
    assert content() == small.content


def test_a_run_predicts_and_reruns_after_a_new_import(ngil):
    imported(NODES[:150])
    first = ngil("run", "-m", "prototypes", "-d", "shop", "--json").json
    labels = ngil("predict", "run1").out
    imported(NODES[50:], ignore=["price"])
    assert api.prune_graph("shop") == []
    assert ngil("predict", "run1").out == labels
    again = ngil("rerun", "run1", "--json").json
    assert (again["dataset_version"], again["matrix"]) == (1, first["matrix"])


@pytest.mark.parametrize("door", ["command", "api"])
def test_a_run_that_is_stored_while_pruning_works_keeps_its_version(ngil, monkeypatch, door):
    imported(NODES[:100])
    update(nodes=NODES[100:150])
    update(nodes=NODES[150:])
    write, runs = prepared.write_folder, []

    def write_during_a_run(*arguments):
        write(*arguments)
        runs[:] = runs or [api.run("shop@1", "prototypes")]

    monkeypatch.setattr(prepared, "write_folder", write_during_a_run)
    if door == "api":
        assert api.prune_graph("shop") == [2]
    else:
        assert ngil("data", "prune", "shop", "--yes", "--json").json["versions"] == [2]
    assert [entry["pruned"] for entry in api.graph_log("shop")] == [False, True, False]
    assert len(api.load_model(runs[0]).predict()) == 100


@pytest.mark.slow
def test_a_killed_undo_leaves_the_old_version_or_the_new(tmp_path, monkeypatch):
    imported(NODES[:150])
    update(nodes=NODES[150:])
    words = "data", "undo", "shop"
    kills = after_each_kill(tmp_path / "data", monkeypatch, *words, variable="NGIL_DATA_DIR")
    assert {load_dataset("shop").graph.size for _ in kills} == {200, 150}


def test_a_label_can_be_cleared():
    imported(NODES)
    assert update(clear_labels=NODES[3:5][["id"]])["changes"] == {"cleared_labels": 2}
    assert np.flatnonzero(load_dataset("shop").labels < 0).tolist() == [3, 4]
    assert not update(clear_labels=NODES[3:5][["id"]])["changes"]
    both = update(nodes=NODES[:7].assign(category=None), clear_labels=NODES[6:8])
    assert both["changes"] == {"cleared_labels": 2}
    with pytest.raises(api.DataError, match="'p3' gets a label"):
        update(nodes=NODES[:5], clear_labels=NODES[3:5])


@pytest.mark.parametrize("command", ["rm", "prune"])
def test_the_advice_for_one_version_deletes_nothing(ngil, command):
    imported(NODES)
    advice = ngil("data", command, "shop@1", "--yes", code=2).err
    assert "data undo shop" in advice and "--dry-run" in advice and "Write shop" not in advice
