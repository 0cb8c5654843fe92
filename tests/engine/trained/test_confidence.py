"""Calibration, unknown nodes, explanations, and nodes that are not stored."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import softmax

from engine.data.graph import Graph
from engine.data.sources import load_dataset
from engine.evaluation.calibration import Calibration
from engine.methods.catalog import BUILT_IN
from engine.trained.explanation import explain
from engine.training import task_loop
from ngil_tui import api
from ngil_tui.jobs.predicting import Choice
from tests.support.catalogue import as_files, catalogue
from tests.support.graphs import slow_except, smallest

NODES, EDGES = catalogue(400)
EDGES = EDGES[::2]


def trained(method="ridge", **options):
    return api.load_model(
        api.run("shop", method, threads=1, **smallest(method, epochs=10) | options)
    )


@pytest.fixture
def shop():
    first = NODES[:390].assign(category=NODES.category.where(NODES.index >= 20))
    edges = EDGES[EDGES.isin(first.id.tolist()).all(axis=1)]
    paths = as_files(
        Path(), "first", nodes=first[["id", "brand", "price", "category"]], edges=edges
    )
    api.import_graph("shop", **paths, label="category", prepare=True)


@pytest.fixture
def new(shop):
    edges = EDGES[EDGES.isin(NODES.id[390:].tolist()).any(axis=1)]
    return as_files(Path(), "new", nodes=NODES[390:][["id", "brand", "price"]], edges=edges)


@pytest.mark.parametrize("temperature", [0.01, 1, 30])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2000, 5)) * 2
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    given = (temperature * logits).astype(np.float32)
    fitted = Calibration.fit(given, given, labels)
    assert fitted.temperature == pytest.approx(temperature, rel=0.08)
    assert fitted.confidence(given, np.ones(2000)) == pytest.approx(
        softmax(logits, 1).max(1), abs=0.03
    )
    fresh = temperature * rng.normal(size=(20_000, 5)).max(1) * 2
    assert fitted.is_unknown(fresh, np.ones(20_000), 0.1).mean() == pytest.approx(0.1, abs=0.02)


def test_a_model_that_is_wrong_however_sure_it_is_gets_its_accuracy_as_confidence():
    rng = np.random.default_rng(0)
    logits = np.column_stack([rng.uniform(1, 9, 2000), np.zeros(2000)]).astype(np.float32)
    fitted = Calibration.fit(logits, logits, (rng.random(2000) < 0.2).astype(int))
    assert fitted.confidence(logits, np.ones(2000)) == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("is_stored", [True, False])
def test_the_confidence_holds_for_nodes_that_come_without_edges(monkeypatch, is_stored):
    """In this synthetic graph a node's own features say little, and its neighbours' say much."""
    rng = np.random.default_rng(0)
    labels = np.arange(4000) % 4
    nodes = pd.DataFrame(rng.normal(size=(4000, 8)) + 0.6 * np.eye(4, 8)[labels]).add_prefix("x")
    nodes = nodes.assign(id="n" + nodes.index.astype(str), kind=np.array([*"abcd"])[labels])
    sources = rng.integers(3000, size=30_000)
    edges = pd.DataFrame(
        {"source": sources, "target": (sources + 4 * rng.integers(1, 750, 30_000)) % 3000}
    )
    files = as_files(Path(), "first", nodes=nodes[:3000], edges="n" + edges.astype(str))
    api.import_graph("shop", **files, label="kind")
    if not is_stored:  # As in a checkpoint from before there were calibrations by degree.
        monkeypatch.setattr(task_loop, "calibrate_by_degree", task_loop.calibrate)
    new = as_files(Path(), "new", nodes=nodes[3000:].drop(columns="kind"))
    found = trained().predict(new_nodes=new["nodes"])
    is_right = found.label.values == nodes.kind[3000:].values
    assert is_right.mean() < 0.6
    assert found.calibrated_confidence.mean() == pytest.approx(is_right.mean(), abs=0.05)
    assert (found.calibrated_confidence >= 0.9).mean() < 0.01


def test_a_few_right_nodes_do_not_give_certainty():
    logits = np.tile(np.float32([3, 0]), (8, 1))
    assert Calibration.fit(logits, logits, np.zeros(8, int)).confidence(
        logits[:1], np.ones(1)
    ) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("method", slow_except(BUILT_IN, "bare", "regnn", "ridge", "tpp"))
def test_new_nodes_get_what_an_update_gives_and_can_be_explained(method, new):
    model, stored = trained(method), sorted(Path("data").rglob("*"))
    found = model.predict(new_nodes=new["nodes"], new_edges=new["edges"], probabilities=True)
    assert sorted(Path("data").rglob("*")) == stored
    api.update_graph("shop", **new)
    later = model.predict(nodes=NODES.id[390:], probabilities=True)
    pd.testing.assert_frame_equal(found, later, atol=1e-4)
    assert model.predict(nodes=NODES.id[390:], explain=True).top_features.map(len).any()


def test_a_model_that_reads_its_edges_backwards_is_not_explained(small):
    def predict(graph, nodes):
        return sp.csr_array(graph.adjacency.T @ graph.features)[nodes].toarray()

    nodes = np.arange(5)
    with pytest.raises(api.UsageError, match="cannot be explained"):
        list(explain(predict, small.graph, nodes, predict(small.graph, nodes)))


def test_new_nodes_load_only_their_neighbourhood(new):
    choice = Choice(new_nodes=new["nodes"], new_edges=new["edges"])
    assert trained("regnn")._predictor.predict(None, print, choice).shown.graph.size < 150


def test_rows_in_memory_get_what_a_file_gets_and_need_no_ids(new):
    model, (rows, edges) = trained(), (pd.read_csv(new[role]) for role in ("nodes", "edges"))
    expected = model.predict(new_nodes=new["nodes"], new_edges=new["edges"])
    for form in (lambda table: table, lambda table: table.to_dict("records")):
        found = model.predict(new_nodes=form(rows), new_edges=form(edges))
        pd.testing.assert_frame_equal(found, expected)
    alone = model.predict(new_nodes=rows.set_index("id"))
    assert [*alone.index] == [*rows.id] and not alone.equals(expected)
    unnamed = model.predict(new_nodes=rows.drop(columns="id"))
    assert [*unnamed.confidence] == [*alone.confidence]
    assert model.predict(new_nodes=[]).empty

    # A loaded model follows an update of its graph.
    link = {"new_nodes": rows[:1].assign(id="z"), "new_edges": [{"source": "z", "target": "p399"}]}
    with pytest.raises(api.DataError, match="'p399' is not among the nodes"):
        model.predict(**link)
    api.update_graph("shop", **new)
    assert model.predict(**link).confidence["z"] != alone.confidence.iloc[0]


def test_edges_of_new_rows_may_be_lists_as_in_a_file(new):
    model, row = trained(), {"id": "z", "brand": "Brand 1", "price": "$5"}
    one, two = (
        [{"source": "z", "target": "p1;p2"}],
        pd.DataFrame({"source": "z", "target": ["p1", "p2"]}),
    )
    found = (model.predict(new_nodes=[row], new_edges=edges) for edges in (one, two))
    pd.testing.assert_frame_equal(*found)


def test_each_line_of_stdin_gets_a_line_and_a_bad_one_an_error(ngil, new):
    row, edges = {"id": "z", "brand": None, "price": "$5"}, [{"source": "z", "target": "p1"}]
    expected = trained().predict(new_nodes=[row], new_edges=edges).confidence["z"]
    good = row, [row, row | {"id": "y"}], {"nodes": [row], "edges": edges}
    bad = "{", json.dumps(str(new["nodes"])), '{"id": "z"}', json.dumps(row | {"price": "¥5"})
    lines = "\n".join([*bad, "", *map(json.dumps, good)])
    *errors, one, two, linked = ngil("predict", 1, "--new-nodes", "-", stdin=lines).lines
    assert [each["line"] for each in errors] == [1, 2, 3, 4]
    for each, cause in zip(errors, ("not JSON", "Give a row", "'brand'", "¥"), strict=True):
        assert cause in each["error"]
    assert two == [pytest.approx(one | {"id": id_}, abs=1e-5) for id_ in "zy"]
    assert linked[0]["confidence"] == expected != one["confidence"]
    assert "takes no other" in ngil("predict", 1, "--new-nodes", "-", "-o", "f.csv", code=2).err


@pytest.mark.slow
def test_a_bundle_labels_new_rows_without_its_graph(ngil, new, monkeypatch):
    # A column that says nothing is kept in the graph, and gives the model no feature.
    NODES[:390].to_csv("all.csv", index=False)
    NODES[390:].to_csv(new["nodes"], index=False)
    api.import_graph("shop", nodes="all.csv", label="category", prepare=True, replace=True)
    assert "discount" in load_dataset("shop").preparation["spare"]
    expected = trained().predict(new_nodes=new["nodes"]).confidence.to_dict()
    api.export("run1", "model.ngil", checkpoints=True, node_data=True)
    monkeypatch.setenv("NGIL_HOME", "elsewhere")
    monkeypatch.setenv("NGIL_DATA_DIR", "elsewhere-data")
    ngil("import", "model.ngil")
    found = ngil("predict", 1, "--new-nodes", new["nodes"], "--new-edges", new["edges"], "--json")
    assert "no neighbours" in found.err
    alone = ngil("predict", 1, "--new-nodes", new["nodes"], "--json").json
    assert {row["id"]: row["confidence"] for row in alone} == pytest.approx(expected, abs=1e-5)
    with pytest.raises(api.DataError, match="¥"):
        api.load_model(1).predict(new_nodes=NODES[390:].assign(price="¥5"))


def test_the_command_has_the_new_columns_after_the_old(ngil, new):
    trained()
    words = "predict", "run1", "--new-nodes", new["nodes"], "--new-edges", new["edges"]
    header, first = ngil(*words, "--flag-unknown", "--explain").out.splitlines()[:2]
    assert header.replace('"', "").split(",") == [
        *("id", "label", "confidence", "true_label", "task", "split"),
        *("calibrated_confidence", "unknown", "top_features", "top_neighbours"),
        *("ngil_guess", "checked"),
    ]
    [row, *_] = ngil(*words, "--explain", "--json").json
    assert "; ".join(row["top_features"]) in first
    linked = EDGES[EDGES.isin([row["id"]]).any(axis=1)].values
    assert {*row["top_neighbours"]} <= {*linked.ravel()}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--new-edges", "new-edges.csv"], "needs --new-nodes"),
        (["--encoding", "cp1252"], "--encoding needs"),
        (["--new-nodes", "new-nodes.csv", "-o", "./new-nodes.csv"], "overwrite"),
        (["--new-nodes", "new-nodes.csv", "--split", "test"], "Leave out"),
        (["--false-alarms", 5], "0.05 for 5%"),
        (["--false-alarms", 0.001], "too few"),
        (["--least-sure", 0], "from 1"),
    ],
)
def test_options_that_cannot_work_are_refused(ngil, new, words, cause):
    trained("prototypes")
    assert cause in " ".join(ngil("predict", "run1", *words, code=2).err.split())


def test_the_least_sure_are_unlabelled_nodes_of_the_newest_version(new):
    model = trained()
    api.update_graph("shop", **new)
    ranked = model.predict("shop", split="unlabelled").calibrated_confidence.sort_values()
    assert len(ranked) == 30
    assert model.predict(least_sure=5).index.tolist() == ranked.index[:5].tolist()


@pytest.mark.parametrize("options", [{}, {"protocol": "regnn"}, {"protocol": "sea-er"}])
def test_validation_nodes_are_flagged_at_the_rate_asked_for(shop, options):
    found = trained(**options).predict(split="validation", false_alarms=0.2, explain=True)
    # In the full view a node with few edges has a threshold of its own, so the count is not exact.
    slack = 0 if options.get("protocol") == "regnn" else 3
    assert found.unknown.sum() == pytest.approx(int(0.2 * (len(found) + 1)) - 1, abs=slack)
    for node, neighbours in found.top_neighbours.items():
        assert {*neighbours} <= {*EDGES[EDGES.isin([node]).any(axis=1)].values.ravel()}


def test_the_stored_calibration_is_that_of_the_validation_nodes(ngil, shop):
    model = trained()
    refitted = model.predict(split="test")
    stored = model.predict(nodes=refitted.index)
    assert stored.calibrated_confidence.values == pytest.approx(
        refitted.calibrated_confidence.values, abs=1e-3
    )
    without = trained(split=[80, 0, 20])
    assert without.predict().calibrated_confidence.isna().all()
    with pytest.raises(api.UsageError, match="without validation nodes"):
        without.predict(flag_unknown=True)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ridge", "regnn", "er-random"])
def test_removing_the_named_features_lowers_the_score_more_than_random_ones(method):
    model = api.load_model(
        api.run("digits", method, threads=1, **({} if method == "ridge" else {"epochs": 20}))
    )
    digits, rng, nodes = load_dataset("digits"), np.random.default_rng(0), range(0, 1797, 90)
    found = model.predict(nodes=nodes, explain=True)
    names = digits.feature_names or [str(column) for column in range(64)]
    features = sp.csr_array(digits.graph.features).toarray()

    def odds(node, label, columns):
        changed = features.copy()
        changed[node, columns] = 0
        graph = replace(digits, graph=Graph(digits.graph.adjacency, changed))
        logits = model._predictor.model.predict(graph, "", ids=[str(node)]).logits[0]
        return logits[label] - np.logaddexp.reduce(np.delete(logits, label))

    wins = 0
    for node, row in zip(nodes, found.itertuples(), strict=True):
        named, label = list(map(names.index, row.top_features)), model.classes.index(row.label)
        drawn = rng.choice(np.flatnonzero(features[node]), len(named), replace=False)
        wins += odds(node, label, named) < odds(node, label, drawn)
    assert wins >= 0.9 * len(nodes)
