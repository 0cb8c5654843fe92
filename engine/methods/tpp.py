"""TPP: task profiling and prompting."""

from typing import Annotated, Any

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from engine.data.graph import Graph, Ids
from engine.methods.base import Method
from engine.methods.context import Context
from engine.nn.dense import product
from engine.nn.field import Chain, receptive_field
from engine.nn.field import Field as Inputs
from engine.nn.layers import Dense, Linear
from engine.nn.operators import SYMMETRIC
from engine.nn.optimiser import Optimiser
from engine.options.needs import Needs
from engine.options.training import Epochs, Hidden, LearningRate, WeightDecay
from engine.scenario.extent import Extent
from engine.scenario.protocol import Protocol
from engine.scenario.task import Task

_PRETRAINING = Needs.positive("contrastive_epochs")
_CONTRASTED_NODES = 512
_OTHER_TASK = -30.0
"""Added to the log-probabilities of the classes of the tasks that were not picked."""
_CONTRAST_TEMPERATURE = 0.5


class Encoder(nn.Module):
    """Propagation over `hops` hops, and then an MLP with two layers of `width`."""

    def __init__(self, features: int, width: int, hops: int) -> None:
        super().__init__()
        self.first = Linear(features, width, bias=False)
        self.second, self.hops = Linear(width, width, bias=False), hops

    def inputs(self, graph: Graph, nodes: Ids) -> Inputs:
        """Return the receptive field of `nodes`."""
        return receptive_field(graph, nodes, self.hops, SYMMETRIC, self.first.weight.device)

    def start(self, field: Inputs) -> Tensor:
        """Return the first layer's output before its ReLU, [targets, width]."""
        return Chain(field.hops).aggregate(field.features, self.first.weight)

    def forward(self, field: Inputs) -> Tensor:
        return self.second(self.start(field).relu())


class Prompted(nn.Module):
    """One task's head, and its prompt: `tokens` vectors, of which each node adds its own mixture.

    The prompt is added to the features. As the encoder is linear up to its first ReLU, only the
    mixtures' weights are propagated, and the encoder's output for the features is reused.
    """

    def __init__(self, features: int, width: int, tokens: int, classes: int) -> None:
        super().__init__()
        self.attention = Linear(features, tokens)
        self.tokens = Linear(tokens, features, bias=False, glorot=True)
        self.head = Linear(width, classes, glorot=True)

    def forward(self, encoder: Encoder, field: Inputs, start: Tensor) -> Tensor:
        """Return the logits of the task's classes, given `start = encoder.start(field)`."""
        if len(self.tokens.weight):
            shares = self.attention(field.features).softmax(1)
            for hop in field.hops:
                shares = hop.operator @ shares
            start = torch.addmm(start, shares, self.tokens.weight @ encoder.first.weight)
        return self.head.add_bias(start.relu() @ (encoder.second.weight @ self.head.weight))


class PromptedTasks(nn.Module):
    """An `Encoder`, and a `Prompted` for each task so far."""

    def __init__(self, features: int, width: int, hops: int) -> None:
        super().__init__()
        self.encoder, self.tasks = Encoder(features, width, hops), nn.ModuleList()

    def add_task(self, tokens: int, classes: int) -> Prompted:
        """Append a task with a new prompt and head, and return it."""
        weight = self.encoder.first.weight
        features, width = weight.shape
        self.tasks.append(task := Prompted(features, width, tokens, classes).to(weight.device))
        return task

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        while (tokens := state.get(f"{prefix}tasks.{len(self.tasks)}.tokens.weight")) is not None:
            self.add_task(len(tokens), 0)
        super()._load_from_state_dict(state, prefix, *rest)


class Tpp(Method):
    """Picks a task by its mean smoothed features, and classifies with that task's prompt and head.

    The encoder is trained without labels on the first task, and then frozen (Niu et al. 2024).
    """

    class Options(Method.Options):
        epochs: Epochs = 200
        lr: LearningRate = 0.005
        weight_decay: WeightDecay = 5e-4
        hidden: Hidden = 256
        layers: int = Field(2, ge=1, le=16, description="The encoder's hops.")
        prompts: int = Field(3, ge=0, le=1024, description="Tokens in each later task's prompt.")
        smoothing: int = Field(3, ge=1, le=16, description="Hops that smooth a task's profile.")
        contrastive_epochs: int = Field(200, ge=0, description="Epochs that train the encoder.")
        drop_edges: Annotated[float, _PRETRAINING] = Field(
            0.2, ge=0, lt=1, description="Share of the edges that the second view lacks."
        )
        drop_features: Annotated[float, _PRETRAINING] = Field(
            0.3, ge=0, lt=1, description="Share of the features that the second view lacks."
        )

    options: Options
    model: PromptedTasks
    paper = "Niu et al. 2024, Replay-and-Forget-Free Graph Class-Incremental Learning"
    stores = "a mean feature vector for each task, and each task's prompt and head"
    needs_tasks = "it adds a prompt and a head for each task"
    readings = (
        "In the `local` view it is given each task's test nodes together, and picks one task for "
        "them all, as in the paper. That tells it which nodes share a task, so tables mark it §.",
        "In every other view, and in `predict`, each node picks the task whose profile has the "
        "highest cosine with its own smoothed features. The paper has no such rule.",
        "Isolated nodes stay isolated, where the authors' code links each to a random node. Each "
        "contrastive epoch compares at most 512 nodes.",
    )
    checked = "docs/results.md compares its score on Cora with those of the authors' code."

    @classmethod
    def least_memory(cls, options: Any, protocol: Protocol, extent: Extent) -> int:
        return 4 * extent.features * extent.tasks

    @classmethod
    def working_bytes(cls, options: Any, extent: Extent) -> int:
        return 4 * options.hidden * (6 * extent.features + 4 * extent.whole.nodes)

    def build_model(self) -> nn.Module:
        return PromptedTasks(self.features, self.options.hidden, self.options.layers)

    def learn(self, task: Task, context: Context) -> None:
        options, encoder, train = self.options, self.model.encoder, task.train
        if not self.memory:
            self._pretrain(task.graph, context)
        encoder.requires_grad_(False)
        own = self.model.add_task(options.prompts if self.memory else 0, len(task.classes))
        start = encoder.start(field := encoder.inputs(task.graph, train.nodes))
        labels = torch.tensor(np.searchsorted(task.classes, train.labels), device=self.device)
        optimiser = Optimiser("adam", [*own.parameters()], options.lr, options.weight_decay)
        for _ in context.steps(options.epochs):
            _descend(cross_entropy(own(encoder, field, start), labels), optimiser, context, "task")
        self.memory.setdefault("profiles", []).append(self.profile(task.graph, train.nodes))
        self.memory.setdefault("classes", []).append(task.classes)
        self.memory["seen"] = task.seen

    def _pretrain(self, graph: Graph, context: Context) -> None:
        """Train the encoder without labels, by contrasting two views (GRACE, Zhu et al. 2020)."""
        options, encoder, rng = self.options, self.model.encoder, context.rng("views")
        width = options.hidden
        head = nn.Sequential(Dense(width, 2 * width), nn.ELU(), Dense(2 * width, width))
        parameters: list[Tensor] = [*encoder.parameters(), *head.to(self.device).parameters()]
        optimiser = Optimiser("adam", parameters, 1e-3, 1e-5)
        for _ in context.steps(options.contrastive_epochs):
            nodes = rng.permutation(graph.size)[:_CONTRASTED_NODES]
            views = graph, corrupted(graph, options.drop_edges, options.drop_features, rng)
            loss = contrastive_loss(*(head(encoder(encoder.inputs(g, nodes))) for g in views))
            _descend(loss, optimiser, context, "contrastive")

    def profile(self, graph: Graph, nodes: Ids) -> Tensor:
        """Return the mean of (degree + 1)^-½ × the smoothed features of `nodes`, [features]."""
        weights = np.zeros(graph.size, np.float32)
        weights[nodes] = (graph.degrees[nodes] + 1) ** -0.5 / len(nodes)
        for _ in range(self.options.smoothing):
            reached = np.flatnonzero(weights)
            weights = weights[reached] @ SYMMETRIC.rows(graph, reached)
        return torch.tensor(weights @ graph.features)

    def predict_one_task(self, graph: Graph, nodes: Ids) -> Tensor:
        distances = (torch.stack(self.memory["profiles"]) - self.profile(graph, nodes)).norm(dim=1)
        return self._logits(graph, nodes, distances.argmin().expand(len(nodes)).to(self.device))

    def reach(self) -> int | None:
        return max(self.options.layers, self.options.smoothing)

    def predict(self, graph: Graph, nodes: Ids) -> Tensor:
        field = receptive_field(graph, nodes, self.options.smoothing, SYMMETRIC, self.device)
        directions = normalize(torch.stack(self.memory["profiles"])).T.to(self.device)
        nearness = Chain(field.hops).aggregate(field.features, directions)
        return self._logits(graph, nodes, nearness.argmax(1))

    @torch.no_grad()
    def _logits(self, graph: Graph, nodes: Ids, picked: Tensor) -> Tensor:
        """Return each head's log-probabilities, lowered for the tasks that a node did not pick."""
        encoder = self.model.encoder
        start = encoder.start(field := encoder.inputs(graph, nodes))
        logits = start.new_full((len(nodes), self.memory["seen"]), 10 * _OTHER_TASK)
        for index, classes in enumerate(self.memory["classes"]):
            own = self.model.tasks[index](encoder, field, start).log_softmax(1)
            own += _OTHER_TASK * (picked != index)[:, None]
            logits[:, classes] = logits[:, classes].maximum(own)
        return logits

    @torch.no_grad()
    def last_hidden_layer(self, graph: Graph, nodes: Ids) -> Tensor:
        """Return the encoder's output without any prompt."""
        return self.model.encoder(self.model.encoder.inputs(graph, nodes))


def _descend(loss: Tensor, optimiser: Optimiser, context: Context, name: str) -> None:
    """Take one step down `loss`, and record it under `name`."""
    for parameter in optimiser.parameters:
        parameter.grad = None
    torch.autograd.backward(loss)
    optimiser.step()
    context.record({name: loss.item()})


def corrupted(graph: Graph, edges: float, features: float, rng: np.random.Generator) -> Graph:
    """Return `graph` without a random share of its `edges`, and of its columns of `features`."""
    ends = np.array(sp.triu(graph.adjacency).nonzero())
    sources, targets = ends[:, rng.random(ends.shape[1]) >= edges]
    kept = (rng.random(graph.feature_count) >= features).astype(np.float32)
    return Graph.from_edges(sources, targets, graph.features * kept)


def contrastive_loss(first: Tensor, second: Tensor) -> Tensor:
    """Return the loss of matching each node's two views, [nodes, width], among all other views."""
    views, count = normalize(torch.cat([first, second])), len(first)
    likeness = product(views / _CONTRAST_TEMPERATURE, views.T).fill_diagonal_(-torch.inf)
    return cross_entropy(likeness, torch.arange(2 * count, device=first.device).roll(count))
