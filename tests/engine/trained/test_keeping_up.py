"""`ngil continue` after updates of the run's own graph. The data is synthetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from engine.methods.catalog import BUILT_IN, load_method
from ngil_tui import api
from tests.support.catalogue import as_files, catalogue

NODES, EDGES = catalogue(360)
NODES = NODES[["id", "brand", "category"]].assign(
    year=2000 + NODES.index // 60, shop=NODES.index // 120
)
SMALL = {"epochs": 3, "hidden": 8, "width": 64, "encoders": 2, "link_epochs": 2}


def update(**tables):
    return api.update_graph("shop", **as_files(Path(), "month", **tables))


def trained(method="ridge", **options):
    own = load_method(method).Options.model_fields
    small = {key: value for key, value in SMALL.items() if key in own}
    return api.run("shop", method, threads=1, **small | options)


def splits(run):
    return api.load_model(run).predict()["split"].dropna()


def relabelled(ids):
    nodes = NODES.set_index("id").loc[list(ids), ["category"]]
    return nodes.assign(category=np.where(nodes.category == "toys", "books", "toys")).reset_index()


@pytest.fixture(autouse=True)
def _shop(own_data):
    first = NODES[:240]
    edges = EDGES[EDGES.isin(first.id.tolist()).all(axis=1)]
    paths = as_files(Path(), "first", nodes=first, edges=edges)
    api.import_graph("shop", **paths, label="category", prepare=True, time="year", domain="shop")


def test_nothing_new_is_said_and_is_no_error(ngil):
    parent = trained()
    said = ngil("continue", parent.id, "--json")
    assert (said.json, "nothing new in shop" in said.err) == (None, True)
    assert api.continue_run(parent) is None
    train = splits(parent)[lambda split: split == "train"].index
    update(remove_nodes=pd.DataFrame({"id": train[:2]}))
    assert "corrected (0) or removed (2)" in " ".join(ngil("continue", parent.id).err.split())
    ngil("continue", parent.id, "-d", "shop", code=3)
    assert len(api.runs()) == 1


def test_corrected_labels_are_learnt_in_their_split_and_counted(ngil):
    parent = trained()
    before = splits(parent)
    train, test = (before[before == role].index for role in ("train", "test"))
    corrected = relabelled([*train[:3], *test[:2]])
    update(nodes=corrected, remove_nodes=pd.DataFrame({"id": [*train[3:7], test[2]]}))
    child = ngil("continue", parent.id, "--json").json
    assert child["outdated"] == {"corrected": 3, "removed": 4}
    assert [child["tasks"][-1][role] for role in ("train", "validation", "test")] == [3, 0, 0]
    assert "cannot unlearn" in ngil("show", child["id"]).out
    after = splits(child["id"])
    assert (len(after), (before[after.index] == after).all()) == (235, True)

    scored = api.load_model(child["id"]).predict(split="test").true_label
    assert scored[test[:2]].tolist() == corrected.category[3:].tolist()

    # A node that comes back has its old split, and nothing is counted twice.
    update(nodes=pd.concat([NODES[NODES.id.isin(train[3:7])], NODES[240:]]))
    last = api.continue_run(child["id"])
    assert (splits(last)[train[3:7]] == "train").all()
    assert "outdated" not in last.as_json()["tasks"][-1]


def test_corrected_test_labels_alone_teach_nothing(ngil):
    before = splits(trained())
    update(nodes=relabelled(before[before == "test"].index[:2]))
    assert "no labelled node" in " ".join(ngil("continue", "run1").err.split())


@pytest.mark.parametrize("options", [{}, {"sizes": [3, 3]}])
def test_both_models_are_scored_on_the_same_nodes(ngil, options):
    parent = trained()
    update(nodes=NODES[240:], edges=EDGES)
    child = api.continue_run(parent, **options)
    mine = api.load_model(child).predict(split="test")
    theirs = api.load_model(parent).predict("shop").loc[mine.index]
    for age, nodes in (("old", mine.task <= 3), ("new", mine.task > 3)):
        right = [100 * (each.label == each.true_label)[nodes].mean() for each in (theirs, mine)]
        expected = {"nodes": nodes.sum(), "parent": right[0], "run": right[1]}
        assert child.against_parent[age] == pytest.approx(expected)
    assert f"{mine.task.gt(3).sum()} new test nodes" in ngil("show", child.id).out
    assert "old test nodes" in " ".join(ngil("compare", parent.id, child.id).err.split())
    assert ngil("rerun", child.id, "--json").json["against_parent"] == child.against_parent


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((method, {}) for method in BUILT_IN if method != "ridge"),
        *(("er-random", {"protocol": each}) for each in ("sea-er", "regnn", "time", "domain")),
        *(("ridge", {"protocol": each}) for each in ("online", "few-shot")),
    ],
)
def test_every_method_and_setting_keeps_up(method, options):
    parent = trained(method, **options)
    before = splits(parent)
    train = before[before == "train"].index
    new = NODES[240:].assign(
        category=NODES.category[240:].replace({"toys": "pets", "books": "art"})
    )
    update(nodes=new, edges=EDGES, remove_nodes=pd.DataFrame({"id": train[: len(train) // 2]}))
    update(nodes=relabelled(train[-20:]))
    child = api.continue_run(parent)
    after = splits(child)
    kept = after.index.intersection(before.index)
    assert (after[kept] == before[kept]).all()
    assert child.as_json()["outdated"] == {"corrected": 20, "removed": len(train) // 2}
    assert child.against_parent["new"]["nodes"]
    assert "pets" in api.load_model(child).classes


def test_outdated_nodes_leave_a_memory_of_ids():
    parent = trained("er-random", budget=1.0)
    train = splits(parent)[lambda split: split == "train"].index
    update(nodes=relabelled(train[:3]), remove_nodes=pd.DataFrame({"id": train[3:8]}))
    buffers = api.load_model(api.continue_run(parent)).memory["buffers"]
    assert [sum(len(each["nodes"]) for each in buffers[:-1]), len(buffers[-1]["nodes"])] == [
        len(train) - 8,
        3,
    ]


def test_an_older_version_is_refused(ngil):
    update(nodes=NODES[240:])
    assert "already" in ngil("continue", trained().id, "-d", "shop@1", code=2).err


@pytest.mark.parametrize("protocol", ["domain", "online"])
def test_a_corrected_test_label_does_not_hold_up_the_new_ones(protocol):
    before = splits(parent := trained(protocol=protocol))
    update(nodes=relabelled(before[before == "test"].index[:1]).assign(category="rare"))
    update(nodes=NODES[240:])
    assert len(splits(api.continue_run(parent))) == 360


@pytest.mark.parametrize("options", [{"protocol": "sea-er"}, {"shots": 2}])
def test_a_correction_that_cannot_be_learnt_is_counted_once(options):
    run = trained(**options)
    update(nodes=relabelled(splits(run)[lambda split: split == "train"].index[:6]))
    for start in (240, 300):
        update(nodes=NODES[start : start + 60].assign(category=[f"a{start}", f"b{start}"] * 30))
        run = api.continue_run(run)
        assert run.as_json()["outdated"]["corrected"] == 6


@pytest.mark.parametrize("hidden", [False, True])
def test_with_a_public_split_only_training_labels_are_news(hidden):
    nodes = NODES.assign(part=np.array(["train", "val", "test"])[NODES.index % 3])
    paths = as_files(Path(), "split", nodes=nodes[:240])
    api.import_graph("shop", **paths, label="category", split="part", prepare=True, replace=True)
    parent = trained(split="public", hide_test_labels=hidden)
    update(nodes=nodes[240:].query("part == 'test'"))
    assert api.continue_run(parent) is None
    update(nodes=nodes[240:].query("category == 'toys'"))
    assert api.continue_run(parent).as_json()["tasks"][-1]["train"]


def test_a_later_version_is_matched_by_id_though_ids_count_rows_and_features_repeat():
    nodes = NODES[["brand", "category"]].assign(id=NODES.index)
    paths = as_files(Path(), "counted", nodes=nodes[:240])
    api.import_graph("shop", **paths, label="category", prepare=True, replace=True)
    model = api.load_model(trained())
    update(nodes=nodes.iloc[[0, 240]].assign(category="other", brand="Brand 1"))
    assert model.predict(split="new").index.tolist() == ["240"]


def test_more_of_the_new_labels_can_be_trained_on():
    parent = trained()
    update(nodes=NODES[240:])
    task = api.continue_run(parent, split=[90, 0, 10]).as_json()["tasks"][-1]
    assert (task["train"] > 100, task["validation"]) == (True, 0)
