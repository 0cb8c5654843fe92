"""TPP: task profiling and prompting."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from engine.data.graph import Graph, Ids
from engine.methods.base import Method
from engine.methods.context import Context
from engine.nn.contrastive import contrastive_loss, corrupted
from engine.nn.field import Chain, receptive_field
from engine.nn.operators import SYMMETRIC
from engine.nn.optimiser import Optimiser
from engine.nn.prompts import PromptedTasks
from engine.options.needs import Needs
from engine.options.training import Epochs, Hidden, LearningRate, WeightDecay
from engine.scenario.extent import Extent
from engine.scenario.protocol import Protocol
from engine.scenario.task import Task

_PRETRAINING = Needs.positive("contrastive_epochs")
_CONTRASTED_NODES = 512
_OTHER_TASK = -30.0
"""Added to the log-probabilities of the classes of the tasks that were not picked."""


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
    checked = "docs/recipes.md compares its score and time on Cora with those of the authors' code."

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
        options, encoder, rng = self.options, self.model.encoder, context.rng("views")
        width = options.hidden
        head = nn.Sequential(nn.Linear(width, 2 * width), nn.ELU(), nn.Linear(2 * width, width))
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
