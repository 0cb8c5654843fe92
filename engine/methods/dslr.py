"""DSLR: diversity enhancement and structure learning for replay."""

import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, cosine_similarity, normalize

from engine.data.graph import Floats, Graph, Ids
from engine.methods.bare import Term
from engine.methods.context import Context
from engine.methods.replay.base import OldMargin, Replay
from engine.methods.replay.selection import best_by_class
from engine.nn.edges import selection
from engine.options.needs import Needs
from engine.scenario.protocol import Protocol
from engine.scenario.task import Labelled, Task

_LINKING = Needs.positive("link_epochs")
_PAIRS_PER_EPOCH = 2048
_MOST_COVERED = 4096
_DISTANCES_AT_ONCE = 2**24


class Dslr(Replay):
    """Replays nodes that cover their class, after a link predictor has rewired their edges.

    The loss is β × the new nodes' mean loss, plus (1 − β) × the stored nodes' (Choi et al. 2024).
    """

    class Options(Replay.Options):
        old_margin: OldMargin = 0.0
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
    checked = "docs/results.md compares its score on Cora with those of the authors' code."

    @classmethod
    def option_warnings(cls, options: Any, protocol: Protocol) -> list[str]:
        idle = [] if options.hops else ["The backbone reads no edge, so rewiring has no effect."]
        return idle + super().option_warnings(options, protocol)

    def select(self, task: Task, count: int, context: Context) -> Ids:
        train, scores = task.train, np.full(len(task.train), -np.inf)
        vectors, rng = self.represent(task.graph, train.nodes), context.rng("select")
        for members in (np.flatnonzero(train.labels == label) for label in np.unique(train.labels)):
            order = coverage_order(vectors[members], self.options.radius, count, rng)
            scores[members[order]] = -np.arange(len(order))
        return best_by_class(scores, train.labels, count, proportional=True)

    def terms(self, task: Task, context: Context) -> list[Term]:
        options, (new, *old) = self.options, super().terms(task, context)
        if not old:
            return [new]
        beta = options.new_weight
        terms = self.one_mean([new], beta) + self.one_mean(old, 1 - beta)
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
            ends = np.hstack(pairs)
            link = binary_cross_entropy(_scores(self.model.represent(inputs), ends), truth)
            self.model.zero_grad()
            torch.autograd.backward([link, *self.losses(next(iter(batches)), task).values()])
            self.step(optimisers, task)
            context.record({"links": link.item()})


def _scores(vectors: Tensor, ends: Ids) -> Tensor:
    """Return the score of each pair of nodes in `ends` [2, pairs], strictly between 0 and 1."""
    left, right = (selection(end, len(vectors), vectors.device) @ vectors for end in ends)
    cosines = cosine_similarity(left, right)
    return ((1 + cosines) / 2).clamp(1e-6, 1 - 1e-6)


def coverage_order(vectors: Floats, radius: float, count: int, rng: np.random.Generator) -> Ids:
    """Return the positions of up to `count` rows, each covering the most rows not yet covered.

    A row covers those within `radius` × the mean distance between rows. Once nine in ten are
    covered, covering starts again. With more than 4,096 rows, a random sample of that size is used.
    """
    sample = np.sort(rng.permutation(len(vectors))[:_MOST_COVERED])
    points = torch.from_numpy(vectors[sample])
    distances = torch.cdist(points, points).numpy()
    covers = (distances <= radius * distances.mean()) | np.eye(len(sample), dtype=bool)
    gains, is_covered, chosen = covers.sum(1), np.zeros(len(sample), bool), list[int]()
    for _ in range(min(count, len(sample))):
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        gains -= covers[covers[chosen[-1]] & ~is_covered].sum(0)
        is_covered |= covers[chosen[-1]]
        if is_covered.mean() >= 0.9:
            is_covered = np.isin(np.arange(len(sample)), chosen)
            gains = covers[~is_covered].sum(0)
    return sample[chosen]


def rewired(
    graph: Graph,
    stored: Ids,
    before: Floats,
    after: Floats,
    candidates: int,
    new_edges: int,
    least_cosine: float,
) -> Graph:
    """Return `graph` with other edges at the nodes `stored`.

    `before` and `after` are all nodes' embeddings from before and after the link predictor was
    trained, [nodes, width]. Among the `candidates` that were nearest to it before, a stored node
    gains an edge to the `new_edges` with the highest cosine after. It loses each edge whose cosine
    is below `least_cosine`.
    """
    points, units = torch.from_numpy(before), normalize(torch.from_numpy(after))
    ends = np.array(sp.triu(graph.adjacency).nonzero(), np.int64)
    touched = np.flatnonzero(np.isin(ends, stored).any(0))
    cosines = (units[ends[0, touched]] * units[ends[1, touched]]).sum(1).numpy()
    edges = [np.delete(ends, touched[cosines < least_cosine], axis=1)]

    for part in np.array_split(stored, math.ceil(len(stored) * graph.size / _DISTANCES_AT_ONCE)):
        distances = torch.cdist(points[part], points)
        distances[np.arange(len(part)), part] = torch.inf
        nearest = distances.topk(min(candidates, graph.size - 1), largest=False).indices
        likeness = (units[nearest] * units[part, None]).sum(2)
        is_linked = np.take_along_axis(graph.adjacency[part].toarray(), nearest.numpy(), 1) > 0
        likeness[torch.from_numpy(is_linked)] = -torch.inf
        best = likeness.topk(min(new_edges, nearest.shape[1])).indices
        edges.append(
            np.array([part.repeat(best.shape[1]), nearest.gather(1, best).numpy().ravel()])
        )
    sources, targets = np.hstack(edges)
    return Graph(Graph.from_edges(sources, targets, before[:, :0]).adjacency, graph.features)
