import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from engine.data.graph import Dataset, Graph
from engine.data.sources import load_dataset
from engine.methods.context import Context
from engine.methods.regnn.decoder import Decoder, Target
from engine.methods.regnn.network import Likelihood, class_codes, with_neighbours
from engine.nn.dense import Uniform
from engine.nn.sparse import SparseMatrix
from tests.support.graphs import Outcome, graph_of, needs_mirror, state_of, stream_of, synthetic


@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
@pytest.mark.parametrize("kind", ["gaussian", "bernoulli"])
def test_the_input_is_the_node_beside_the_mean_of_its_neighbours(kind, layout):
    features = np.array([[1, 2], [0, 4], [5, 8], [7, 0]], np.float32)
    graph = Graph(graph_of([(0, 1), (0, 2)], 4).adjacency, layout(features))
    likelihood = Likelihood(2, 1.0)
    likelihood.fit(graph.features, kind)
    scaled = (features - features.mean(0)) / features.var(0).mean() ** 0.5
    read = scaled if kind == "gaussian" else features > 0
    rows = sp.csr_array(with_neighbours(graph, np.array([0, 3]), likelihood)).toarray()
    expected = [[*read[0], *read[1:3].mean(0)], [*read[3], 0, 0]]
    np.testing.assert_allclose(rows, expected, atol=1e-6)


def test_the_state_holds_no_node_and_does_not_grow_with_the_graph():
    few, many = (Outcome(synthetic(each=each), method="regnn").tasks[-1] for each in (10, 80))
    shapes = [{k: v.shape for k, v in state_of(task)["model"].items()} for task in (few, many)]
    assert shapes[0] == shapes[1]
    assert state_of(many)["memory"] == {"classes": 6}
    # A node has 26 bytes of metadata, and a validation node 16 more for the calibrations.
    assert 26 <= (len(many.checkpoint) - len(few.checkpoint)) / (6 * 70) < 31


@pytest.mark.slow
def test_replay_is_what_prevents_forgetting():
    dataset = synthetic(each=60)
    values = {"method": "regnn", "protocol": "regnn", "epochs": 15, "hidden": 64}
    whole, ablated = Outcome(dataset, **values), Outcome(dataset, replay=False, **values)
    assert whole.metrics().fap > ablated.metrics().fap + 25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "losses"),
    [
        ({}, {"classifier", "reconstruction", "kl", "node_ae"}),
        ({"node_ae": False}, {"classifier", "reconstruction", "kl"}),
        ({"replay": False}, {"classifier", "node_ae"}),
        ({"replay": False, "node_ae": False}, {"classifier"}),
        ({"separate_cvae": True, "node_ae": False}, {"classifier", "reconstruction", "kl"}),
    ],
)
def test_ablations_drop_their_losses(small, options, losses):
    assert Outcome(small, method="regnn", **options).tasks[-1].losses.keys() == losses


@pytest.mark.parametrize(
    ("separate", "with_classifier", "with_node_ae"),
    [(False, {"graph_encoder"}, {"decoder"}), (True, set(), set())],
)
def test_what_the_cvae_shares(small, separate, with_classifier, with_node_ae):
    method, task = (
        Outcome(small, method="regnn", separate_cvae=separate).method,
        stream_of(small).task(2),
    )
    losses = method.losses(next(iter(method.batches(task, Context(0, 2)))), task)
    names, parameters = zip(*method.model.named_parameters(), strict=True)

    def trained_by(loss):
        gradients = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
        return {n.split(".")[0] for n, g in zip(names, gradients, strict=True) if g.any()}

    cvae = trained_by(losses["reconstruction"] + losses["kl"])
    assert cvae & trained_by(losses["classifier"]) == with_classifier
    assert cvae & trained_by(losses["node_ae"]) == with_node_ae


@pytest.mark.parametrize("likelihood", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("distil", [True, False])
def test_replay_does_not_move_a_generator_that_is_distilled(small, likelihood, distil):
    method = Outcome(small, method="regnn", distil=distil, likelihood=likelihood).method
    task = stream_of(small).task(2)
    batch = next(iter(method.batches(task, Context(0, 2))))
    batch.target.weights[: -method.options.batch_size] = 0  # Only the replayed nodes count.
    loss = method.losses(batch, task)["reconstruction"]
    slopes = torch.autograd.grad(loss, [method.model.decoder.bias, method.model.cvae.expand.weight])
    assert all(slope.abs().max() < 1e-5 for slope in slopes) == distil


@pytest.mark.parametrize(
    ("each", "replay", "acts"), [(20, True, False), (500, True, True), (500, False, False)]
)
def test_old_classes_get_a_margin_only_against_a_large_task(each, replay, acts):
    dataset = synthetic(classes=4, each=each)
    values = {"method": "regnn", "epochs": 1, "batches": 1, "replay": replay}
    without, with_margin = (
        Outcome(dataset, replay_margin=margin, **values).tasks[1].losses["classifier"]
        for margin in (0, 5)
    )
    assert (without != with_margin) == acts


def test_fanout_changes_training_only_where_it_cuts(small):
    losses = [Outcome(small, method="regnn", fanout=k, epochs=1, batches=1) for k in (0, 99, 1)]
    everyone, generous, cut = (outcome.tasks[0].losses["node_ae"][0] for outcome in losses)
    assert generous == pytest.approx(everyone)
    assert cut != pytest.approx(everyone)


@pytest.mark.slow
def test_features_outside_the_unit_interval_get_a_gaussian_likelihood(small):
    noise = np.random.default_rng(0).normal(size=(120, 6))
    features = (1000 * (4 * np.eye(6)[small.labels] + noise) - 7000).astype(np.float32)
    dataset = Dataset(Graph(small.graph.adjacency, features), small.labels, small.class_names)
    outcome = Outcome(dataset, method="regnn", epochs=15, hidden=64)
    assert "The features' likelihood is Gaussian." in outcome.log
    assert outcome.metrics().fap > 75


@pytest.mark.parametrize(("sparse", "observed"), [(True, 20), (False, 20), (True, 12)])
def test_the_fused_cross_entropy_equals_torchs_over_several_blocks(sparse, observed):
    torch.manual_seed(0)
    decoder, weights = Decoder(6, 2300), torch.rand(20)
    decoder.bias.data.normal_()
    hidden = (8 * torch.randn(2, 20, 6)).requires_grad_()
    target = torch.rand(20, 2300) * (torch.rand(20, 2300) < 0.05)
    rows, means = target[:observed], target[observed:]
    given = SparseMatrix(sp.csr_array(rows.numpy()), rows.device) if sparse else rows
    ours = decoder.cross_entropy(hidden, Target(given, means, weights))
    each = (binary_cross_entropy_with_logits(decoder(h), target, reduction="none") for h in hidden)
    theirs = torch.stack([*each]).sum(2) @ weights
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=0)
    inputs = hidden, *decoder.parameters()
    gradients = (
        torch.autograd.grad(loss @ torch.tensor([0.3, 2]), inputs) for loss in (ours, theirs)
    )
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


def test_samples_have_the_decoders_mean_and_isolated_ones_no_neighbours():
    torch.manual_seed(0)
    likelihood, uniform = Likelihood(2, 1.0), Uniform(300, 4, -1, 0, torch.device("cpu"))
    likelihood.fit(np.eye(2), "auto")
    mean = torch.tensor([0.1, 0.7, 0.05, 0.6])
    output = mean.expand(20_000, 4)
    sample = likelihood.sample(output, np.full(20_000, 4), uniform).toarray()
    np.testing.assert_allclose(sample.mean(0), mean, atol=0.015)
    assert set(sample[:, 2].tolist()) == {0, 0.25}
    assert not likelihood.sample(output, np.zeros(20_000, int), uniform)[:, 2:].nnz


def test_class_codes_stay_apart_and_do_not_depend_on_later_classes():
    codes = class_codes(100, 32)
    assert torch.pdist(codes).min() > 0.8
    assert torch.equal(codes[:70], class_codes(70, 32))


@pytest.mark.slow
@needs_mirror
def test_on_cora_it_beats_the_published_accuracy():
    values = {"method": "regnn", "protocol": "regnn", "epochs": 12}
    outcome = Outcome(load_dataset("cora"), quick=False, **values)
    assert outcome.metrics().accuracy > 64.33
