"""Structural features, computed from the edges of a graph that has no features of its own.

Each node has a fixed random code. Its features are the codes of nearby nodes, averaged and summed
over hops (after FastRP, Chen et al. 2019), then its degree and the mean degree around it.
"""

import numpy as np
import scipy.sparse as sp

from engine.data.graph import Floats, Graph
from engine.seeding import random_stream

CODE_WIDTH = 256
HOPS = 16
WIDTH = CODE_WIDTH + 2
# log(1 + degree) is scaled by a constant: any statistic of the graph would shift as it grows.
_LOG_DEGREE_UNIT = 10


def node_codes(count: int) -> Floats:
    """Return the fixed random codes of `count` nodes: ±1, of shape [count, CODE_WIDTH]."""
    signs = random_stream(0, "codes").integers(2, size=(count, CODE_WIDTH), dtype=np.int8)
    return (2 * signs - 1).astype(np.float32)


def with_structural_features(coded: Graph) -> Graph:
    """Return `coded`, whose features are node codes, with structural features [nodes, WIDTH].

    The result depends only on the codes and edges of `coded`, so hidden edges cannot leak into it.
    """
    degrees = coded.degrees.astype(np.float32)
    # Each node counts as its own neighbour, so that one without edges keeps its code.
    loops = sp.eye_array(coded.size, dtype=np.float32, format="csr")
    mean = sp.diags_array(1 / (degrees + 1)) @ (coded.adjacency + loops)
    # All hops are summed: sparse graphs need distant hops, which look alike in dense graphs.
    spread, total = coded.features, np.zeros_like(coded.features)
    for _ in range(HOPS):
        spread = mean @ spread
        total += _unit_rows(spread)
    own = np.log1p(degrees) / _LOG_DEGREE_UNIT
    return Graph(coded.adjacency, np.column_stack([_unit_rows(total), own, mean @ own]))


def _unit_rows(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
