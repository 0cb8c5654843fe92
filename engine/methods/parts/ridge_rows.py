"""The fixed map from a node and its surroundings to its row in ridge's fit. It learns nothing."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from engine.data.graph import Csr, Features, Graph, Ids
from engine.nn.sparse import SparseMatrix
from engine.scenario.extent import Extent

NARROW = 512
"""Features up to this many are expanded by random nonlinear ones."""
_APART_WEIGHT = 0.5
"""Of each block that is kept apart, beside 1 for the average of all hops."""
_FREQUENCIES = 1.0, 4.0
_EXPANSION_WEIGHT = 1.0
_LENGTH_WEIGHT = 0.5
_SPREAD_AT_ONCE, _COLUMNS_AT_ONCE = 2**24, 128
_HELD_AT_ONCE = 2**26
_YIELDED_AT_ONCE = 2**23


class Rows:
    """A row has unit length, and at most `width` entries, in these blocks:

    - the sum of hops 0 to `hops`, hashed if it would take over three quarters of the width;
    - the node's own features, hashed into what is left;
    - its first hop, if that fits whole;
    - for narrow features, up to `expansion` random cosines of all those (Rahimi and Recht 2007).
    """

    def __init__(
        self, features: int, hops: int, width: int, expansion: int, device: torch.device
    ) -> None:
        self.hops, self.device = hops, device
        self._is_narrow = features <= NARROW
        inputs = features + self._is_narrow
        # Stored weights rely on these draws, and NumPy freezes the stream of RandomState alone.
        rng = np.random.RandomState(0)
        spread = min(inputs, width * 3 // 4) if hops else 0
        own = min(inputs, width - spread)
        self._spread_hash, self._own_hash = _hash(inputs, spread, rng), _hash(inputs, own, rng)
        first_hop = inputs if hops > 1 and 3 * inputs <= width else 0
        self._blocks = [spread, own, first_hop]

        self._linear = sum(self._blocks)
        cosines = min(expansion, width - self._linear) if self._is_narrow else 0
        directions = rng.standard_normal((self._linear, cosines))
        self._directions = self._tensor(directions * np.geomspace(*_FREQUENCIES, cosines))
        self._phases = self._tensor(rng.uniform(0, 2 * math.pi, cosines))
        self.width = self._linear + cosines

    def working_bytes(self, extent: Extent) -> int:
        nodes = extent.whole.nodes
        rows = min(nodes * self._linear, _HELD_AT_ONCE) + 3 * _YIELDED_AT_ONCE
        spreading = 3 * nodes * _columns_at_once(nodes) if self.hops else 0
        return 3 * nodes * extent.row_bytes + 4 * (rows + spreading)

    def batches(self, graph: Graph, nodes: Ids) -> Iterator[Tensor]:
        """The rows of `nodes`, in order and in parts of bounded size."""
        inputs = self._inputs(graph.features)
        held = _HELD_AT_ONCE // self._linear
        for start in range(0, len(nodes), held):
            linear = self._linear_rows(graph, inputs, nodes[start : start + held])
            yield from map(self._expanded, linear.split(_YIELDED_AT_ONCE // self.width))

    def _inputs(self, features: Features) -> Features:
        """Rows of unit length. asinh keeps a column of large numbers from drowning the others."""
        if sp.issparse(features):
            inputs = features.arcsinh()
            lengths = sp.linalg.norm(inputs, axis=1)
            inputs.data /= np.repeat(np.maximum(lengths, 1e-12), np.diff(inputs.indptr))
        else:
            inputs = np.arcsinh(features)
            lengths = np.sqrt(np.einsum("ij,ij->i", inputs, inputs))
            inputs /= np.maximum(lengths, 1e-12)[:, None]
        if not self._is_narrow:
            return inputs
        # Among few features the length says much: of a single one it says all but the sign.
        column = _LENGTH_WEIGHT * np.log1p(lengths)[:, None]
        if sp.issparse(inputs):
            return sp.hstack([inputs, sp.csr_array(column)], "csr")
        return np.hstack([inputs, column])

    def _linear_rows(self, graph: Graph, inputs: Features, nodes: Ids) -> Tensor:
        rows = torch.zeros(len(nodes), self._linear, device=self.device)
        spread, own, first_hop = rows.split(self._blocks, 1)
        if self.hops:
            self._propagate(graph, _hashed(inputs, self._spread_hash), nodes, spread, first_hop)
        own_inputs, step = _hashed(inputs[nodes], self._own_hash), _YIELDED_AT_ONCE // self.width
        for start in range(0, len(nodes), step):
            own[start : start + step] = self._tensor(own_inputs[start : start + step])
        for block, weight in ((spread, 1), (own, _APART_WEIGHT), (first_hop, _APART_WEIGHT)):
            block *= weight / block.norm(dim=1, keepdim=True).clamp(min=1e-12)
        return normalize(rows, out=rows)

    def _propagate(
        self, graph: Graph, inputs: Features, nodes: Ids, total: Tensor, first_hop: Tensor
    ) -> None:
        """Fill in Σ Pᵏx and Px, each up to a factor a row, a few columns at a time.

        With P = S(A + I)S and S = (D + I)^-½, SPᵏx is (S²(A + I))ᵏSx, so P is never built.
        """
        adjacency = SparseMatrix(graph.adjacency, self.device)
        shares = self._tensor(1 / (graph.degrees[:, None] + 1))
        targets = torch.tensor(nodes, device=self.device)
        by_column = inputs.tocsc() if sp.issparse(inputs) else inputs
        step = _columns_at_once(graph.size)
        for start in range(0, inputs.shape[1], step):
            columns = slice(start, start + step)
            hop = self._tensor(by_column[:, columns]) * shares.sqrt()
            summed = hop.index_select(0, targets)
            for distance in range(self.hops):
                hop = (adjacency @ hop).add_(hop).mul_(shares)
                reached = hop.index_select(0, targets)
                summed += reached
                if distance == 0 and first_hop.shape[1]:
                    first_hop[:, columns] = reached
            total[:, columns] = summed

    def _expanded(self, linear: Tensor) -> Tensor:
        if not len(self._phases):
            return linear
        cosines = normalize(torch.addmm(self._phases, linear, self._directions).cos_())
        return normalize(torch.cat([linear, _EXPANSION_WEIGHT * cosines], 1))

    def _tensor(self, array: Any) -> Tensor:
        dense = array.toarray(order="C") if sp.issparse(array) else array
        return torch.from_numpy(np.ascontiguousarray(dense, np.float32)).to(self.device)


def _columns_at_once(nodes: int) -> int:
    return min(_COLUMNS_AT_ONCE, max(8, _SPREAD_AT_ONCE // nodes))


def _hash(inputs: int, width: int, rng: np.random.RandomState) -> Csr | None:
    """Signed feature hashing with equally full buckets, or None where the inputs fit."""
    if width in (0, inputs):
        return None
    signs = (2 * rng.randint(2, size=inputs) - 1).astype(np.float32)
    parts = signs, rng.permutation(inputs) % width, np.arange(inputs + 1)
    return sp.csr_array(parts, (inputs, width))


def _hashed(inputs: Features, buckets: Csr | None) -> Features:
    return inputs if buckets is None else inputs @ buckets
