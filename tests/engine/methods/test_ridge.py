"""Ridge against plain formulas, and what each of its parts is for."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.linear_model import Ridge as PlainRidge

from engine.config.resolution import resolve
from engine.contract.graphs import synthetic_graph
from engine.data.graph import Dataset, Graph
from engine.data.sources import load_dataset
from engine.errors import UsageError
from engine.methods.base import size_in_bytes
from engine.methods.context import Context
from engine.methods.ridge import Ridge, draw_in_proportion, main_directions, whitened_means
from engine.nn.threads import thread_limit
from engine.scenario.presets import PRESETS
from engine.scenario.task import Labelled, Task
from tests.support.graphs import Outcome, needs_mirror, synthetic

CPU = torch.device("cpu")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with thread_limit(1):
        yield


def ridge(features, **options):
    return Ridge(Ridge.Options(**options), features, CPU)


def run(dataset, **values):
    return Outcome(dataset, quick=False, **{"method": "ridge", "expansion": 64} | values)


def learn(method, train, classes):
    nothing = train.take(np.arange(0))
    method.learn(Task(0, train, nothing, [], classes, None, False, None), Context(0, 0))
    return method


def rows_of(method, graph, nodes=None):
    nodes = np.arange(graph.size) if nodes is None else nodes
    return torch.cat([*method.rows.batches(graph, nodes)]).double().numpy()


def random_graph(rng, size, features, sparse=False):
    values = rng.normal(size=(size, features)) * (rng.random((size, features)) < 0.5)
    sources, targets = rng.integers(size, size=(2, 2 * size))
    return Graph.from_edges(sources, targets, sp.csr_array(values) if sparse else values)


def edgeless(features, labels):
    graph = Graph.from_edges(np.arange(0), np.arange(0), features)
    return Dataset(graph, labels, [str(label) for label in range(labels.max() + 1)])


@pytest.mark.parametrize("seed", range(12))
def test_isolated_tasks_in_any_order_give_the_weights_of_one_fit_on_all_their_rows(seed):
    rng = np.random.default_rng(seed)
    features, penalty = int(rng.choice([3, 40, 600])), float(10 ** rng.uniform(-1, 1))
    balance = [0, 0.5, 1][seed % 3]
    options = {"hops": seed % 4, "width": int(rng.choice([24, 300])), "class_balance": balance}
    tasks, classes = [], 2 * int(rng.integers(2, 5))
    for first in range(0, classes, 2):
        graph = random_graph(rng, int(rng.integers(4, 60)), features, sparse=seed % 2)
        nodes = rng.permutation(graph.size)[: graph.size * 2 // 3]
        tasks.append(Labelled(graph, nodes, first + rng.integers(2, size=len(nodes))))

    labels = np.concatenate([task.labels for task in tasks])
    weights = np.bincount(labels)[labels] ** -float(balance)
    rows = np.vstack([rows_of(ridge(features, **options), t.graph, t.nodes) for t in tasks])
    one_fit = PlainRidge(penalty, fit_intercept=False)
    one_fit.fit(rows, np.eye(classes)[labels], weights / weights.mean())

    for _ in range(3):
        method = ridge(features, penalty=penalty, **options)
        for index in rng.permutation(len(tasks)):
            learn(method, tasks[index], classes)
        np.testing.assert_allclose(method.memory["weights"], one_fit.coef_.T, atol=1e-4)


@pytest.mark.parametrize("penalty", [2.0, 1e-3])
def test_wide_rows_of_words_give_the_outputs_of_one_fit(penalty):
    rng = np.random.default_rng(0)
    words = sp.random_array((450, 1100), density=0.01, format="csr", rng=rng)
    graph, labels = (
        Graph.from_edges(*rng.integers(450, size=(2, 2000)), words),
        np.arange(450) // 75,
    )
    method = ridge(1100, penalty=penalty, class_balance=0, width=2200)
    for nodes in np.split(np.arange(450), 3):
        learn(method, Labelled(graph, nodes, labels[nodes]), labels[nodes].max() + 1)
    rows = rows_of(method, graph)
    exact = PlainRidge(penalty, fit_intercept=False).fit(rows, np.eye(6)[labels]).predict(rows)
    off = rows @ method.memory["weights"].numpy() - exact
    assert (np.linalg.norm(off, axis=0) < 0.02 * np.linalg.norm(exact, axis=0)).all()


def test_nodes_drawn_in_proportion_estimate_a_sum_without_bias():
    sizes, rng, totals = np.array([0, 1, 1, 2, 4, 30.0]), np.random.default_rng(0), np.zeros(6)
    for _ in range(4000):
        drawn, chances = draw_in_proportion(sizes, 3, rng)
        totals[drawn] += 1 / chances
    np.testing.assert_allclose(totals / 4000, sizes > 0, atol=0.1)
    assert [part.tolist() for part in draw_in_proportion(sizes[:2], 3, rng)] == [[1], [1]]


def test_the_class_order_of_a_whole_run_changes_no_weight_nor_the_chosen_penalty(small):
    whole = run(small, graph="isolated", split=[98, 0, 2], penalty="auto")
    order = [4, 5, 0, 1, 2, 3]
    other = run(small, graph="isolated", split=[98, 0, 2], penalty="auto", order=order)
    expected = whole.method.memory["weights"][:, order]
    torch.testing.assert_close(other.method.memory["weights"], expected, atol=1e-4, rtol=0)
    assert other.log[-1] == whole.log[-1]


@pytest.mark.parametrize("sparse", [False, True])
def test_a_row_holds_the_sum_of_hops_then_the_node_then_its_first_hop(sparse):
    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    graph = random_graph(np.random.default_rng(0), 30, 600, sparse)
    looped = graph.adjacency.toarray() + np.eye(30)
    step = looped / np.sqrt(np.outer(looped.sum(0), looped.sum(0)))
    own = unit(np.arcsinh(sp.csr_array(graph.features).toarray()))
    hops = [np.linalg.matrix_power(step, k) @ own for k in range(4)]
    expected = unit(np.hstack([unit(sum(hops)), own / 2, unit(hops[1]) / 2]))
    np.testing.assert_allclose(rows_of(ridge(600, hops=3), graph), expected, atol=1e-6)


@pytest.mark.parametrize("features", [20, 600])
def test_working_in_small_parts_changes_nothing(monkeypatch, features):
    dataset = synthetic(features=features)
    at_once = run(dataset, width=200)
    monkeypatch.setattr("engine.nn.rows._HELD_VALUES", 3000)
    monkeypatch.setattr("engine.nn.rows._CHUNK_VALUES", 1000)
    monkeypatch.setattr("engine.nn.rows._PROPAGATED_VALUES", 1)
    in_parts = run(dataset, width=200)
    weights = (outcome.method.memory["weights"] for outcome in (at_once, in_parts))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    assert in_parts.metrics() == at_once.metrics()


@pytest.mark.parametrize("protocol", PRESETS)
def test_it_learns_and_resumes_under_each_protocol_in_each_view(small, protocol):
    places = np.arange(small.graph.size)
    dataset = replace(small, time=places, domain=(places % 2).astype(str))
    values = {"protocol": protocol, "views": ["local", "3-hop"], "split": [60, 10, 30]}
    unbroken = run(dataset, **values)
    for view in ("full", "detached", "local", "3-hop"):
        assert unbroken.metrics(view).accuracy > 60, view
    resumed = run(dataset, resume=(1, unbroken.tasks[0].checkpoint), **values)
    assert [task.scores for task in resumed.tasks] == [task.scores for task in unbroken.tasks[1:]]
    torch.testing.assert_close(resumed.method.memory, unbroken.method.memory, rtol=0, atol=0)


def test_the_state_grows_with_neither_the_features_nor_the_nodes():
    def state(nodes, features):
        rng = np.random.default_rng(0)
        words = sp.random_array((nodes, features), density=20 / features, format="csr", rng=rng)
        graph = Graph.from_edges(*rng.integers(nodes, size=(2, nodes)), words)
        train = Labelled(graph, np.arange(nodes), np.arange(nodes) % 2)
        return size_in_bytes(learn(ridge(features, width=512), train, 2).memory)

    assert state(20, 1000) == state(20, 1_000_000) == state(400, 1000) < 3.1 * 512**2


def test_the_default_state_is_under_70_mib_at_any_width():
    assert 4 * (width := ridge(1_000_000).rows.width) * (width / 2 + 256 + 100) < 70 * 2**20


def test_a_width_that_cannot_fit_is_refused_with_one_that_can(monkeypatch):
    monkeypatch.setenv("NGIL_MEMORY", "1")
    with pytest.raises(UsageError, match="It would fit with --set width=8192"):
        run(synthetic(features=9000), width=16_384)


def test_it_reads_the_node_itself_where_neighbours_mislead():
    dataset = synthetic(each=60)
    edges = np.random.default_rng(0).integers(360, size=(2, 4000))
    misled = replace(dataset, graph=Graph.from_edges(*edges, dataset.graph.features))
    assert run(misled).metrics().fap > run(misled, hops=0).metrics().fap - 4


def test_edges_help_where_neighbours_are_alike():
    dataset = synthetic(each=100, features=12)
    assert run(dataset).metrics().fap > run(dataset, hops=0).metrics().fap + 10


def test_the_expansion_separates_what_no_plane_does():
    points = np.random.default_rng(0).normal(size=(400, 2))
    quadrants = edgeless(points, (points.prod(1) > 0).astype(int))
    assert run(quadrants, expansion=0).metrics().fap < 70 < 90 < run(quadrants).metrics().fap


def test_class_balance_keeps_a_small_old_class_beside_a_large_new_one():
    labels = np.repeat([0, 1], [100, 1500])
    points = np.random.default_rng(0).normal(size=(1600, 4)) + 0.6 * (2 * labels[:, None] - 1)
    dataset = edgeless(points, labels)
    small = [
        run(dataset, classes_per_task=1, class_balance=balance).metrics().matrix[-1][0]
        for balance in (0, 0.5, 1)
    ]
    assert small[0] < small[1] <= small[2]


def test_the_chosen_penalty_rises_with_the_noise_in_the_labels():
    def penalty(labels):
        outcome = run(replace(dataset, labels=labels), penalty="auto")
        return float(outcome.log[-1].split("= ")[1].split(",")[0])

    dataset = synthetic(each=60)
    shuffled = np.random.default_rng(0).permutation(dataset.labels)
    assert penalty(shuffled) > 3 * penalty(dataset.labels)


@pytest.mark.parametrize(("graph", "acts"), [("evolving", True), ("constant", False)])
def test_drift_holds_old_outputs_still_where_new_edges_move_them(small, graph, acts):
    plain, held = (run(small, graph=graph, drift=d, penalty="auto").method for d in (0, 4))
    assert torch.equal(plain.memory["weights"], held.memory["weights"]) != acts
    if acts:
        old = np.flatnonzero(small.labels < 4)
        moved = rows_of(held, small.graph, old) - rows_of(held, small.graph.subgraph(old))
        sizes = [np.linalg.norm(moved @ m.memory["weights"].numpy()) for m in (plain, held)]
        assert sizes[1] < 0.7 * sizes[0]


@pytest.mark.parametrize("penalty", ["auto", 1e-30, 1e12])
@pytest.mark.parametrize("value", [0, 1, 3e38])
def test_features_that_say_nothing_give_finite_outputs(penalty, value):
    dataset = edgeless(np.full((40, 3), value, np.float32), np.arange(40) % 4)
    method = run(dataset, penalty=penalty).method
    assert method.predict(dataset.graph, np.arange(40)).isfinite().all()
    assert method.predict(dataset.graph, np.arange(0)).shape == (0, 4)


def test_it_learns_a_graph_without_features():
    dataset = synthetic_graph()
    bare = Graph(dataset.graph.adjacency, np.zeros((dataset.graph.size, 0), np.float32))
    assert run(replace(dataset, graph=bare), graph="constant").metrics().accuracy > 50


@pytest.mark.parametrize("penalty", [0, -1, "much", True, float("nan"), float("inf")])
def test_a_penalty_is_auto_or_above_zero(penalty):
    with pytest.raises(UsageError, match="auto, or a number above 0"):
        resolve({"method": "ridge", "penalty": penalty})


def test_with_every_direction_the_low_rank_form_solves_the_whole_system():
    rows = torch.randn(50, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    sums, directions = rows[:6].T, rows[:0]
    for chunk in rows.split(7):
        directions = main_directions(torch.cat([directions, chunk]), 8)
    solved = torch.linalg.solve(rows.T @ rows + 2 * torch.eye(8), sums)
    expected = solved / (solved * sums).sum(0).sqrt()
    ratios = whitened_means(sums, directions, 2.0) / expected
    torch.testing.assert_close(ratios, ratios.mean().expand(8, 6))


def test_a_budget_without_room_for_a_direction_gives_the_prototypes(small):
    ours, theirs = (
        Outcome(small, quick=False, method=name, memory_budget=1000)
        for name in ("ridge", "prototypes")
    )
    assert ours.tasks[-1].scores == theirs.tasks[-1].scores


@needs_mirror
@pytest.mark.slow
@pytest.mark.parametrize("budget", ["16KiB", "64KiB", "256KiB", "1MiB"])
def test_on_cora_no_budget_puts_it_below_the_prototypes(budget):
    cora, values = load_dataset("cora"), {"protocol": "regnn", "memory_budget": budget}
    ours, theirs = (
        Outcome(cora, quick=False, method=name, **values).metrics().accuracy
        for name in ("ridge", "prototypes")
    )
    assert ours >= theirs - 1
