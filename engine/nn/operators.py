"""The normalised adjacency matrices that layers aggregate with, built only for requested rows."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from engine.data.graph import Csr, Floats, Graph, Ids
from engine.nn.sampling import Sampler


@dataclass(frozen=True)
class Operator:
    """The matrix D^-left (A + I) D^-right, where D holds the row sums of A + I.

    `loops=False` leaves out I, and `edges=False` makes the operator the identity.
    """

    loops: bool
    left: float = 0.0
    right: float = 0.0
    edges: bool = True

    def rows(self, graph: Graph, nodes: Ids, sampler: Sampler | None = None) -> Csr:
        """Return the rows of `nodes`, [nodes, graph.size].

        With a `sampler`, the result is an unbiased estimate with fewer entries.
        """
        if not self.edges:
            return _loops(graph, nodes)
        rows = sampler(graph.adjacency, nodes) if sampler else graph.adjacency[nodes]
        if self.loops:
            rows = rows + _loops(graph, nodes)
        if self.left:
            rows.data *= np.repeat(graph.derived(self._left_scales)[nodes], np.diff(rows.indptr))
        if self.right:
            rows.data *= graph.derived(self._right_scales)[rows.indices]
        return rows

    def _left_scales(self, adjacency: Csr) -> Floats:
        return self._scales(adjacency, self.left)

    def _right_scales(self, adjacency: Csr) -> Floats:
        return self._scales(adjacency, self.right)

    def _scales(self, adjacency: Csr, power: float) -> Floats:
        return (np.maximum(np.diff(adjacency.indptr) + self.loops, 1) ** -power).astype(np.float32)


SYMMETRIC = Operator(loops=True, left=0.5, right=0.5)
NEIGHBOUR_MEAN = Operator(loops=False, left=1.0)
"""The mean over a node's neighbours, which is 0 for a node that has none."""
SUM = Operator(loops=True)
IDENTITY = Operator(loops=True, edges=False)


def _loops(graph: Graph, nodes: Ids) -> Csr:
    kind, count = graph.adjacency.indices.dtype, len(nodes)
    parts = np.ones(count, np.float32), nodes.astype(kind), np.arange(count + 1, dtype=kind)
    return sp.csr_array(parts, (count, graph.size))
