"""The backbones: the graph networks that most methods train."""

import itertools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import scipy.sparse as sp
from torch import Tensor, nn

from engine.data.graph import Graph, Ids
from engine.errors import UsageError
from engine.nn.field import Chain, Field, Hop, receptive_field
from engine.nn.inference import Stage, infer
from engine.nn.layers import LAYERS, Layer, Linear
from engine.nn.network import Network
from engine.nn.sampling import Sampler
from engine.nn.sparse import Matrix, SparseMatrix, as_dense, first_rows
from engine.options import BackboneOptions


class Backbone(Network):
    """The interface of the networks that the `backbone` option can name."""

    options: BackboneOptions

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

    def __init__(self, features: int, options: BackboneOptions) -> None:
        super().__init__()
        self.options, self.kind = options, LAYERS[options.backbone]
        self.is_sgc = options.backbone == "sgc"
        has_readout, depth = options.readout != "graph", 1 if self.is_sgc else options.layers
        widths = [features, *[options.hidden] * (depth - (not has_readout))]
        self.hidden = nn.ModuleList(self.kind(*io, options) for io in itertools.pairwise(widths))
        self.output = Linear(widths[-1], 0) if has_readout else self.kind(widths[-1], 0, options)

    @property
    def output_layer(self) -> nn.Module:
        return self.output.head if isinstance(self.output, Layer) else self.output

    def inputs(self, graph: Graph, nodes: Ids, sampler: Sampler | None = None) -> Field:
        layers, operator = self.options.layers, self.kind.operator
        field = receptive_field(graph, nodes, layers, operator, self.device, sampler)
        return replace(field, hops=[Chain(field.hops)]) if self.is_sgc else field

    def _last_hidden(self, field: Field) -> Matrix:
        x = field.features
        for depth, (layer, hop) in enumerate(zip(self.hidden, field.hops, strict=False), 1):
            x = self.activate(layer(x, hop), last=depth == len(self.hidden))
        return x

    def embed(self, field: Field) -> Tensor:
        """Return the last hidden layer of the field's targets, [targets, width].

        A network without a hidden layer returns the features, except SGC, which returns its logits.
        """
        if self.is_sgc and not self.hidden:
            return self(field)
        x = first_rows(self._last_hidden(field), field.targets)
        return as_dense(x.csr, self.device) if isinstance(x, SparseMatrix) else x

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
        first = self.hidden[0] if self.hidden else self.output
        assert isinstance(first, Layer)
        return first.attention(field.features, field.hops[0])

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
        width = max(self.options.hidden, graph.feature_count * (not sp.issparse(graph.features)))
        edge_width = self.options.hidden * self.kind.has_edge_vectors
        operator = self.kind.operator
        return infer(
            graph, nodes, stages, operator, self.device, width=width, edge_width=edge_width
        )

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
