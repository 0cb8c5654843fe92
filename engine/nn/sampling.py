"""Neighbour sampling."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from engine.data.graph import Csr, Ids


@dataclass(frozen=True)
class Sampler:
    """Draws at most `fanout` neighbours of each node, in time independent of its degree."""

    fanout: int
    rng: np.random.Generator

    def __call__(self, adjacency: Csr, nodes: Ids) -> Csr:
        """Return an unbiased estimate of `adjacency[nodes]`, [nodes, graph size].

        Each kept edge has the weight degree / edges kept. The sampling is systematic, at equal
        steps from a random start, so every neighbour has the same chance and none is drawn twice.
        """
        starts = adjacency.indptr[nodes]
        degrees = (adjacency.indptr[nodes + 1] - starts).astype(np.int64)
        kept = np.minimum(degrees, self.fanout)
        indptr = np.concatenate([[0], np.cumsum(kept)]).astype(adjacency.indptr.dtype)
        shifts = self.rng.integers(np.maximum(degrees, 1))
        row = np.repeat(np.arange(len(nodes)), kept)
        turn = np.arange(len(row)) - indptr[row]
        places = starts[row] + (turn * degrees[row] + shifts[row]) // kept[row]
        weights = (degrees / np.maximum(kept, 1)).astype(np.float32)[row]
        shape = len(nodes), adjacency.shape[1]
        return sp.csr_array((weights, adjacency.indices[places], indptr), shape)


def sample_neighbours(
    rows: Csr, fanout: int, rng: np.random.Generator, weights: Ids | None = None
) -> Csr:
    """Return `rows` with at most `fanout` entries in each row, drawn without replacement.

    The draw is uniform, or in proportion to the positive `weights` [columns].
    """
    degrees = np.diff(rows.indptr)
    row_of = np.repeat(np.arange(len(degrees)), degrees)
    keys = rng.random(rows.nnz)
    if weights is not None:
        keys = -np.log1p(-keys) / weights[rows.indices]
    shuffled = np.lexsort((keys, row_of))
    kept = np.sort(shuffled[np.arange(rows.nnz) - rows.indptr[row_of] < fanout])
    indptr = np.concatenate([[0], np.cumsum(np.minimum(degrees, fanout))]).astype(rows.indptr.dtype)
    return sp.csr_array((rows.data[kept], rows.indices[kept], indptr), rows.shape)
