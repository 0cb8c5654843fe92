"""Gradients as values, for importance measures and projections. `.grad` is never changed."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def trainable(model: nn.Module) -> list[Tensor]:
    """Return the parameters of `model` that require a gradient."""
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def gradients(
    value: Tensor, parameters: Sequence[Tensor], *, differentiable: bool = False
) -> tuple[Tensor, ...]:
    """Return the gradient of the scalar `value` for each parameter, or zeros if it is unused.

    The autograd graph is retained. With `differentiable`, the result can be differentiated again.
    """
    found = torch.autograd.grad(
        value, parameters, retain_graph=True, create_graph=differentiable, materialize_grads=True
    )
    # In torch 2.6, the zeros for an unused parameter always require a gradient.
    return found if differentiable else tuple(gradient.detach() for gradient in found)


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate the entries of `tensors` into one vector."""
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def flat_gradient(
    value: Tensor, parameters: Sequence[Tensor], *, differentiable: bool = False
) -> Tensor:
    """Return the result of `gradients` as one vector."""
    return flatten(gradients(value, parameters, differentiable=differentiable))
