"""Fused optimiser steps through torch's functional interface.

The classes of `torch.optim` import the compiler stack, which takes longer than a short run.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd


class Optimiser:
    """Adam (`kind="adam"`) or SGD without momentum (`kind="sgd"`), with torch's defaults."""

    def __init__(self, kind: str, parameters: list[Tensor], lr: float, weight_decay: float) -> None:
        self.kind, self.parameters, self.lr, self.weight_decay = kind, parameters, lr, weight_decay
        self._moments = {
            p: (torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=p.device))
            for p in (parameters if kind == "adam" else [])
        }

    @torch.no_grad()
    def step(self) -> None:
        """Update, in place, every parameter that has a gradient."""
        active = [p for p in self.parameters if p.grad is not None]
        # The fused kernels ignore strides, so the gradients must be contiguous.
        gradients = [p.grad.contiguous() for p in active if p.grad is not None]
        if not active:
            return
        args: dict[str, Any] = {"lr": self.lr, "weight_decay": self.weight_decay, "maximize": False}
        if self.kind == "sgd":
            args |= {"momentum": 0.0, "dampening": 0.0, "nesterov": False}
            sgd(active, gradients, [None] * len(active), fused=True, **args)
            return
        means, squares, steps = map(list, zip(*(self._moments[p] for p in active), strict=True))
        args |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
        adam(active, gradients, means, squares, [], steps, fused=True, **args)
