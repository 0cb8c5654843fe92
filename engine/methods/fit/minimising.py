"""Minimise a loss with SciPy's L-BFGS. torch's own would first import its compiler, for seconds."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from scipy.optimize import minimize
from torch import Tensor


def minimised(loss: Callable[..., Tensor], start: Sequence[Tensor], steps: int) -> list[Tensor]:
    """Return the tensors, shaped as those of `start`, with the least `loss` after `steps`."""

    def shaped(flat: Tensor) -> list[Tensor]:
        parts = flat.split([each.numel() for each in start])
        return [part.view(each.shape).clone() for part, each in zip(parts, start, strict=True)]

    @torch.enable_grad()
    def with_gradient(values: Any) -> tuple[float, Any]:
        total = loss(*shaped(flat := torch.tensor(values, dtype=torch.float32, requires_grad=True)))
        return total.item(), torch.autograd.grad(total, flat)[0].double().numpy()

    first, options = torch.cat([each.flatten() for each in start]), {"maxfun": steps, "ftol": 1e-5}
    found = minimize(with_gradient, first.numpy(), jac=True, method="L-BFGS-B", options=options)
    return shaped(torch.tensor(found.x, dtype=torch.float32))
