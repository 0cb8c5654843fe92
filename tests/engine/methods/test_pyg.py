"""Methods that are written for PyG, and models that grow."""

from pathlib import Path

import numpy as np
import pytest
import torch

from engine.contract.suite import check_method, resumes_and_leaks_nothing
from engine.data.pyg import to_data
from engine.errors import EngineError
from engine.nn.imported import PygBackbone
from engine.options import BACKBONES, NetworkOptions
from ngil_tui import api
from tests.support.graphs import code_blocks

EXPERTS = code_blocks((Path(__file__).parents[3] / "docs/plugins.md").read_text(), "python")[1]
IMPORTS = """\
import torch
from torch import nn
from engine.methods.base import Method
from engine.methods.gradient import GradientMethod, node_losses
from engine.methods.pyg import PygLoop, PygMethod
from engine.nn.growth import grows
from engine.nn.network import Network
from engine.nn.sparse import as_dense
"""
NETWORK_THAT_GROWS = """
class Heads(Network):
    def __init__(self, features):
        super().__init__()
        self.body, self.heads = nn.Linear(features, 8), nn.ModuleList()
    def grow(self, classes):
        self.heads.append(nn.Linear(8, classes - sum(h.out_features for h in self.heads)))
    def inputs(self, graph, nodes):
        return as_dense(graph.features[nodes], self.device)
    def forward(self, x):
        return torch.cat([head(self.body(x)) for head in self.heads], 1)

class Mine(GradientMethod):
    def build_model(self):
        return Heads(self.features)
    def batches(self, task, context):
        return [(self.model.inputs(task.graph, task.train.nodes), torch.tensor(task.train.labels))]
    def losses(self, batch, task):
        return {"task": node_losses(self.model(batch[0]), batch[1], task).mean()}
    def consolidate(self, task, context):
        self.model.body.requires_grad_(False)
"""
OWN_LOOP = """
class Net(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.head, self.adapters = nn.Linear(features, classes), nn.ParameterDict()
        self.register_buffer("counts", torch.zeros(0))
        self.add_adapter("first", size=features)
    @grows
    def add_adapter(self, name, size):
        self.adapters[name] = nn.Parameter(torch.rand(size))
    def forward(self, x, edge_index):
        return self.head(x + sum(self.adapters.values()))

class Mine(PygLoop):
    class Options(PygLoop.Options):
        epochs: int = 3
    def build_net(self, classes):
        return Net(self.features, classes)
    def fit(self, data, task, context):
        if task.index != 1:
            self.net.add_adapter(f"task{task.index}", task.graph.degrees[0] * 0 + self.features)
        self.net.counts = torch.cat([self.net.counts, data.mask.sum()[None]])
        for _ in context.steps(self.options.epochs):
            loss = self.cross_entropy(self.forward(data), data, task)
            weights = list(self.net.parameters())
            for weight, gradient in zip(weights, torch.autograd.grad(loss, weights)):
                weight.data -= gradient
"""


@pytest.fixture
def write(tmp_path):
    def written(source):
        (tmp_path / "mine.py").write_text(source if "import " in source else IMPORTS + source)
        return str(tmp_path / "mine.py")

    return written


@pytest.mark.parametrize(
    "source",
    [pytest.param(EXPERTS, marks=pytest.mark.slow), NETWORK_THAT_GROWS, OWN_LOOP],
    ids=range(3),
)
def test_a_model_that_grows_resumes_and_predicts_after_a_bundle(source, write, small_npz, tmp_path):
    values = {"method": write(source), "epochs": 3, "setting": "task", "graph": "evolving"}
    assert dict(resumes_and_leaks_nothing(values)) == dict.fromkeys(["resume", "leak", "learn"])

    result = api.run(small_npz, write(source), epochs=3)
    api.export([result], tmp_path / "runs.zip", checkpoints=True, node_data=True)
    [copy] = api.import_runs(tmp_path / "runs.zip", trust_code=True, home=tmp_path / "other")
    labels = api.load_model(copy, home=tmp_path / "other").predict(small_npz, split="test")
    assert 100 * (labels.label == labels.true_label).mean() == pytest.approx(result.accuracy)


@pytest.mark.slow
def test_the_experts_in_the_docs_are_short_and_pass_every_check(write):
    assert len(EXPERTS.splitlines()) <= 80 and "._" not in EXPERTS
    findings = list(check_method(write(EXPERTS), {"epochs": 2}))
    assert {f.outcome for f in findings if "stream_batch" not in f.case} == {"passed"}


def test_growth_that_is_not_marked_fails_in_the_first_task(write, small_npz):
    with pytest.raises(api.RunError, match=r"adapters\.task0 .* @grows") as raised:
        api.run(small_npz, write(OWN_LOOP.replace("    @grows\n", "")))
    assert not raised.value.result.matrix.size


@pytest.mark.parametrize(
    ("logits", "message"),
    [
        ("torch.zeros(len(nodes), 64)", r"shape \[\d+, 64\].* \[\d+, 2\]"),
        ("torch.zeros(len(nodes), 1)", r"shape \[\d+, 1\]"),
        ("torch.zeros(graph.size + 1, 2)", "a row for each node"),
        ("torch.zeros(len(nodes))", r"shape \[\d+\]"),
        ("torch.zeros(len(nodes), 2).numpy()", "type ndarray"),
    ],
)
def test_logits_of_the_wrong_shape_are_refused(logits, message, write, small_npz):
    source = "class Mine(Method):\n def learn(self, *_): pass\n def predict(self, graph, nodes):"
    with pytest.raises(EngineError, match=message):
        api.run(small_npz, write(f"{source} return {logits}"))


def test_weight_decay_spares_the_heads_of_a_plain_module(write, small_npz):
    source = """
class Mine(PygMethod):
    def build_net(self, classes):
        return nn.Linear(self.features, classes)
    def forward(self, data):
        return self.net(data.x)
"""
    matrix = api.run(small_npz, write(source), setting="task", epochs=60).matrix
    assert matrix[-1, 0] == matrix[0, 0] > 80


@pytest.mark.parametrize("kind", [*BACKBONES, "torch_geometric.nn.SAGEConv"])
def test_a_backbone_gives_the_same_logits_when_it_is_called_as_in_pyg(kind, small):
    data, nodes = to_data(small.graph), np.arange(small.graph.size)
    net = PygBackbone(small.graph.feature_count, 3, NetworkOptions(backbone=kind, hidden=8)).eval()
    expected, learnt = net.network.infer(small.graph, nodes), data.x.clone().requires_grad_()
    for x in (data.x, learnt, data.x):
        torch.testing.assert_close(net(x, data.edge_index), expected, atol=1e-4, rtol=1e-4)
    net(learnt, data.edge_index).sum().backward()
    assert learnt.grad.any()
    data.x.zero_()
    assert not torch.allclose(net(data.x, data.edge_index), expected)
