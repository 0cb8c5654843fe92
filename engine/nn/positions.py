"""Position features for NOSMOG: a random projection of where short random walks end."""

import numpy as np
import scipy.sparse as sp

from engine.data.graph import Floats, Graph
from engine.nn.operators import NEIGHBOUR_MEAN
from engine.seeding import random_stream

WALK_LENGTH = 5


def walk_positions(graph: Graph, width: int) -> Floats:
    """Return a position vector for every node, [graph.size, width].

    It is Σ Pᵏ R for k from 1 to `WALK_LENGTH`, scaled to unit length, where P is the random-walk
    matrix and R holds random signs. A node without edges gets zeros. A node's signs are a hash of
    its features, so they do not depend on how a graph numbers its nodes.
    """
    step, reached = NEIGHBOUR_MEAN.rows(graph, np.arange(graph.size)), _signs(graph, width)
    total = np.zeros_like(reached)
    for _ in range(WALK_LENGTH):
        reached = step @ reached
        total += reached
    return total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), 1e-12)


def _signs(graph: Graph, width: int) -> Floats:
    """Return ±1 values, [graph.size, width], from a multiply-shift hash of each node's features."""

    def odd_numbers(count: int, purpose: str) -> np.ndarray:
        return random_stream(0, purpose).integers(2**64, size=count, dtype=np.uint64) | 1

    values = sp.csr_array(graph.features, dtype=np.float32)
    bits = values.data.view(np.uint32).astype(np.uint64)
    words = sp.csr_array((bits, values.indices, values.indptr), values.shape)
    hashes = words @ odd_numbers(graph.feature_count, "columns")
    hashes ^= hashes >> 32
    top_bits = (hashes[:, None] * odd_numbers(width, "signs")) >> 63
    return 2 * top_bits.astype(np.float32) - 1
