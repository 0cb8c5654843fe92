"""ReGNN's feature decoder, whose loss dominates the training time on bag-of-words features.

`sampled_cross_entropy` is an unbiased estimate of that loss and its gradients, from few logits.

The loss is Σ softplus(logit) − Σ logit × target, over nodes and outputs. The second sum reads only
the target's nonzeros, and stays exact. The first needs every logit, and is sampled in two ways:

- The gradient of the weights sums over nodes, so it takes a few nodes with all their outputs.
- The loss and the gradient of the hidden vectors sum over outputs, so they take a few outputs of
  all nodes.

So every weight and every node gets a gradient at each step.

A generated node's target is an earlier decoder's means, which are dense. Both of its sums take the
same sample, so they cancel, and add no noise, wherever the two decoders agree.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from engine.nn.dense import product
from engine.nn.layers import Dense
from engine.nn.sparse import Matrix, project, transposed

_BLOCK_OUTPUTS = 1024
"""A batch's logits for this many outputs fit in the CPU cache."""
MIN_LOGIT = -60.0
"""Logits are clamped here: softplus and its derivative are about 0, and σ would soon underflow."""
SAMPLED_NODES = 16


class Target(NamedTuple):
    """What a batch is reconstructed to: `rows` for its first nodes, and `means` for the others."""

    rows: Matrix
    """Observed values, which are usually sparse, [first nodes, outputs]."""
    means: Tensor
    """An earlier decoder's expected values, [other nodes, outputs]. There may be none."""
    weights: Tensor
    """Each node's weight in the loss, [nodes]."""


class Decoder(Dense):
    """A linear layer from a hidden vector to one output for each reconstructed feature."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        nn.init.zeros_(self.bias)

    def cross_entropy(self, hidden: Tensor, target: Target) -> Tensor:
        """Return the binary cross-entropy of each of several encodings of the same nodes.

        `hidden` is [encodings, nodes, inputs]. The loss is softplus(logit) − logit × target, summed
        over the outputs and then over the weighted nodes. Its second term is linear, so it needs no
        logits of the observed rows, and reads only their nonzeros.
        """
        rows, first = target.rows, slice(target.rows.shape[0])
        linear = (project(rows, self.weight) * hidden[:, first]).sum(2)
        linear += (rows @ self.bias[:, None])[:, 0]
        dense = _DenseTerms.apply(hidden, self.weight, self.bias, target)
        return dense - linear @ target.weights[first]


class _DenseTerms(torch.autograd.Function):
    """Each encoding's weighted sum of softplus(logit) − logit × mean, block by block."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, target: Target) -> Tensor:
        ctx.times = times = partial(product, is_repeated=len(weight) > _BLOCK_OUTPUTS)
        flat, sums = hidden.flatten(0, 1), hidden.new_zeros(hidden.shape[:2])
        errors, by_block = torch.zeros_like(flat), []
        for start in range(0, len(weight), _BLOCK_OUTPUTS):
            block = slice(start, start + _BLOCK_OUTPUTS)
            logits = times(flat, weight[block].T).add_(bias[block]).unflatten(0, sums.shape)
            losses, slopes = _losses_and_slopes(logits, target.means[:, block])
            sums += losses.sum(2)
            by_block.append(slopes.flatten(0, 1))
            errors += times(by_block[-1], weight[block])
        ctx.save_for_backward(hidden, weight, target.weights, errors, *by_block)
        return sums @ target.weights

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, weights, errors, *by_block = ctx.saved_tensors
        each = gradient.outer(weights).view(-1, 1)
        # A column of ones beside the inputs gives the bias its gradient in the same product.
        inputs = torch.cat([hidden.flatten(0, 1) * each, each], 1).T.contiguous()
        d_weight, d_bias = torch.empty_like(weight), weight.new_empty(len(weight))
        parts = (gradients.split(_BLOCK_OUTPUTS) for gradients in (d_weight, d_bias))
        for slopes, of_weight, of_bias in zip(by_block, *parts, strict=True):
            both = ctx.times(inputs, slopes)
            of_weight.copy_(both[:-1].T)
            of_bias.copy_(both[-1])
        return (errors * each).view_as(hidden), d_weight, d_bias, None


def _losses_and_slopes(logits: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
    """Return softplus(logit) − logit × mean, and its derivative. `logits` is overwritten.

    `logits` is [..., nodes, outputs]. `means` belongs to the last nodes, and is 0 for the others.
    """
    last = ..., slice(logits.shape[-2] - len(means), None), slice(None)
    slopes = logits.clamp_(min=MIN_LOGIT).sigmoid()
    logits[last].addcmul_(logits[last], means, value=-1)
    losses = logits.sub_(slopes.log())  # softplus(x) = x − log σ(x)
    slopes[last].sub_(means)
    return losses, slopes


def sampled_cross_entropy(
    decoder: Decoder, hidden: Tensor, target: Target, labels: Tensor, outputs: int
) -> Tensor:
    """Estimate `decoder.cross_entropy`, [encodings], for nodes with these `labels`.

    At most `outputs` outputs are sampled, by torch's global generator.
    """
    sizes, observed = target.weights.clone(), target.rows.shape[0]
    if len(target.means):
        # Observed rows have the larger errors, so they get half of the draws whatever their weight.
        sizes[:observed] *= sizes[observed:].sum() / sizes[:observed].sum()
    # In the order of the labels, evenly spaced draws give each class its share of the sample.
    order = labels.argsort(stable=True)
    nodes = order[_systematic_sample(sizes[order], SAMPLED_NODES)]
    shares = (target.weights / sizes)[nodes] * (sizes.sum() / SAMPLED_NODES)
    arguments = hidden, decoder.weight, decoder.bias, target, nodes, shares, outputs
    return _SampledCrossEntropy.apply(*arguments)


def _systematic_sample(sizes: Tensor, count: int) -> Tensor:
    """Draw `count` positions. A position's expected number of draws is proportional to its size."""
    # Integers, as a GPU's running sums of floats differ from one run to the next.
    ends = (sizes * (2**40 / sizes.sum())).ceil().long().cumsum(0)
    points = torch.arange(count, dtype=torch.float64, device=sizes.device)
    points += torch.rand((), device=sizes.device)
    places = torch.searchsorted(ends, (points * ends[-1] / count).long(), right=True)
    return places.clamp_(max=len(sizes) - 1)


class _SampledCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        target: Target,
        nodes: Tensor,
        shares: Tensor,
        count: int,
    ) -> Tensor:
        rows, means, weights = target
        first = rows.shape[0]
        few = hidden[:, nodes].flatten(0, 1)
        slopes = product(few, weight.T).add_(bias).clamp_(min=MIN_LOGIT).sigmoid_()
        frequencies = (transposed(rows) @ weights[:first, None])[:, 0]

        # Outputs are drawn by how often they are predicted or present, since those matter most.
        sizes = torch.addmv(frequencies, slopes.T, shares.repeat(len(hidden)) / len(hidden))
        sizes.addmv_(means.T, weights[first:])
        outputs = _systematic_sample(sizes, count)
        scales = sizes.sum() / count / sizes[outputs]
        sampled = weight.index_select(0, outputs)
        logits = product(hidden.flatten(0, 1), sampled.T).add_(bias[outputs])
        logits = logits.view(len(hidden), -1, count)
        losses, errors = _losses_and_slopes(logits, means.index_select(1, outputs))
        errors = product(errors.flatten(0, 1), sampled.mul_(scales[:, None])).view_as(hidden)
        sums = losses @ scales

        observed = rows @ weight
        sums[:, :first] -= (hidden[:, :first] * observed).sum(2)
        errors[:, :first] -= observed
        if len(means):
            targets = means.index_select(0, (nodes - first).clamp(min=0))
            is_generated = (nodes >= first).to(means.dtype)[:, None]
            slopes.view(len(hidden), *targets.shape).addcmul_(targets, is_generated, value=-1)
        ctx.save_for_backward(hidden, few, shares, slopes, frequencies, errors)
        ctx.target = target
        return sums @ weights - frequencies @ bias

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, few, shares, slopes, frequencies, errors = ctx.saved_tensors
        rows, _, weights = ctx.target
        each = (gradient[:, None] * weights)[:, :, None]
        shares = gradient.outer(shares).flatten()
        d_weight = transposed(rows) @ -(each * hidden).sum(0)[: rows.shape[0]]
        d_weight.addmm_(slopes.T, few * shares[:, None])
        d_bias = shares @ slopes - gradient.sum() * frequencies
        return each * errors, d_weight, d_bias, None, None, None, None
