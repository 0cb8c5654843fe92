"""ReGNN's feature decoder, whose loss dominates the training time on bag-of-words features."""

from typing import Any

import torch
from torch import Tensor, nn

from engine.nn.sparse import Matrix

_BLOCK_OUTPUTS = 1000
"""A batch's logits for this many outputs fit in the CPU cache."""
MIN_LOGIT = -60.0
"""Logits are clamped here: softplus and its derivative are about 0, and σ would soon underflow."""


class Decoder(nn.Linear):
    """A linear layer from a hidden vector to one output for each reconstructed feature."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        nn.init.zeros_(self.bias)

    def cross_entropy(self, hidden: Tensor, target: Matrix, weights: Tensor) -> Tensor:
        """Return the binary cross-entropy of the decoded `hidden` against `target`, a scalar.

        `hidden` is [rows, inputs], `target` is [rows, outputs] and `weights` is [rows]. The loss is
        softplus(logit) − logit × target, summed over the outputs and then over the weighted rows.
        Its second term is linear, so it needs no logits and reads only the target's nonzeros.
        """
        linear = (target @ self.weight * hidden).sum(1) + (target @ self.bias[:, None])[:, 0]
        return _SummedSoftplus.apply(hidden, self.weight, self.bias, weights) - linear @ weights


class _SummedSoftplus(torch.autograd.Function):
    """The weighted sum of softplus(logit), and its gradients, computed block by block.

    No logits are kept for the backward pass.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, rows: Tensor) -> Tensor:
        d_hidden, d_weight, d_bias = map(torch.empty_like, (hidden, weight, bias))
        d_hidden.zero_()
        weighted, sums = hidden * rows[:, None], torch.zeros_like(rows)
        for start in range(0, len(weight), _BLOCK_OUTPUTS):
            block = slice(start, start + _BLOCK_OUTPUTS)
            # softplus(x) = x − log σ(x), so one buffer can hold x, σ(x) and log σ(x) in turn.
            logits = torch.addmm(bias[block], hidden, weight[block].T).clamp_(min=MIN_LOGIT)
            linear = logits.sum(1)
            slopes = logits.sigmoid_()
            d_hidden.addmm_(slopes, weight[block])
            torch.mm(slopes.T, weighted, out=d_weight[block])
            torch.mv(slopes.T, rows, out=d_bias[block])
            sums += linear - slopes.log_().sum(1)
        ctx.gradients = d_hidden * rows[:, None], d_weight, d_bias
        return sums @ rows

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(part * gradient for part in ctx.gradients), None
