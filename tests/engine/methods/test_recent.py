"""PUMA, DeLoMe, TEM, DSLR, DER++ and TPP, each against its paper's formula."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from engine.methods.context import Context
from engine.methods.delome import gradient_distance
from engine.methods.dslr import coverage_order, rewired
from engine.methods.puma import Puma
from engine.methods.replay import memory
from engine.methods.replay.budget import buffer_size
from engine.methods.tpp import contrastive_loss
from engine.nn.operators import SYMMETRIC
from tests.support.graphs import Outcome, edges_of, graph_of, state_of, stream_of, synthetic

TPP = {"method": "tpp", "contrastive_epochs": 3, "graph": "isolated"}


def dense(matrix):
    return torch.tensor(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def operator_of(graph):
    loops = dense(graph.adjacency) + torch.eye(graph.size)
    return loops / (loops.sum(0) * loops.sum(1, keepdim=True)).sqrt()


def test_a_budget_for_each_class_is_capped_by_the_class(small):
    train = stream_of(small).task(0).train
    assert buffer_size("5/class", train) == 10
    assert buffer_size("5/class", train.take(np.argsort(train.labels)[:14])) == 7


def test_propagation_is_a_power_of_the_operator(small):
    nodes, operator = np.array([7, 3, 50]), operator_of(small.graph)
    expected = (operator @ operator @ dense(small.graph.features))[nodes]
    assert_close(dense(SYMMETRIC.propagated(small.graph, nodes, 2)), expected)


QUICK_PUMA = {"encoders": 2, "epochs": 30, "lr": 0.02}


@pytest.mark.parametrize("graph", ["isolated", "evolving", "constant"])
def test_puma_gives_pseudo_labels_to_no_node_that_is_scored(small, monkeypatch, graph):
    given, condense = [], Puma.condense
    monkeypatch.setattr(
        Puma, "condense", lambda s, real, *rest: given.append(real) or condense(s, real, *rest)
    )
    dataset = replace(small, labels=np.where(np.arange(120) % 4, small.labels, -1))
    Outcome(dataset, method="puma", graph=graph, **QUICK_PUMA)
    stream = stream_of(dataset, graph=graph)
    first = stream.nodes(2, 2)[0] if graph == "isolated" else 0
    guessed = first + given[-1].nodes[len(stream.task(2).train) :]
    assert len(guessed) and (dataset.labels[stream.dataset_nodes[guessed]] == -1).all()


@pytest.mark.parametrize(
    ("graph", "has_others"), [("isolated", True), ("evolving", True), ("strict", False)]
)
def test_puma_condenses_the_tasks_other_nodes_under_predicted_labels(
    small, monkeypatch, graph, has_others
):
    given, condense = [], Puma.condense
    monkeypatch.setattr(
        Puma, "condense", lambda s, real, *rest: given.append(real) or condense(s, real, *rest)
    )
    run = Outcome(small, method="puma", graph=graph, label_held_out=True, **QUICK_PUMA)
    task = stream_of(small, graph=graph).task(2)
    assert len(given) == (6 if has_others else 3)
    assert len(run.method.memory["buffers"]) == 3
    guessed = given[-1].nodes[len(task.train) :]
    assert bool(len(guessed)) == has_others
    assert set(given[-1].labels) == {4, 5}
    assert not {*guessed} & {*task.train.nodes, *range(80 * (graph == "evolving"))}


def test_synthetic_nodes_have_only_their_tasks_features(small):
    features = small.graph.features.toarray()
    features[small.labels < 2, 10:], features[:, :10] = 0, 1 + features[:, :10]
    dataset = replace(small, graph=replace(small.graph, features=features))
    for own, columns in ((True, 10), (False, 48)):
        method = Outcome(
            dataset, method="cat", graph="isolated", encoders=3, own_features=own
        ).method
        stored = dense(memory.recall(method.memory["buffers"][0], None).graph.features)
        assert stored.any(0).nonzero().flatten().tolist() == list(range(columns))


@pytest.mark.parametrize("nodes", [3, 9])
def test_delomes_distance_is_that_of_autograds_gradients(nodes):
    x, *weights = (torch.randn(s, requires_grad=True) for s in [(nodes, 7), (7, 4), (4, 3)])
    features, hop = torch.randn(6, 7), torch.rand(5, 6)

    def slopes(rows):
        loss = cross_entropy((rows @ weights[0]).relu() @ weights[1], torch.full([len(rows)], 2))
        return torch.autograd.grad(loss, weights, create_graph=True)

    pairs = zip(slopes(x), slopes(hop @ features), strict=True)
    plain = sum((ours - theirs).square().sum() for ours, theirs in pairs)
    found = gradient_distance(x, [features, hop], 2, *(weight.detach() for weight in weights))
    results = ((value, *torch.autograd.grad(value, x)) for value in (found, plain))
    assert_close(*results, rtol=1e-3, atol=1e-3)


def test_delome_matches_gradients_and_adds_the_log_of_each_classs_share(small):
    run = Outcome(small, method="delome", budget=2, encoders=60, feature_lr=0.05, adjustment=2.0)
    curve = run.tasks[0].losses["condensation"]
    assert np.mean(curve[-10:]) < np.mean(curve[:3]) / 2
    shares = torch.tensor([1, 1, 1, 1, 12, 12]) / 28
    logits, labels = torch.randn(4, 6), torch.tensor([0, 3, 4, 5])
    expected = cross_entropy(logits + 2 * shares.log(), labels, reduction="none")
    assert_close(run.method.node_losses(logits, labels, stream_of(small).task(2)), expected)


def test_tems_stored_vector_gives_the_logits_of_its_node_in_the_graph(small):
    method = Outcome(small, method="tem", graph="isolated", budget=1.0).method
    task, stored = (
        stream_of(small, graph="isolated").task(0),
        memory.recall(method.memory["buffers"][0], None),
    )
    assert stored.graph.edge_count == 0
    replayed, real = (method.predict(part.graph, part.nodes) for part in (stored, task.train))
    assert_close(replayed.sort(0).values, real.sort(0).values)


def test_coverage_takes_one_row_of_each_cluster_largest_first():
    points = np.repeat(np.eye(3, dtype=np.float32), [2, 5, 3], axis=0)
    order = coverage_order(points, 0.3, 10, np.random.default_rng(0))
    assert points[order[:3]].argmax(1).tolist() == [1, 2, 0]
    assert sorted(order) == list(range(10))


def test_rewiring_changes_only_the_edges_of_stored_nodes():
    graph = graph_of([(0, 1), (0, 2), (1, 4)], 5)
    after = np.float32([[1, 0], [0, 1], [1, 0.1], [1, 0.3], [1, 0]])
    before = np.float32([[0], [1], [2], [3], [9]])
    assert edges_of(rewired(graph, np.array([0]), before, after, 3, 1, 0.7)) == [
        (0, 2),
        (0, 3),
        (1, 4),
    ]


def test_dslr_weighs_new_and_stored_nodes_and_trains_on_other_edges(small):
    method, task = (
        Outcome(small, method="dslr", budget=4, new_weight=0.1).method,
        stream_of(small).task(2),
    )
    new, *old = method.terms(task, Context(0, 2))
    assert (new.weights.sum(), sum(t.weights.sum() for t in old)) == pytest.approx((0.1, 0.9))
    changed = {*edges_of(new.nodes.graph)} ^ {*edges_of(task.graph)}
    stored = {node for term in old for node in term.nodes.nodes}
    assert changed
    assert all(stored & {*edge} for edge in changed)


@pytest.mark.parametrize("limit", [{"budget": 4}, {"memory_budget": 400}])
def test_der_keeps_the_logits_that_a_node_had_when_it_was_stored(small, limit):
    run = Outcome(small, method="der", **limit)
    first, last = (state_of(run.tasks[i])["memory"]["buffers"][0] for i in (0, 2))
    then = dict(zip(first["nodes"].tolist(), first["logits"].tolist(), strict=True))
    assert last["logits"].tolist() == [then[node] for node in last["nodes"].tolist()]


def test_ders_loss_is_that_of_the_paper(small):
    method = Outcome(
        small, method="der", budget=4, logit_weight=0.3, label_weight=0.5, old_margin=0
    ).method
    task = stream_of(small).task(2)
    method.memory["buffers"].pop()
    (batch,) = method.batches(task, Context(0, 2))
    losses, buffers = method.losses(batch, task), method.memory["buffers"]
    now = [method.predict(task.graph, each["nodes"].numpy()) for each in buffers]
    changes = [
        n[:, : b["logits"].shape[1]] - b["logits"] for n, b in zip(now, buffers, strict=True)
    ]
    labels = torch.cat([each["labels"] for each in buffers])
    assert_close(losses["logits"], 0.3 * torch.cat([c.flatten() for c in changes]).square().mean())
    assert_close(losses["replay"], 0.5 * cross_entropy(torch.cat(now), labels))


def test_the_contrastive_loss_is_graces():
    first, second = (torch.nn.functional.normalize(torch.randn(6, 4)) for _ in range(2))

    def one_way(a, b):
        within, between = (a @ a.T / 0.5).exp(), (a @ b.T / 0.5).exp()
        return -(between.diag() / (between.sum(1) + within.sum(1) - within.diag())).log().mean()

    assert_close(
        contrastive_loss(first, second), (one_way(first, second) + one_way(second, first)) / 2
    )


def test_tpps_prompt_is_added_to_the_features_and_old_tasks_never_change(small):
    run, task = Outcome(small, **TPP), stream_of(small, graph="isolated").task(2)
    encoder, own = run.method.model.encoder, run.method.model.tasks[2]
    x, operator = dense(task.graph.features), operator_of(task.graph)
    prompted = x + own.attention(x).softmax(1) @ own.tokens.weight
    expected = own.head(encoder.second(encoder.first(operator @ operator @ prompted).relu()))
    field = encoder.inputs(task.graph, np.arange(task.graph.size))
    assert_close(own(encoder, field, encoder.start(field)), expected)

    smoothed = operator.matrix_power(3) @ x / torch.tensor(task.graph.degrees[:, None] + 1).sqrt()
    assert_close(run.method.memory["profiles"][2], smoothed[task.train.nodes].mean(0).float())
    first, last = (state_of(run.tasks[i])["model"] for i in (0, 2))
    assert all(torch.equal(first[name], last[name]) for name in first)


def test_tpp_forgets_nothing_only_where_it_is_told_which_nodes_share_a_task(small):
    run = Outcome(synthetic(each=60, features=12), **TPP, view="local", epochs=40)
    assert run.metrics("local").faf == 0 > run.metrics("full").faf
    marked = {view for view, row in run.tasks[-1].scores["test"].items() if row.get("task_given")}
    assert marked == {"local"}


def test_tables_mark_tpp_in_the_local_view_and_never_make_it_bold(ngil, quick):
    ngil("run", "-m", "tpp,bare,lwf", "-p", "cat", *quick, "--set", "contrastive_epochs=1")
    for command in (["list"], ["show", "run1"], ["compare", "run1", "run2"]):
        shown = ngil(*command).out
        assert "tpp§" in shown
        assert "§ leans on the test graph" in shown
    assert "§" not in ngil("compare", "run1", "run2", "--groups", "--view", "full").out
    *_, row = (
        line
        for line in ngil("export", "run1-run3", "--format", "markdown").out.splitlines()
        if "|" in line
    )
    assert row.startswith("| tpp§")
    assert "**" not in row
    assert r"tpp$\mathsection$" in ngil("export", "run1-run3", "--format", "latex").out
    assert [ngil("show", run, "--json").json["task_given"] for run in (1, 2)] == [True, False]
