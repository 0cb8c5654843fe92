"""The backbones, which most methods train: their layers, chunked inference and peak memory."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from engine.data.graph import Graph, Ids, chunks
from engine.errors import UsageError
from engine.nn.dense import read_only
from engine.nn.field import Chain, Field, Hop, receptive_field, with_columns
from engine.nn.layers import LAYERS, Layer, Linear
from engine.nn.network import Network
from engine.nn.operators import Operator
from engine.nn.sampling import Sampler
from engine.nn.sparse import Matrix, SparseMatrix, as_matrix, first_rows, project
from engine.options import BACKBONES, BackboneOptions, NetworkOptions
from engine.scenario.extent import Extent, Size

Stage = Callable[[Matrix, Hop], Tensor]
"""One hop of a network: it maps [sources, inputs] to [targets, outputs]."""
T = TypeVar("T")

_CHUNK_VALUES, _CACHED_VALUES = 2**23, 2**20
_KEPT_VALUES = 2**25
"""A larger hidden layer is kept only until the next pass, and a larger aggregate not at all."""
_VALUES_PER_ENTRY = 4
# In the estimates of peak memory, the constant factors count the copies of an array at the peak.
_FLOAT_BYTES = 4
_ENTRY_BYTES = 8
WEIGHT_BYTES = 6 * _FLOAT_BYTES
"""Bytes per weight: its value, its gradient, Adam's two moments and two checkpoint copies."""


class Backbone(Network):
    """The interface of the networks that the `backbone` option can name."""

    options: NetworkOptions

    @abstractmethod
    def inputs(self, graph: Graph, nodes: Ids, sampler: Sampler | None = None) -> Field:
        """Return the receptive field of `nodes`. A `sampler` samples their neighbours."""

    @abstractmethod
    def embed(self, field: Field) -> Tensor:
        """Return the last hidden layer of the field's targets, [targets, width]."""

    def activate(self, h: Tensor, *, last: bool) -> Tensor:
        """Apply the activation to `h` in place, then dropout, and return the result.

        The activation is ReLU, or a sigmoid in the `last` hidden layer if `readout=sigmoid`.
        """
        h = h.sigmoid_() if last and self.options.readout == "sigmoid" else h.relu_()
        return nn.functional.dropout(h, self.options.dropout, self.training)


class Stack(Backbone):
    """A built-in backbone: `layers` graph layers of one kind, and an optional linear readout.

    SGC (Wu et al. 2019) is built as a single GCN layer that aggregates over all hops at once.
    """

    _kept: WeakKeyDictionary[Graph, tuple[int, list[Tensor], Tensor]] | None = None
    """For a graph: a number of stages, the hidden layers' weights, and every node's output."""
    _aggregated: WeakKeyDictionary[Graph, Tensor] | None = None
    """For the latest graph: the first hop's aggregate of its dense features."""

    def __init__(self, features: int, options: NetworkOptions) -> None:
        super().__init__()
        self.options, self.kind = options, LAYERS[options.backbone]
        self.is_sgc = options.backbone == "sgc"
        has_readout, depth = options.readout != "graph", 1 if self.is_sgc else options.layers
        hidden_layers = depth if has_readout else depth - 1
        widths = [features, *[options.hidden] * hidden_layers]
        self.hidden = nn.ModuleList(self.kind(*io, options) for io in itertools.pairwise(widths))
        self.output = Linear(widths[-1], 0) if has_readout else self.kind(widths[-1], 0, options)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kept": None, "_aggregated": None}

    def train(self, mode: bool = True) -> Self:
        self._kept = None if mode else self._kept
        return super().train(mode)

    @property
    def output_layer(self) -> nn.Module:
        return self.output.head if isinstance(self.output, Layer) else self.output

    def inputs(self, graph: Graph, nodes: Ids, sampler: Sampler | None = None) -> Field:
        layers, operator = self.options.layers, self.kind.operator
        shared = partial(self._aggregate, graph) if self._shares_aggregate(graph) else None
        field = receptive_field(graph, nodes, layers, operator, self.device, sampler, shared)
        return replace(field, hops=[Chain(field.hops)]) if self.is_sgc else field

    def _shares_aggregate(self, graph: Graph) -> bool:
        """Return whether one pass over the features is cheaper than three over the first layer."""
        width, options = graph.feature_count, self.options
        is_dense = self.kind.operator.edges and not sp.issparse(graph.features)
        is_narrow = width < 3 * options.hidden and graph.size * width <= _KEPT_VALUES
        return is_dense and is_narrow and options.layers > 1

    def _aggregate(self, graph: Graph, nodes: Ids | slice) -> Tensor:
        """Return the aggregated features of `nodes`. Training and scoring share those of all."""
        kept = (self._aggregated or WeakKeyDictionary()).get(graph)
        if kept is None or kept.device != self.device:
            self._aggregated = kept = None
            kept = infer(
                graph,
                np.arange(graph.size),
                [lambda x, hop: hop.operator @ cast("Tensor", x)],
                self.kind.operator,
                self.device,
                width=graph.feature_count,
                start=read_only(graph.features, self.device),
            )
            self._aggregated = WeakKeyDictionary({graph: kept})
        return kept[nodes]

    def _last_hidden(self, field: Field) -> Matrix:
        x = field.features
        for depth, (layer, hop) in enumerate(zip(self.hidden, field.hops, strict=False), 1):
            x = self.activate(layer(x, hop), last=depth == len(self.hidden))
        return x

    @property
    def first_layer(self) -> Layer:
        """The layer that reads the features."""
        first = self.hidden[0] if self.hidden else self.output
        assert isinstance(first, Layer)
        return first

    def embed(self, field: Field) -> Tensor:
        """Return the last hidden layer of the field's targets, [targets, width].

        A network without a hidden layer returns the features, except SGC, which returns its logits.
        """
        if self.is_sgc and not self.hidden:
            return self(field)
        x = first_rows(self._last_hidden(field), field.targets)
        return x.to_dense() if isinstance(x, SparseMatrix) else x

    def represent(self, field: Field) -> Tensor:
        """Return the last hidden layer, or the logits if there is no hidden layer."""
        return self.embed(field) if self.hidden else self(field)

    def last_hidden_layer(self, graph: Graph, nodes: Ids) -> Tensor:
        self.require_hidden_layer()
        return super().last_hidden_layer(graph, nodes)

    def require_hidden_layer(self) -> None:
        """Raise a `UsageError` if the network maps the features straight to the logits."""
        if not self.hidden:
            raise UsageError(
                "The network has no hidden layer, and so no embeddings. One that is trained with "
                "--set readout=relu has."
            )

    def attention(self, field: Field) -> Tensor:
        """Return the first layer's score for each edge, [edges], or [edges, heads] for GAT."""
        return self.first_layer.attention(field.features, field.hops[0])

    def forward(self, field: Field) -> Tensor:
        """Return the logits of the field's targets, [targets, classes]."""
        last_hop = None if isinstance(self.output, Linear) else field.hops[-1]
        return self.output(self._last_hidden(field), last_hop)

    def infer(self, graph: Graph, nodes: Ids, *, represent: bool = False) -> Tensor:
        """Compute the exact output one layer at a time, in chunks of bounded size."""
        stages: list[Stage] = []
        for depth, layer in enumerate(self.hidden, 1):
            activate = partial(self.activate, last=depth == len(self.hidden))
            stages = _compose([*stages, *self._stages(layer)], activate)
        if not (represent and self.hidden):
            is_linear = isinstance(self.output, Linear)
            stages = (
                _compose(stages, self.output) if is_linear else stages + self._stages(self.output)
            )
        is_wide = self.kind.operator.edges and 2 * graph.degrees[nodes].sum() > graph.size
        if self.training or not (is_wide and self.hidden and stages[:-1]):
            self._make_room()
            return self._infer(graph, nodes, stages)
        return self._infer(graph, nodes, stages[-1:], self._of_all_nodes(graph, stages[:-1]))

    def _of_all_nodes(self, graph: Graph, stages: list[Stage]) -> Tensor:
        """Return the output of the first `stages` for every node, [graph.size, width].

        It is kept while the graph and the weights last. The scores after a task and before the
        next, the look ahead and re-weighting all start from it.
        """
        self._kept, weights = self._kept or WeakKeyDictionary(), [*self.hidden.parameters()]
        count, then, output = self._kept.pop(graph, (0, [], weights[0]))
        is_known = count == len(stages) and output.device == self.device
        if not (is_known and all(map(torch.equal, then, weights))):
            del output
            self._make_room()
            output = self._from_features(graph, stages)
            then = [weight.detach().clone() for weight in weights]
        self._kept[graph] = len(stages), then, output
        return output

    def _make_room(self) -> None:
        """Let go of the hidden layers that are too large to hold during another pass."""
        if self._kept and any(output.numel() > _KEPT_VALUES for *_, output in self._kept.values()):
            self._kept.clear()

    def _from_features(self, graph: Graph, stages: list[Stage]) -> Tensor:
        """Return the output of `stages` for every node."""
        everyone = np.arange(graph.size)
        if self.options.backbone == "gat" or not self._shares_aggregate(graph):
            return self._infer(graph, everyone, stages)
        output, features = None, read_only(graph.features, self.device)
        width = max(self.options.hidden, graph.feature_count)
        with torch.no_grad():
            for part in chunks(np.full(graph.size, width), _CACHED_VALUES):
                result = stages[0](features[part], _Aggregated(self._aggregate(graph, part)))
                if output is None:
                    output = result.new_empty(graph.size, result.shape[1])
                output[part] = result
        assert output is not None
        for stage in stages[1:]:
            output = self._infer(graph, everyone, [stage], output)
        return output

    def _infer(
        self, graph: Graph, nodes: Ids, stages: list[Stage], start: Tensor | None = None
    ) -> Tensor:
        o = self.options
        is_narrow = start is not None or sp.issparse(graph.features)
        sizes = {
            "width": o.hidden if is_narrow else max(o.hidden, graph.feature_count),
            "edge_width": 4 * o.attention_heads if o.backbone == "gat" else 0,
        }
        return infer(graph, nodes, stages, self.kind.operator, self.device, start=start, **sizes)

    def _stages(self, layer: Any) -> list[Stage]:
        """Split `layer` into one stage for each hop. Only SGC has more than one."""
        if not self.is_sgc:
            return [layer]

        def first(x: Matrix, hop: Hop) -> Tensor:
            return hop.aggregate(x, layer.neighbours.weight)

        def later(x: Any, hop: Hop) -> Tensor:
            return hop.operator @ x

        return _compose([first, *[later] * (self.options.layers - 1)], layer.neighbours.add_bias)


def _compose(stages: list[Stage], finish: Callable[[Tensor], Tensor]) -> list[Stage]:
    """Return `stages` with `finish` applied to the output of the last one."""
    return [*stages[:-1], lambda x, hop: finish(stages[-1](x, hop))]


class _Aggregated(Hop):
    """The hop for inputs that are only the targets' rows, and whose aggregate is known."""

    def __init__(self, aggregate: Tensor) -> None:
        self.targets, self._known = len(aggregate), aggregate

    def aggregate(self, x: Matrix, weight: Tensor) -> Tensor:
        return project(self._known, weight)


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
    start: Tensor | None = None,
) -> Tensor:
    """Apply `stages` in order and return the last one's output, [nodes, outputs].

    At most two stages' outputs are in memory at once. `width` and `edge_width` are the most values
    that a stage holds for each node and for each edge. They determine the size of the chunks.
    `start` has a row for every node, which a single stage reads in place of the features.
    """
    needed = [nodes]
    x: Matrix
    if start is None:
        for _ in stages:
            needed.append(_sources(graph, needed[-1]) if operator.edges else np.unique(nodes))
        sources = needed.pop()
        features = graph.features if len(sources) == graph.size else graph.features[sources]
        x = as_matrix(features, device)
    else:
        x, sources = start, np.arange(graph.size)

    per_edge = _VALUES_PER_ENTRY + edge_width if operator.edges else 0
    costs = width + graph.degrees * per_edge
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


def weight_bytes(options: BackboneOptions, extent: Extent) -> int:
    """Estimate the bytes of the weights, with their gradients and optimiser state."""
    inputs = extent.features + options.hidden * (options.layers - 1)
    return WEIGHT_BYTES * inputs * options.hidden * (2 if options.backbone == "sage" else 1)


def step_bytes(options: BackboneOptions, extent: Extent, batch: int | None = None) -> int:
    """Estimate the bytes of one training step on `batch` nodes, or on a whole task if None."""
    size, hidden, built_in = extent.trained, options.hidden, options.backbone in BACKBONES
    if batch and options.fanout and built_in:
        reached = batch * (options.fanout + 1) ** options.hops
        size = Size(min(size.nodes, reached), min(size.entries, reached))
    inputs = 3 * extent.row_bytes if built_in else 2 * _FLOAT_BYTES * extent.features
    per_entry = 2 * _ENTRY_BYTES
    if not built_in:
        per_entry += 2 * _FLOAT_BYTES * hidden
    elif options.backbone == "gat":
        per_entry += 8 * _ENTRY_BYTES + 8 * _FLOAT_BYTES * options.attention_heads
    per_node = inputs + 3 * _FLOAT_BYTES * hidden * options.layers
    return size.nodes * per_node + size.entries * per_entry * options.hops


def inference_bytes(options: BackboneOptions, extent: Extent) -> int:
    """Estimate the bytes of inference: two hidden layers, the logits, and what is kept."""
    nodes, hidden = extent.whole.nodes, _FLOAT_BYTES * options.hidden
    aggregate = extent.row_bytes if extent.row_bytes < 3 * hidden else 0
    kept = sum(min(nodes * row, _FLOAT_BYTES * _KEPT_VALUES) for row in (hidden, aggregate))
    return nodes * (2 * hidden + _FLOAT_BYTES * extent.classes) + kept
