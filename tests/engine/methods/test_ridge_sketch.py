"""Ridge's sketch of wide rows, against the rows themselves."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from engine.config.resolution import resolve, resolve_stored
from engine.data.graph import Graph
from engine.methods.ridge import Ridge
from engine.nn.rows import Propagation, Rows
from engine.options.added import upgraded
from tests.support.graphs import Outcome, graph_of, synthetic

CPU = torch.device("cpu")
FEATURES = 600
each_layout = pytest.mark.parametrize("layout", [np.array, sp.csr_array])
each_width = pytest.mark.parametrize("width", [400, 1200], ids=["hashed", "whole"])


def wide_graph(layout):
    """Return 200 nodes. The last two have no features, and the very last has no edges."""
    rng = np.random.default_rng(0)
    features = rng.random((200, FEATURES), np.float32) * (rng.random((200, FEATURES)) < 0.05)
    features[-2:] = 0
    edges = [*rng.integers(198, size=(300, 2)), (198, 0)]
    return Graph(graph_of(edges, 200).adjacency, layout(features))


def run(**values):
    values = {"method": "ridge", "width": 400, "sketch": 64} | values
    return Outcome(synthetic(features=FEATURES), quick=False, **values)


@pytest.mark.parametrize("hops", [1, 3])
def test_propagating_near_some_nodes_gives_the_bits_of_the_whole_graph(hops):
    graph, nodes = wide_graph(np.array), np.array([7, 199, 3, 7])
    near, whole = (Propagation(graph, each, hops, CPU) for each in (nodes, np.arange(200)))
    assert len(near.sources) < 200
    ours = near(torch.from_numpy(graph.features[near.sources]))
    theirs = whole(torch.from_numpy(graph.features))
    assert all(torch.equal(part, full[nodes]) for part, full in zip(ours, theirs, strict=True))


@each_layout
@each_width
def test_a_samples_rows_are_the_same_from_either_side(monkeypatch, layout, width):
    monkeypatch.setattr("engine.nn.rows._PROPAGATED_VALUES", 1)
    graph, nodes = wide_graph(layout), np.arange(199, 179, -1)
    rows = Rows(FEATURES, 3, width, 0, CPU, sketch=64)
    assert rows.sketch
    torch.testing.assert_close(rows.of_few(graph, nodes), next(rows.batches(graph, nodes)))


@each_layout
@each_width
def test_the_sketch_errs_only_in_the_hop_sums_length_and_without_bias(layout, width):
    graph, nodes, spread = wide_graph(layout), np.arange(200), min(FEATURES, width * 3 // 4)
    exact, sketched = (Rows(FEATURES, 3, width, 0, CPU, sketch) for sketch in (0, 64))
    truth, estimate = (rows.times(graph, nodes, torch.eye(width)) for rows in (exact, sketched))
    assert torch.equal(truth, next(exact.batches(graph, nodes)))
    factors = truth[:-1, :spread].norm(dim=1) / estimate[:-1, :spread].norm(dim=1)
    estimate[:-1, :spread] *= factors[:, None]
    torch.testing.assert_close(estimate, truth)
    assert factors.square().mean() == pytest.approx(1, abs=0.05)
    assert factors.std() == pytest.approx((2 * 64) ** -0.5, rel=0.3)


def test_a_sketched_output_does_not_depend_on_the_other_nodes_asked_for():
    graph, rows = wide_graph(sp.csr_array), Rows(FEATURES, 3, 400, 0, CPU, sketch=64)
    weights, nodes = torch.linspace(-1, 1, 1200).view(400, 3), np.arange(190, 10, -19)
    alone = rows.times(graph, nodes, weights)
    torch.testing.assert_close(alone, rows.times(graph, np.arange(200), weights)[nodes])
    assert rows.times(graph, nodes[:0], weights).shape == (0, 3)


@pytest.mark.parametrize(("features", "hops"), [(40, 4), (1000, 4), (9000, 0)])
def test_only_a_wide_hop_sum_is_sketched(features, hops):
    assert Rows(features, hops, 4096, 1024, CPU, sketch=256).sketch == 0


def test_a_sketched_run_scores_as_the_exact_one_and_resumes():
    exact, unbroken = run(sketch=0), run()
    assert unbroken.metrics().fap == pytest.approx(exact.metrics().fap, abs=5)
    assert not torch.equal(unbroken.method.memory["weights"], exact.method.memory["weights"])
    resumed = run(resume=(1, unbroken.tasks[0].checkpoint))
    assert [task.scores for task in resumed.tasks] == [task.scores for task in unbroken.tasks[1:]]
    assert torch.equal(resumed.method.memory["weights"], unbroken.method.memory["weights"])


def test_a_config_from_before_the_sketch_builds_every_row():
    stored = resolve({"method": "ridge"}).flat()
    assert stored.pop("sketch") > 0
    assert resolve_stored(upgraded(stored)).options.sketch == 0
    old = resolve_stored(upgraded(stored) | {"hops": 0})
    assert Ridge.option_warnings(old.options, old.protocol) == []


def test_rows_that_gain_no_edge_do_not_move_however_the_graph_is_chunked(monkeypatch):
    features = wide_graph(sp.csr_array).features
    before, after = Graph.edgeless(features[:10]), Graph.edgeless(features)
    monkeypatch.setattr("engine.nn.rows._PROPAGATED_VALUES", 8 * after.size)
    moves = Rows(FEATURES, 3, 400, 0, CPU, sketch=64).squared_moves(before, after)
    assert moves == pytest.approx(np.zeros(10), abs=1e-10)


def test_a_few_nodes_of_a_large_graph_are_sketched_as_among_all(monkeypatch):
    graph, nodes = wide_graph(sp.csr_array), np.array([7, 2])
    among_all = Rows(FEATURES, 3, 400, 0, CPU, sketch=64).times(graph, nodes, torch.eye(400))
    monkeypatch.setattr("engine.nn.rows._SMALL_GRAPH", 0)
    alone = Rows(FEATURES, 3, 400, 0, CPU, sketch=64).times(graph, nodes, torch.eye(400))
    torch.testing.assert_close(alone, among_all)
