"""A fixed map from a node and its neighbourhood to a row of numbers. Nothing in it is learnt."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize, pad

from engine.data.graph import Csr, Features, Graph, Ids
from engine.nn.dense import product
from engine.nn.field import with_columns
from engine.nn.sparse import Matrix, SparseMatrix, as_matrix, project
from engine.scenario.extent import Extent

NARROW = 512
"""Nodes with at most this many features also get random Fourier features."""
_EXTRA_WEIGHT = 0.5
"""The weight of the own-features and first-hop blocks. The sum over all hops has weight 1."""
_FREQUENCIES = 1.0, 4.0
_EXPANSION_WEIGHT = 1.0
_LENGTH_WEIGHT = 0.5
_PROPAGATED_VALUES, _MAX_CHUNK_COLUMNS = 2**24, 128
_HELD_VALUES = 2**26
_CHUNK_VALUES = 2**23
_LEAST_SAVING = 4
"""A sketch is used only where the hop sum has more than this many times its entries."""
_GLIMPSE = 16
_FEW_NODES, _SMALL_GRAPH = 1 / 16, 2**15
"""For a larger share of a graph's nodes, or in a small graph, all of them are sketched, once."""


class Propagation:
    """Computes Pᵏx for k up to `hops`, only on the nodes that the `targets` depend on.

    With P = S(A + I)S and S = (D + I)^-½, SPᵏx equals (S²(A + I))ᵏSx, so P is never built. The
    results keep that factor S, which scales each row.
    """

    def __init__(self, graph: Graph, targets: Ids, hops: int, device: torch.device) -> None:
        self.sources, sizes = targets, [len(targets)]
        """The nodes whose inputs are needed: the targets, and then the others by distance."""
        is_whole = np.array_equal(targets, np.arange(graph.size))
        for _ in range(hops):
            self.sources = targets if is_whole else graph.neighbourhood(self.sources, 1)
            sizes.append(len(self.sources))
        rows = graph.adjacency
        if not is_whole:
            rows = with_columns(rows[self.sources[: sizes[-2]]], self.sources)
        # Each step needs fewer rows than the one before. They share the first one's arrays.
        self._steps = []
        for reached, size in pairwise(reversed(sizes)):
            end = rows.indptr[size]
            parts = rows.data[:end], rows.indices[:end], rows.indptr[: size + 1]
            self._steps.append(SparseMatrix(sp.csr_array(parts, (size, reached)), device))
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

    def weights(self, part: slice) -> tuple[Tensor, Tensor]:
        """Return the weight of each source in both results, [sources, a `part` of the targets]."""
        places = torch.arange(self._targets, device=self._shares.device)
        hops = [(places[:, None] == places[part]).float()]
        for step in reversed(self._steps):
            shared = hops[-1] * self._shares[: len(hops[-1])]
            hops.append(step.transposed @ shared)
            hops[-1][: len(shared)] += shared
        roots, total = self._shares.sqrt(), hops[-1]
        first = hops[1] * roots[: len(hops[1])]
        for hop in hops[:-1]:
            total[: len(hop)] += hop
        return total.mul_(roots), first


class _Sketched(NamedTuple):
    """What the outputs of some nodes need, whatever the weights."""

    propagate: Propagation
    sources: Matrix
    """The inputs of the hop sum, for each of the propagation's sources."""
    own: Matrix
    """The own block of each node."""
    scales: Tensor
    """The factors of both blocks in a row, [nodes, 2]."""
    glimpse: Tensor
    """The row's hop sum in a few of the random directions, [nodes, few]."""


class Rows:
    """Computes each node's row of the design matrix. It has no learnt parameters.

    A row has unit length and at most `width` entries, in these blocks:

    - the sum of hops 0 to `hops`, hashed if it would take over three quarters of the width;
    - the node's own features, hashed if they do not fit in the remaining width;
    - the first hop, if `hops` is above 1 and all three blocks fit without hashing;
    - with at most `NARROW` features, up to `expansion` random Fourier features of the blocks above
      (Rahimi and Recht 2007).

    The attribute `width` is the actual number of entries, and `linear` the number before the
    Fourier features. With a `sketch` above 0, `times` does not build wide rows, and estimates the
    length of their hop sum from that many random directions. The attribute `sketch` is 0 where that
    would save little.
    """

    def __init__(
        self,
        features: int,
        hops: int,
        width: int,
        expansion: int,
        device: torch.device,
        sketch: int = 0,
    ) -> None:
        self.hops, self.device = hops, device
        self._is_narrow = features <= NARROW
        inputs = features + 1 if self._is_narrow else features  # `_inputs` adds the length.
        # Stored weights rely on these draws, and only RandomState is stable across versions.
        rng = np.random.RandomState(0)
        spread = min(inputs, width * 3 // 4) if hops else 0
        own = min(inputs, width - spread)
        self._spread_hash, self._own_hash = _hash(inputs, spread, rng), _hash(inputs, own, rng)
        first_hop = inputs if hops > 1 and 3 * inputs <= width else 0
        self._blocks = [spread, own, first_hop]

        self.linear = sum(self._blocks)
        cosines = min(expansion, width - self.linear) if self._is_narrow else 0
        directions = rng.standard_normal((self.linear, cosines))
        self._directions = self._tensor(directions * np.geomspace(*_FREQUENCIES, cosines))
        self._phases = self._tensor(rng.uniform(0, 2 * math.pi, cosines))
        self.width = self.linear + cosines

        is_wide = spread + own == self.width and spread > _LEAST_SAVING * sketch
        self.sketch = sketch if is_wide else 0
        self.moving = spread if spread + own == self.width else self.width
        """How many of a row's first entries depend on the edges."""
        signs = 2 * rng.randint(2, size=(spread, self.sketch)) - 1
        self._signs = self._tensor(signs / math.sqrt(self.sketch or 1))
        self._sketched: WeakKeyDictionary[Graph, _Sketched] = WeakKeyDictionary()

    def working_bytes(self, extent: Extent) -> int:
        """Estimate the peak memory of `batches`, in bytes."""
        nodes = extent.whole.nodes
        rows = min(nodes * self.linear, _HELD_VALUES) + 3 * _CHUNK_VALUES
        spreading = 4 * nodes * _chunk_columns(nodes) + 3 * extent.whole.entries if self.hops else 0
        copies = 8 if self.sketch else 3  # Each live graph keeps two for its sketch.
        return copies * nodes * extent.row_bytes + 4 * (rows + spreading)

    def batches(self, graph: Graph, nodes: Ids) -> Iterator[Tensor]:
        """Yield the rows of `nodes` in order, in chunks [chunk, width] of bounded size."""
        inputs = self._inputs(graph.features)
        held = _HELD_VALUES // self.linear
        for start in range(0, len(nodes), held):
            linear = self._linear_rows(graph, inputs, nodes[start : start + held], self._propagate)
            yield from map(self._expanded, linear.split(_CHUNK_VALUES // self.width))

    def of_few(self, graph: Graph, nodes: Ids) -> Tensor:
        """Return the rows of `nodes` in a way that is fast if they are fewer than the features."""
        inputs = self._inputs(graph.features)
        return self._expanded(self._linear_rows(graph, inputs, nodes, self._propagate_from_targets))

    def times(self, graph: Graph, nodes: Ids, weights: Tensor) -> Tensor:
        """Return the rows of `nodes` times `weights` [width, classes], as [nodes, classes]."""
        if not len(nodes):
            return weights[:0]
        if not self.sketch:
            return torch.cat([product(rows, weights) for rows in self.batches(graph, nodes)])
        # The two round differently, so the choice must not depend on what is kept.
        if graph.size > _SMALL_GRAPH and len(nodes) < _FEW_NODES * graph.size:
            sketched, places = self._sketch(graph, nodes), np.arange(len(nodes))
        else:
            sketched, places = self._sketch_all(graph), nodes
        # Propagation is linear, so the weights can be applied first, and no row is built.
        rows, parts = torch.tensor(places, device=self.device), []
        for part in _column_chunks(weights.shape[1], graph.size):
            of_spread, of_own, _ = weights[:, part].split(self._blocks)
            spread, _ = sketched.propagate(project(sketched.sources, of_spread))
            own = project(sketched.own, of_own).mul_(sketched.scales[:, 1:])
            parts.append(own.addcmul_(spread, sketched.scales[:, :1])[rows])
        return torch.cat(parts, 1) if parts else weights.new_zeros(len(nodes), 0)

    def squared_moves(self, before: Graph, after: Graph) -> NDArray[np.float64]:
        """Estimate each sketched row's squared move from `before` to `after`, up to a factor."""
        old, new = (self._sketch_all(graph).glimpse[: before.size] for graph in (before, after))
        return (new - old).square().sum(1).cpu().double().numpy()

    def _inputs(self, features: Features) -> Features:
        """Apply asinh, so that no large column dominates, and scale the rows to unit length."""
        if sp.issparse(features):
            inputs = features.arcsinh()
            lengths = np.sqrt(inputs.power(2).sum(1))  # SciPy's norm takes long to import.
            inputs.data /= np.repeat(np.maximum(lengths, 1e-12), np.diff(inputs.indptr))
        else:
            inputs = np.arcsinh(features)
            lengths = np.sqrt(np.einsum("ij,ij->i", inputs, inputs))
            inputs /= np.maximum(lengths, 1e-12)[:, None]
        if not self._is_narrow:
            return inputs
        # Normalising discards the length, which matters with few features, so it gets a column.
        column = _LENGTH_WEIGHT * np.log1p(lengths)[:, None]
        if sp.issparse(inputs):
            return sp.hstack([inputs, sp.csr_array(column)], "csr")
        return np.hstack([inputs, column])

    def _linear_rows(
        self, graph: Graph, inputs: Features, nodes: Ids, propagate: Callable[..., None]
    ) -> Tensor:
        rows = torch.zeros(len(nodes), self.linear, device=self.device)
        spread, own, first_hop = rows.split(self._blocks, 1)
        if self.hops:
            propagate(graph, _hashed(inputs, self._spread_hash), nodes, spread, first_hop)
        own_inputs, step = _hashed(inputs[nodes], self._own_hash), _CHUNK_VALUES // self.width
        for start in range(0, len(nodes), step):
            own[start : start + step] = self._tensor(own_inputs[start : start + step])
        for block, weight in ((spread, 1), (own, _EXTRA_WEIGHT), (first_hop, _EXTRA_WEIGHT)):
            block *= weight / block.norm(dim=1, keepdim=True).clamp(min=1e-12)
        return normalize(rows, out=rows)

    def _propagate(
        self, graph: Graph, inputs: Features, nodes: Ids, total: Tensor, first_hop: Tensor
    ) -> None:
        """Write Σ Pᵏx into `total` and Px into `first_hop`, a chunk of the columns at a time."""
        propagate = Propagation(graph, nodes, self.hops, self.device)
        sources, by_column = propagate.sources, sp.issparse(inputs)
        inputs = inputs[sources].tocsc() if by_column else inputs
        for columns in _column_chunks(inputs.shape[1], graph.size):
            chunk = inputs[:, columns] if by_column else inputs[sources, columns]
            total[:, columns], first = propagate(self._tensor(chunk))
            if first_hop.shape[1]:
                first_hop[:, columns] = first

    def _propagate_from_targets(
        self, graph: Graph, inputs: Features, nodes: Ids, total: Tensor, first_hop: Tensor
    ) -> None:
        """Write the same as `_propagate`, with a column for each of `nodes`, not each feature."""
        propagate = Propagation(graph, nodes, self.hops, self.device)
        inputs = inputs[propagate.sources]
        by_feature = as_matrix(inputs.T.tocsr() if sp.issparse(inputs) else inputs.T, self.device)
        for part in _column_chunks(len(nodes), graph.size):
            of_total, of_first = propagate.weights(part)
            total[part] = project(by_feature, of_total).T
            if first_hop.shape[1]:
                of_first = pad(of_first, (0, 0, 0, len(of_total) - len(of_first)))
                first_hop[part] = project(by_feature, of_first).T

    def _sketch_all(self, graph: Graph) -> _Sketched:
        """Sketch all nodes, and keep that while the graph lasts, as a task scores them often."""
        if graph not in self._sketched:
            self._sketched[graph] = self._sketch(graph, np.arange(graph.size))
        return self._sketched[graph]

    def _sketch(self, graph: Graph, nodes: Ids) -> _Sketched:
        """Estimate the hop sums' lengths from fixed random signs (Achlioptas 2003)."""
        inputs = self._inputs(graph.features)
        propagate = Propagation(graph, nodes, self.hops, self.device)
        sources = as_matrix(_hashed(inputs[propagate.sources], self._spread_hash), self.device)
        squares, first = torch.zeros(len(nodes), device=self.device), []
        for part in _column_chunks(self.sketch, graph.size):
            spread, _ = propagate(project(sources, self._signs[:, part]))
            squares += spread.norm(dim=1).square()
            first.append(spread[:, : max(_GLIMPSE - part.start, 0)].clone())
        own = _hashed(inputs[nodes], self._own_hash)
        lengths = torch.stack([squares, self._tensor((own * own).sum(1))], 1).sqrt()
        shares = normalize(lengths.new_tensor([1, _EXTRA_WEIGHT]) * (lengths > 0))
        scales = shares / lengths.clamp(min=1e-12)
        glimpse = torch.cat(first, 1) * scales[:, :1]
        return _Sketched(propagate, sources, as_matrix(own, self.device), scales, glimpse)

    def _expanded(self, linear: Tensor) -> Tensor:
        if not len(self._phases):
            return linear
        cosines = normalize(product(linear, self._directions).add_(self._phases).cos_())
        return normalize(torch.cat([linear, _EXPANSION_WEIGHT * cosines], 1))

    def _tensor(self, array: Any) -> Tensor:
        dense = array.toarray(order="C") if sp.issparse(array) else array
        return torch.from_numpy(np.ascontiguousarray(dense, np.float32)).to(self.device)


def _chunk_columns(nodes: int) -> int:
    return min(_MAX_CHUNK_COLUMNS, max(8, _PROPAGATED_VALUES // nodes))


def _column_chunks(columns: int, nodes: int) -> list[slice]:
    step = _chunk_columns(nodes)
    return [slice(start, start + step) for start in range(0, columns, step)]


def _hash(inputs: int, width: int, rng: np.random.RandomState) -> Csr | None:
    """Return a signed hashing matrix [inputs, width] with even buckets, or None if not needed."""
    if width in (0, inputs):
        return None
    signs = (2 * rng.randint(2, size=inputs) - 1).astype(np.float32)
    parts = signs, rng.permutation(inputs) % width, np.arange(inputs + 1)
    return sp.csr_array(parts, (inputs, width))


def _hashed(inputs: Features, buckets: Csr | None) -> Features:
    if buckets is None:
        return inputs
    if not sp.issparse(inputs):
        return inputs @ buckets
    # Entries that share a bucket stay apart, which a sparse matrix reads as their sum.
    columns = buckets.indices.astype(inputs.indptr.dtype)[inputs.indices]
    parts = inputs.data * buckets.data[inputs.indices], columns, inputs.indptr.copy()
    return sp.csr_array(parts, (inputs.shape[0], buckets.shape[1]))
