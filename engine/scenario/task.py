"""A task, which is all that a method is given to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from engine.data.graph import UNLABELLED, Floats, Graph, Ids

if TYPE_CHECKING:
    from torch_geometric.data import Data


@dataclass(frozen=True, eq=False)
class Labelled:
    """Some nodes of a graph with their labels, both of shape [nodes]."""

    graph: Graph
    nodes: Ids
    labels: Ids
    logits: Floats | None = None
    """A model's outputs that are stored with the nodes, [nodes, classes]. NaN stands for none."""

    def __len__(self) -> int:
        return len(self.nodes)

    def take(self, positions: Ids) -> "Labelled":
        """Return the nodes at `positions` in this set, on the same graph."""
        logits = None if self.logits is None else self.logits[positions]
        return Labelled(self.graph, self.nodes[positions], self.labels[positions], logits)

    def as_data(self) -> "Data":
        """Return the graph as PyG's `Data`, with a `mask`, and `y`, which is -1 outside it."""
        from engine.data.pyg import to_data

        y = np.full(self.graph.size, UNLABELLED)
        y[self.nodes] = self.labels
        return to_data(self.graph, y=y, mask=y != UNLABELLED)

    @classmethod
    def join(cls, parts: Sequence["Labelled"]) -> "Labelled":
        """Return all `parts` in order, on the disjoint union of their distinct graphs."""
        graphs = list(dict.fromkeys(part.graph for part in parts))
        starts = np.cumsum([0, *(graph.size for graph in graphs[:-1])])
        offset = dict(zip(graphs, starts, strict=True))
        return cls(
            graphs[0] if len(graphs) == 1 else Graph.disjoint_union(graphs),
            np.concatenate([part.nodes + offset[part.graph] for part in parts]),
            np.concatenate([part.labels for part in parts]),
            _joined_logits(parts),
        )


def _joined_logits(parts: Sequence[Labelled]) -> Floats | None:
    if not (widths := [part.logits.shape[1] for part in parts if part.logits is not None]):
        return None
    blocks = [np.full((len(part), max(widths)), np.nan, np.float32) for part in parts]
    for block, part in zip(blocks, parts, strict=True):
        if part.logits is not None:
            block[:, : part.logits.shape[1]] = part.logits
    return np.concatenate(blocks)


class MemoryBudget(NamedTuple):
    """The limit on what a method keeps in `memory` after each task."""

    bytes: int
    classes: int
    """The number of classes at the end of the run, for a method that cannot shrink its state."""


@dataclass(frozen=True, eq=False)
class Task:
    """The labelled nodes of one task, and the graph in which they are learnt.

    Classes are numbered in order of arrival, so those seen so far are 0 to `seen` − 1.
    """

    index: int
    train: Labelled
    validation: Labelled
    classes: list[int]
    """The classes of `train`. In the time setting, they may have been seen before."""
    seen: int
    heads: Ids | None
    """The task of each class seen, if there is one head per task. None if all classes compete."""
    keeps_old_nodes: bool
    """Whether the nodes of earlier tasks are still in `graph`, under the same ids."""
    previous_graph: Graph | None
    """The previous task's graph if old nodes stay in the graph, and otherwise None."""
    is_step: bool = False
    """Whether this is one step of an online run. `index` then counts steps, and `graph` holds the
    step's training nodes with a sample of their neighbours, under ids of its own.
    """
    memory_budget: MemoryBudget | None = None
    total_classes: int = 0
    """The number of classes at the end of the run, for a network whose outputs cannot grow."""
    unlabelled: Ids = field(default_factory=lambda: np.zeros(0, np.int64))
    """The nodes of `graph` that came with the task, and are neither trained on nor ever scored."""

    @property
    def graph(self) -> Graph:
        """The graph to train on."""
        return self.train.graph
