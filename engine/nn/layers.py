"""Layers that take sparse or dense input, and can add outputs when new classes arrive."""

from typing import Any

import torch
from torch import Tensor, nn

from engine.nn.dense import product
from engine.nn.field import Hop
from engine.nn.operators import IDENTITY, NEIGHBOUR_MEAN, SUM, SYMMETRIC
from engine.nn.sparse import Matrix, project
from engine.options import NetworkOptions


class Linear(nn.Module):
    """The layer x·weight + bias, whose number of outputs can grow.

    `weight` is [inputs, outputs], the transpose of torch's layout, as the sparse product needs. It
    starts uniform within ±1/√inputs, or within Glorot's bound if `glorot`. The bias starts at 0.
    """

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True, glorot: bool = False):
        super().__init__()
        self.glorot = glorot
        self.weight = nn.Parameter(torch.empty(inputs, 0))
        self.bias = nn.Parameter(torch.empty(0)) if bias else None
        self.grow(outputs)

    def grow(self, outputs: int) -> None:
        """Append newly initialised outputs until there are `outputs`. Existing ones are kept."""
        inputs, present = self.weight.shape
        if outputs <= present:
            return
        bound = (6 / (inputs + outputs)) ** 0.5 if self.glorot else inputs**-0.5
        fresh = torch.empty(inputs, outputs - present).uniform_(-bound, bound).to(self.weight)
        self.weight = nn.Parameter(torch.cat([self.weight.detach(), fresh], 1))
        if self.bias is not None:
            self.bias = nn.Parameter(nn.functional.pad(self.bias.detach(), (0, outputs - present)))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self.grow(state[f"{prefix}weight"].shape[1])
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, x: Matrix, hop: Hop | None = None) -> Tensor:
        """Return x·weight + bias, [rows, outputs]. With `hop`, also aggregate the neighbours."""
        output = project(x, self.weight) if hop is None else hop.aggregate(x, self.weight)
        return self.add_bias(output)

    def add_bias(self, output: Tensor) -> Tensor:
        """Add the bias to `output` in place, which saves a copy, and return it."""
        return output if self.bias is None else output.add_(self.bias)


class Dense(nn.Linear):
    """Torch's linear layer, with the faster `product`."""

    def forward(self, x: Tensor) -> Tensor:
        return product(x, self.weight.T).add_(self.bias)


def padded(tensor: Tensor, like: Tensor) -> Tensor:
    """Pad the last axis of `tensor` with zeros to match `like`, which may have gained outputs."""
    if tensor.shape != like.shape:
        tensor = nn.functional.pad(tensor, (0, like.shape[-1] - tensor.shape[-1]))
    return tensor.to(like.device)


class Layer(nn.Module):
    """The base of the graph layers. `layer(x, hop)` maps [sources, inputs] to [targets, outputs].

    A layer built with 0 outputs is an output layer, and its `head` grows as classes arrive.
    """

    operator = SYMMETRIC
    """The matrix that the layer aggregates with."""
    neighbours: Linear

    def __init__(self, inputs: int, outputs: int, options: NetworkOptions) -> None:
        super().__init__()

    def forward(self, x: Matrix, hop: Hop) -> Tensor:
        return self.neighbours(x, hop)

    @property
    def head(self) -> nn.Module:
        """The submodule that has separate weights for each output."""
        return self

    def attention(self, x: Matrix, hop: Hop) -> Tensor:
        """Return a score for each of `hop.edges`, [edges].

        The default is TWP's non-parametric attention, (x_i W)ᵀ tanh(x_j W) (Liu et al. 2021).
        """
        projected = project(x, self.neighbours.weight)
        return hop.entries.dots(projected[: hop.operator.shape[0]], projected.tanh())


class GCNLayer(Layer):
    """The graph convolution of Kipf and Welling 2017: D^-½ (A + I) D^-½ x W + b."""

    def __init__(self, inputs: int, outputs: int, options: NetworkOptions) -> None:
        super().__init__(inputs, outputs, options)
        self.neighbours = Linear(inputs, outputs, glorot=True)


class SumLayer(Layer):
    """The GCN layer of the CGLB benchmark, which has no normalisation and no bias: (A + I) x W."""

    operator = SUM

    def __init__(self, inputs: int, outputs: int, options: NetworkOptions) -> None:
        super().__init__(inputs, outputs, options)
        self.neighbours = Linear(inputs, outputs, bias=False)


class SAGELayer(Layer):
    """GraphSAGE with the mean aggregator (Hamilton et al. 2017): x_i W₁ + mean_j(x_j) W₂ + b."""

    operator = NEIGHBOUR_MEAN

    def __init__(self, inputs: int, outputs: int, options: NetworkOptions) -> None:
        super().__init__(inputs, outputs, options)
        self.root = Linear(inputs, outputs, bias=False)
        self.neighbours = Linear(inputs, outputs)

    def forward(self, x: Matrix, hop: Hop) -> Tensor:
        return self.root(hop.own(x)) + self.neighbours(x, hop)


class GATLayer(Layer):
    """The graph attention layer of Veličković et al. 2018, with concatenated heads.

    Each head computes Σ_j softmax_j(LeakyReLU(aᵀ[x_i W ; x_j W])) x_j W + b, over node i and its
    neighbours. An output layer has one head and learns the product W·a directly, so that adding a
    class changes neither the attention nor the old logits.
    """

    operator = SUM

    def __init__(self, inputs: int, outputs: int, options: NetworkOptions) -> None:
        super().__init__(inputs, outputs, options)
        self.is_output = not outputs
        self.heads = 1 if self.is_output else options.attention_heads
        self.neighbours = Linear(inputs, outputs, glorot=True)
        width = inputs if self.is_output else outputs // self.heads
        bound = (6 / (self.heads + width)) ** 0.5
        self.scorer = nn.Parameter(torch.empty(2, self.heads, width).uniform_(-bound, bound))

    @property
    def head(self) -> nn.Module:
        return self.neighbours

    def _project(self, x: Matrix) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        """Return each head's messages [nodes, width], and the two score terms [nodes, heads].

        The first term applies where the node is an edge's target, the second where it is the
        source.
        """
        projected = project(x, self.neighbours.weight).unflatten(1, (self.heads, -1))
        if self.is_output:
            own, other = (x @ vector.T for vector in self.scorer)
        else:
            own, other = ((projected * vector).sum(2) for vector in self.scorer)
        return projected.transpose(0, 1).contiguous().unbind(), own, other

    def _scores(self, own: Tensor, other: Tensor, hop: Hop) -> Tensor:
        summed = hop.entries.of_targets @ hop.own(own) + hop.entries.of_sources @ other
        return nn.functional.leaky_relu(summed, 0.2)

    def attention(self, x: Matrix, hop: Hop) -> Tensor:
        return self._scores(*self._project(x)[1:], hop)

    def forward(self, x: Matrix, hop: Hop) -> Tensor:
        projected, own, other = hop.once(self, lambda: self._project(x))
        weights = hop.entries.softmax(self._scores(own, other, hop))
        means = map(hop.entries.sums, weights.unbind(1), projected)
        return self.neighbours.add_bias(torch.cat([*means], 1))


class GINLayer(Layer):
    """The GIN layer of Xu et al. 2019, with ε = 0: a two-layer MLP applied to (A + I) x."""

    operator = SUM

    def __init__(self, inputs: int, outputs: int, options: NetworkOptions) -> None:
        super().__init__(inputs, outputs, options)
        self.neighbours = Linear(inputs, options.hidden)
        self.second = Linear(options.hidden, outputs)

    @property
    def head(self) -> nn.Module:
        return self.second

    def forward(self, x: Matrix, hop: Hop) -> Tensor:
        return self.second(self.neighbours(x, hop).relu())


class MLPLayer(Layer):
    """A linear layer that ignores the edges: x W + b."""

    operator = IDENTITY

    def __init__(self, inputs: int, outputs: int, options: NetworkOptions) -> None:
        super().__init__(inputs, outputs, options)
        self.root = Linear(inputs, outputs)

    def forward(self, x: Matrix, hop: Hop) -> Tensor:
        return self.root(hop.own(x))


LAYERS: dict[str, type[Layer]] = {
    "gcn": GCNLayer,
    "sage": SAGELayer,
    "gat": GATLayer,
    "gin": GINLayer,
    "sgc": GCNLayer,
    "mlp": MLPLayer,
    "gcn-sum": SumLayer,
}
