"""DSLR: diversity enhancement and structure learning for replay."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, cosine_similarity

from engine.data.graph import Ids
from engine.methods.bare import Term
from engine.methods.context import Context
from engine.methods.replay.base import Replay
from engine.methods.replay.rewiring import rewired
from engine.methods.replay.selection import best_by_class, coverage_order
from engine.options.needs import Needs
from engine.scenario.protocol import Protocol
from engine.scenario.task import Labelled, Task

_LINKING = Needs.positive("link_epochs")
_PAIRS_PER_EPOCH = 2048


class Dslr(Replay):
    """Replays nodes that cover their class, after a link predictor has rewired their edges.

    The loss is β × the new nodes' mean loss, plus (1 − β) × the stored nodes' (Choi et al. 2024).
    """

    class Options(Replay.Options):
        new_weight: float = Field(0.02, gt=0, lt=1, description="β, the new nodes' weight.")
        radius: float = Field(
            0.3, gt=0, description="Coverage radius, as a share of a class's mean distance."
        )
        link_epochs: int = Field(
            20, ge=0, description="Epochs of the link predictor; 0 keeps the edges as they are."
        )
        candidates: Annotated[int, _LINKING] = Field(
            50, ge=1, description="Nearest nodes among which a stored node gains edges."
        )
        new_edges: Annotated[int, _LINKING] = Field(
            5, ge=0, description="Edges that each stored node gains."
        )
        least_score: Annotated[float, _LINKING] = Field(
            0.85, ge=0, le=1, description="A stored node loses its edges that score less."
        )

    options: Options
    reads_whole_task = True
    paper = (
        "Choi et al. 2024, DSLR: Diversity Enhancement and Structure Learning for Rehearsal-based "
        "Graph Continual Learning"
    )
    readings = (
        "As in the authors' code, the link predictor is the classifier itself. An edge's score is "
        "(1 + the cosine of its ends' last hidden layers) / 2.",
        "The rewired edges serve one task's training, and are not stored. Test nodes are scored on "
        "the real edges, where the authors' code scores them on the rewired ones.",
        "Each task adds `budget` nodes, in proportion to its classes. The paper shrinks old "
        "buffers to keep one total, as `memory_budget` does.",
    )
    checked = "docs/recipes.md compares its score and time on Cora with those of the authors' code."

    @classmethod
    def option_warnings(cls, options: Any, protocol: Protocol) -> list[str]:
        idle = ["The backbone reads no edge, so rewiring has no effect."] * (not options.hops)
        return idle + super().option_warnings(options, protocol)

    def select(self, task: Task, count: int, context: Context) -> Ids:
        train, scores = task.train, np.full(len(task.train), -np.inf)
        vectors, rng = self.represent(task.graph, train.nodes), context.rng("select")
        for members in (np.flatnonzero(train.labels == label) for label in task.classes):
            order = coverage_order(vectors[members], self.options.radius, count, rng)
            scores[members[order]] = -np.arange(len(order))
        return best_by_class(scores, train.labels, count, proportional=True)

    def terms(self, task: Task, context: Context) -> list[Term]:
        options, (new, *old) = self.options, super().terms(task, context)
        if not old:
            return [new]
        terms = self.one_mean([new], options.new_weight) + self.one_mean(
            old, 1 - options.new_weight
        )
        if not options.link_epochs:
            return terms
        joined = Labelled.join([term.nodes for term in terms])
        graph, everyone = joined.graph, np.arange(joined.graph.size)
        before = self.represent(graph, everyone)
        self._learn_links(joined, terms, task, context)
        limits = options.candidates, options.new_edges, 2 * options.least_score - 1
        stored = joined.nodes[len(new.nodes) :]
        graph = rewired(graph, stored, before, self.represent(graph, everyone), *limits)
        parts = np.split(np.arange(len(joined)), np.cumsum([len(t.nodes) for t in terms])[:-1])
        return [
            term._replace(nodes=replace(joined, graph=graph).take(part))
            for term, part in zip(terms, parts, strict=True)
        ]

    def _learn_links(
        self, nodes: Labelled, terms: list[Term], task: Task, context: Context
    ) -> None:
        """Train the model to tell edges from random pairs, and to classify the nodes of `terms`."""
        graph, rng = nodes.graph, context.rng("links")
        if not (edges := np.array(graph.adjacency.nonzero(), np.int64)).size:
            return
        inputs = self.model.inputs(graph, np.arange(graph.size))
        batches, optimisers = self.epoch_of(terms, context), self.optimisers(self.model, task)
        count = min(_PAIRS_PER_EPOCH, edges.shape[1])
        truth = (torch.arange(2 * count, device=self.device) < count).float()
        for _ in context.steps(self.options.link_epochs):
            pairs = [rng.choice(edges, count, axis=1), rng.integers(graph.size, size=(2, count))]
            ends = torch.as_tensor(np.hstack(pairs), device=self.device)
            link = binary_cross_entropy(_scores(self.model.represent(inputs), ends), truth)
            self.model.zero_grad()
            torch.autograd.backward([link, *self.losses(next(iter(batches)), task).values()])
            self.step(optimisers, task)
            context.record({"links": link.item()})


def _scores(vectors: Tensor, ends: Tensor) -> Tensor:
    """Return the score of each pair of nodes in `ends` [2, pairs], strictly between 0 and 1."""
    cosines = cosine_similarity(vectors.index_select(0, ends[0]), vectors.index_select(0, ends[1]))
    return ((1 + cosines) / 2).clamp(1e-6, 1 - 1e-6)
