"""Means over a node's neighbours, of their features or of their known labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from engine.data.graph import UNLABELLED, Graph, Ids
from engine.nn.dense import CPU
from engine.nn.field import with_columns
from engine.nn.sparse import SparseMatrix

_LEAST_SHARE, _MOST_HIDDEN = 0.01, 0.1


@dataclass(frozen=True, eq=False)
class LabelledGraph(Graph):
    """A graph in which the model may read some labels."""

    known: Ids
    """The class of each node, or `UNLABELLED`. Any nodes past its end are unlabelled too."""


class Hops:
    """Averages over neighbours, on only the nodes that `targets` depend on."""

    def __init__(self, graph: Graph, targets: Ids, hops: int) -> None:
        self.sources = targets
        """The targets, and then the other nodes by their distance."""
        self.sizes, self._steps = [len(targets)], list[SparseMatrix]()
        for _ in range(hops):
            rows, degrees = graph.adjacency[self.sources], graph.degrees[self.sources]
            rows.data = (1 / np.repeat(degrees, degrees)).astype(np.float32)
            self.sources = graph.neighbourhood(self.sources, 1)
            self._steps.append(SparseMatrix(with_columns(rows, self.sources), CPU))
            self.sizes.append(len(self.sources))

    def mean(self, values: Tensor, hop: int) -> Tensor:
        """Return Pʰ·`values` [targets, columns], given a row of `values` for each of `sources`.

        P is the adjacency with rows that sum to 1, and h is `hop`.
        """
        values = values[: self.sizes[hop]]
        for step in reversed(self._steps[:hop]):
            values = step @ values
        return values


def votes(graph: Graph, known: Ids, nodes: Ids, classes: int, hops: int) -> list[list[Tensor]]:
    """Return the votes of each hop [nodes, classes]: each class's share, and at first its count.

    A walk can return to its start, so `known` must not have the labels of `nodes`.
    """
    if not hops:
        return []
    around = Hops(graph, nodes, hops)
    ballots = (torch.from_numpy(known[around.sources, None]) == torch.arange(classes)).float()
    first, *further = (around.mean(ballots, hop) for hop in range(1, hops + 1))
    count = first * torch.from_numpy(graph.degrees[nodes, None])
    return [[log_share(first), count.log1p()], *([log_share(share)] for share in further)]


def log_share(share: Tensor) -> Tensor:
    """Return a logarithm that is 0 at a share of 0, and about 2.3 at a share of 1."""
    return (share / _LEAST_SHARE).log1p() / 2


def known_in(graph: Graph, hidden: Ids) -> Ids:
    """Return the label that the model may read of each node, without those of `hidden`."""
    known = np.full(graph.size, UNLABELLED)
    if isinstance(graph, LabelledGraph):
        known[: len(graph.known)] = graph.known
    known[hidden] = UNLABELLED
    return known


def in_turns(graph: LabelledGraph, nodes: Ids) -> list[Ids]:
    """Return the places in `nodes` of the groups to predict one after another.

    The labels of a group are hidden from the votes. So the unlabelled nodes are a group of their
    own, and no other has more than a tenth of the labels.
    """
    is_known = graph.known != UNLABELLED
    labelled, others = np.flatnonzero(is_known[nodes]), np.flatnonzero(~is_known[nodes])
    turns = int(np.ceil(len(labelled) / max(_MOST_HIDDEN * is_known.sum(), 1)))
    return [each for each in (others, *(labelled[at::turns] for at in range(turns))) if len(each)]
