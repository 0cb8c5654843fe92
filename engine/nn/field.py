"""Receptive fields: the nodes and edges on which the outputs of some target nodes depend."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from engine.data.graph import Csr, Graph, Ids, extend
from engine.nn.dense import on_device
from engine.nn.edges import Edges
from engine.nn.operators import Operator
from engine.nn.sampling import Sampler, on_sources
from engine.nn.sparse import Matrix, SparseMatrix, TakenRows, as_matrix, first_rows, project

T = TypeVar("T")


class Hop:
    """One layer's aggregation, with an `operator` of shape [targets, sources].

    The first `targets` sources are the targets themselves. The aggregate of a dense `fixed_input`
    is computed once and cached.
    """

    def __init__(self, operator: SparseMatrix, fixed_input: Matrix | None = None) -> None:
        self.operator = operator
        self.targets, self.sources = operator.shape
        self._fixed_input = fixed_input
        self._fixed_aggregate: Tensor | None = None

    def own(self, x: Matrix) -> Any:
        """Return the targets' rows of `x`, which is [sources, width]."""
        return first_rows(x, self.targets)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`. In chunked inference, a layer's chunks share the result by `key`."""
        return compute()

    def aggregate(self, x: Matrix, weight: Tensor) -> Tensor:
        """Return operator·x·weight, [targets, outputs], multiplying in the cheaper order.

        `x` is [sources, inputs] and `weight` is [inputs, outputs].
        """
        if isinstance(x, Tensor | TakenRows) and x is self._fixed_input:
            if self._fixed_aggregate is None:
                self._fixed_aggregate = self._aggregated(x)
            return project(self._fixed_aggregate, weight)
        if isinstance(x, SparseMatrix) or weight.shape[1] < weight.shape[0]:
            return self.operator @ self.once(weight, lambda: project(x, weight))
        return project(self.operator @ x, weight)

    def _aggregated(self, x: Tensor | TakenRows) -> Tensor:
        return self.operator @ x if isinstance(x, Tensor) else x.summed_by(self.operator)

    @cached_property
    def edges(self) -> Tensor:
        """The operator's entries, [2, edges]: the targets in row 0 and the sources in row 1."""
        return torch.stack([self.operator.rows(), self.operator.columns]).long()

    @cached_property
    def entries(self) -> Edges:
        """The same entries, for computing with a value on each."""
        return Edges(self.operator)


class _WholeHop(Hop):
    """A first hop from all nodes. Its aggregate is looked up, and its operator cut only if read."""

    def __init__(
        self,
        graph: Graph,
        nodes: Ids,
        operator: Operator,
        device: torch.device,
        aggregates: Callable[[Ids], Tensor],
    ) -> None:
        self.ids = extend(nodes, np.arange(graph.size), graph.size)
        self.targets, self.sources = len(nodes), len(self.ids)
        self.features = as_matrix(graph.features[self.ids], device)
        self._fixed_input, self._fixed_aggregate = self.features, None
        self._rows, self._look_up = partial(operator.rows, graph, nodes), partial(aggregates, nodes)

    @cached_property
    def operator(self) -> SparseMatrix:  # type: ignore[override]
        return SparseMatrix(with_columns(self._rows(), self.ids), self.features.device)

    def _aggregated(self, x: Tensor | TakenRows) -> Tensor:
        is_constant = isinstance(x, Tensor) and not x.requires_grad
        return self._look_up() if is_constant else super()._aggregated(x)


class Chain(Hop):
    """Several hops with no weights or activation between them, as in SGC.

    Its `operator` and `edges` are those of the first hop.
    """

    def __init__(self, hops: list[Hop]) -> None:
        super().__init__(hops[0].operator)
        self.hops, self.targets = hops, hops[-1].targets

    def aggregate(self, x: Matrix, weight: Tensor) -> Tensor:
        output = self.hops[0].aggregate(x, weight)
        for hop in self.hops[1:]:
            output = hop.operator @ output
        return output


@dataclass(frozen=True)
class Field:
    """The input of a backbone: all that it needs to compute the outputs of some nodes."""

    features: Matrix
    """The sources' features, [sources, features]."""
    hops: list[Hop]
    """One aggregation for each layer, ordered from the input to the output."""
    targets: int
    """The number of nodes whose outputs are wanted."""
    sources: Ids | Tensor
    """The node id of each row of `features`, [sources]. The targets come first."""


def receptive_field(
    graph: Graph,
    nodes: Ids,
    layers: int,
    operator: Operator,
    device: torch.device,
    sampler: Sampler | None = None,
    aggregates: Callable[[Ids], Tensor] | None = None,
) -> Field:
    """Return the field of `nodes` for a network with `layers` layers of `operator`.

    The hops are rows of the whole graph's operator, so the outputs equal those of a pass over the
    whole graph. A `sampler` cuts the field on the device, and samples the neighbours.
    `aggregates` gives nodes' aggregated features, for a first hop that covers most of the graph.
    """
    if sampler:
        return _sampled_field(graph, nodes, layers, operator, device, sampler)
    blocks: list[SparseMatrix] = []
    sources = nodes
    for left in reversed(range(layers)):
        if aggregates and not left and 2 * len(sources) > graph.size:
            first = _WholeHop(graph, sources, operator, device, aggregates)
            return Field(first.features, [first, *map(Hop, blocks)], len(nodes), first.ids)
        rows = operator.rows(graph, sources)
        sources = extend(sources, rows.indices, graph.size)
        blocks.insert(0, SparseMatrix(with_columns(rows, sources), device))
    features = as_matrix(graph.features[sources], device)
    return Field(features, [Hop(block, features) for block in blocks], len(nodes), sources)


def _sampled_field(
    graph: Graph,
    nodes: Ids,
    layers: int,
    operator: Operator,
    device: torch.device,
    sampler: Sampler,
) -> Field:
    resident = sampler.resident(graph)
    blocks, sources = [], on_device(nodes, resident.device)
    for _ in range(layers):
        block, sources = on_sources(sampler.cut(operator, resident, sources), sources)
        blocks.append(block.to(device))
    features = resident.features(sources).to(device)
    return Field(
        features, [Hop(block, features) for block in reversed(blocks)], len(nodes), sources
    )


def with_columns(rows: Csr, columns: Ids) -> Csr:
    """Return `rows[:, columns]`, given that `columns` covers every stored entry of `rows`.

    If a column is listed twice, only its last copy receives the entries.
    """
    position = np.empty(rows.shape[1], rows.indices.dtype)
    position[columns] = np.arange(len(columns))
    parts = rows.data, position[rows.indices], rows.indptr
    return sp.csr_array(parts, (rows.shape[0], len(columns)))
