"""Ridge's propagation of features over the normalised adjacency, for some target nodes."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from engine.data.graph import Graph, Ids
from engine.nn.field import with_columns
from engine.nn.sparse import SparseMatrix


class Propagation:
    """Computes Pᵏx for k up to `hops`, only on the nodes that the `targets` depend on.

    With P = S(A + I)S and S = (D + I)^-½, SPᵏx equals (S²(A + I))ᵏSx, so P is never built. The
    results keep that factor S, which scales each row.
    """

    def __init__(self, graph: Graph, targets: Ids, hops: int, device: torch.device) -> None:
        self.sources, sizes = targets, []
        """The nodes whose inputs are needed: the targets, and then the others by distance."""
        for _ in range(hops):
            sizes.append(len(self.sources))
            self.sources = graph.neighbourhood(self.sources, 1)
        rows = with_columns(graph.adjacency[self.sources[: sizes[-1]]], self.sources)
        # Each step needs fewer rows than the one before. They share the first one's arrays.
        self._steps = []
        for size in reversed(sizes):
            end = rows.indptr[size]
            parts = rows.data[:end], rows.indices[:end], rows.indptr[: size + 1]
            self._steps.append(SparseMatrix(sp.csr_array(parts, (size, rows.shape[1])), device))
        shares = (1 / (graph.degrees[self.sources, None] + 1)).astype(np.float32)
        self._shares, self._targets = torch.from_numpy(shares).to(device), len(targets)

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return Σ Pᵏx and Px, each [targets, columns], for x = `inputs` [sources, columns]."""
        hop = inputs * self._shares.sqrt()
        total, first = hop[: self._targets], None
        for step in self._steps:
            size = step.shape[0]
            hop = (step @ hop).add_(hop[:size]).mul_(self._shares[:size])
            total += hop[: self._targets]
            first = hop[: self._targets] if first is None else first
        assert first is not None
        return total, first
