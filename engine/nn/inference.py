"""Exact inference, layer by layer and in chunks, with at most two layers' outputs in memory."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from engine.data.graph import Graph, Ids, chunks
from engine.nn.field import Hop, with_columns
from engine.nn.operators import Operator
from engine.nn.sparse import Matrix, SparseMatrix, as_matrix

Stage = Callable[[Matrix, Hop], Tensor]
"""One hop of a network: it maps [sources, inputs] to [targets, outputs]."""
T = TypeVar("T")

_CHUNK_VALUES = 2**23
_VALUES_PER_ENTRY = 4


class _Chunk(Hop):
    """The hop for one chunk of a layer's targets. Chunks share the results of `once`."""

    def __init__(self, operator: SparseMatrix, own_rows: Ids, shared: dict[Hashable, Any]) -> None:
        super().__init__(operator)
        self._own_rows, self._shared = own_rows, shared

    def own(self, x: Matrix) -> Any:
        if isinstance(x, SparseMatrix):
            return SparseMatrix(x.csr[self._own_rows], x.device)
        return x[torch.as_tensor(self._own_rows, device=x.device)]

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]


@torch.no_grad()
def infer(
    graph: Graph,
    nodes: Ids,
    stages: Sequence[Stage],
    operator: Operator,
    device: torch.device,
    *,
    width: int,
    edge_width: int = 0,
) -> Tensor:
    """Apply `stages` in order and return the last one's output, [nodes, outputs].

    `width` and `edge_width` are the most values that a stage holds for each node and for each edge.
    They determine the size of the chunks.
    """
    needed = [nodes]
    for _ in stages:
        needed.append(_sources(graph, needed[-1]) if operator.edges else np.unique(nodes))
    sources = needed.pop()
    x = as_matrix(graph.features if len(sources) == graph.size else graph.features[sources], device)

    costs = width + graph.degrees * operator.edges * (_VALUES_PER_ENTRY + edge_width)
    for stage, targets in zip(stages, reversed(needed), strict=True):
        output: Tensor | None = None
        shared: dict[Hashable, Any] = {}
        for part in chunks(costs[targets], _CHUNK_VALUES):
            rows = operator.rows(graph, targets[part])
            rows = rows if len(sources) == graph.size else with_columns(rows, sources)
            own_rows = np.searchsorted(sources, targets[part])
            result = stage(x, _Chunk(SparseMatrix(rows, device), own_rows, shared))
            if output is None:
                output = result.new_empty(len(targets), result.shape[1])
            output[part] = result
        assert output is not None
        x, sources = output, targets
    assert isinstance(x, Tensor)
    return x


def _sources(graph: Graph, targets: Ids) -> Ids:
    """Return the sorted `targets` and their neighbours, or all nodes if that is about as many."""
    if graph.degrees[targets].sum() > 4 * graph.size:
        return np.arange(graph.size)
    return np.sort(graph.neighbourhood(np.unique(targets), 1))
