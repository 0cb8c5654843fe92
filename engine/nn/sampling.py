"""Sample neighbours and gather features on the device, for the fields of mini-batches."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from engine.data.graph import Csr, Graph, Ids
from engine.nn.dense import CPU, free_bytes, on_device, read_only
from engine.nn.operators import Operator
from engine.nn.sparse import (
    CutMatrix,
    Matrix,
    TakenRows,
    densified,
    offsets_of,
    rows_of_entries,
    spans,
)

_PRIME = 2**31 - 1


class ResidentGraph:
    """A graph's arrays as tensors on `device`. On the CPU they share the graph's memory.

    A graph that would take over half of the device's free memory stays on the CPU.
    """

    def __init__(self, graph: Graph, device: torch.device) -> None:
        edges, x = graph.adjacency, graph.features
        arrays = [edges.indptr, edges.indices]
        arrays += [x.indptr, x.indices, x.data] if sp.issparse(x) else [x]
        fits = 2 * sum(array.nbytes for array in arrays) <= free_bytes(device)
        self.device = device if fits else CPU
        self.offsets, self.neighbours, first, *rest = (read_only(a, self.device) for a in arrays)
        self._features = CutMatrix(first, rest[0], rest[1], x.shape[1]) if rest else first
        self._scales: dict[Operator, list[Tensor]] = {}
        self.size, self._degrees = graph.size, graph.degrees

    def scales(self, operator: Operator) -> list[Tensor]:
        """Return the diagonals that multiply the rows and the columns of `operator`, [size]."""
        if operator not in self._scales:
            sides = operator.left, operator.right
            self._scales[operator] = [
                read_only(operator.scales(self._degrees, s), self.device) for s in sides
            ]
        return self._scales[operator]

    def features(self, nodes: Tensor) -> Matrix:
        """Return the features of `nodes`, [nodes, features]."""
        if isinstance(self._features, Tensor):
            return TakenRows(self._features, nodes)
        return densified(self._features.take(nodes))


@dataclass(frozen=True)
class Sampler:
    """Draws at most `fanout` neighbours of each node, or all if it is 0. Devices draw alike.

    Each graph is sent to `device` once, and stays there while the sampler and the graph last.
    """

    fanout: int
    rng: np.random.Generator
    device: torch.device = CPU
    _resident: WeakKeyDictionary[Graph, ResidentGraph] = field(default_factory=WeakKeyDictionary)

    def resident(self, graph: Graph) -> ResidentGraph:
        """Return `graph` as tensors."""
        if graph not in self._resident:
            self._resident[graph] = ResidentGraph(graph, self.device)
        return self._resident[graph]

    def rows(self, operator: Operator, graph: Graph, nodes: Ids) -> Csr:
        """Return the result of `cut` in SciPy's form."""
        resident = self.resident(graph)
        return self.cut(operator, resident, on_device(nodes, resident.device)).csr

    def cut(self, operator: Operator, graph: ResidentGraph, nodes: Tensor) -> CutMatrix:
        """Return an unbiased estimate of the rows of `nodes` in `operator`, [nodes, graph.size].

        Each kept edge is weighted by degree / edges kept. The sampling is systematic, at equal
        steps from a random start, so every neighbour has the same chance and none is drawn twice.
        Its time is independent of the degrees.
        """
        kind = graph.neighbours.dtype
        if not (operator.edges and len(graph.neighbours)):
            loops = nodes[: len(nodes) * operator.loops].to(kind)
            offsets = offsets_of(torch.full_like(nodes, operator.loops))
            return CutMatrix(
                offsets, loops, torch.ones_like(loops, dtype=torch.float32), graph.size
            )
        starts, degrees = spans(graph.offsets, nodes)
        kept = degrees.clamp(max=self.fanout or graph.size)
        offsets = offsets_of(kept + int(operator.loops))
        rows = rows_of_entries(offsets, int(offsets[-1]))
        # A universal hash (Carter and Wegman 1979) gives each node its start. Torch's generators
        # would give other numbers on each kind of device.
        slope, intercept = self.rng.integers(_PRIME, size=2).tolist()
        shifts = (slope * nodes + intercept) % _PRIME % degrees.clamp(min=1)

        # A row's k-th entry is its neighbour number (k × degree + shift) // kept.
        degrees, kept = degrees.long(), kept.clamp(min=1).long()
        firsts = starts * kept + shifts - offsets[:-1] * degrees
        places = torch.arange(len(rows), device=graph.device).mul_(degrees.index_select(0, rows))
        places += firsts.index_select(0, rows)
        places.div_(kept.index_select(0, rows), rounding_mode="trunc")
        columns = graph.neighbours.index_select(0, places.clamp_(max=len(graph.neighbours) - 1))

        left, right = graph.scales(operator)
        scales = left.index_select(0, nodes)
        values = (scales * (degrees / kept)).index_select(0, rows)
        if operator.loops:
            # Each row has one entry more than it has neighbours, and that one becomes its loop.
            lasts = offsets[1:].long() - 1
            columns.index_copy_(0, lasts, nodes.to(kind))
            values.index_copy_(0, lasts, scales)
        if operator.right:
            values *= right.index_select(0, columns)
        return CutMatrix(offsets, columns, values, graph.size)


def on_sources(rows: CutMatrix, targets: Tensor) -> tuple[CutMatrix, Tensor]:
    """Return `rows` with a column for each source, and the sources: `targets`, then the others.

    If a target is listed twice, only its last copy receives the entries.
    """
    is_new = torch.zeros(rows.shape[1], dtype=torch.bool, device=rows.device)
    is_new.index_fill_(0, rows.columns.long(), True).index_fill_(0, targets, False)
    sources = torch.cat([targets, is_new.nonzero()[:, 0]])
    numbers = torch.arange(len(sources), dtype=rows.columns.dtype, device=rows.device)
    # Of two plain writes to one place, a GPU may keep either.
    position = numbers.new_empty(rows.shape[1])
    position.scatter_reduce_(0, sources, numbers, "amax", include_self=False)
    columns = position.index_select(0, rows.columns)
    return CutMatrix(rows.offsets, columns, rows.values, len(sources)), sources
