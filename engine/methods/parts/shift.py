"""SSRM's penalty: how far the arrival of new edges moves the old nodes' embeddings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from engine.data.graph import Graph, Ids
from engine.methods.replay.reweighting import KERNEL_SCALES
from engine.nn.network import Network

SAMPLED_NODES = 128


def squared_mmd(left: Tensor, right: Tensor) -> Tensor:
    """Between two samples, with the kernel Σ_α exp(−α‖x − y‖)."""
    # In float32 the distance between equal rows is noise, just where the kernel has its kink.
    both = torch.cat([left, right]).double()
    norms = both.square().sum(1)
    squares = (norms[:, None] + norms - 2 * both @ both.T).float()
    distances = squares.clamp(min=1e-10).sqrt()
    signs = torch.cat(
        [left.new_ones(len(left)) / len(left), -left.new_ones(len(right)) / len(right)]
    )
    return torch.stack([signs @ (-a * distances).exp() @ signs for a in KERNEL_SCALES]).sum()


class ShiftPenalty:
    """On a sample of the old nodes that gained an edge, or of all if none did."""

    def __init__(
        self,
        model: Network,
        inputs: Callable[[Graph, Ids], Any],
        before: Graph,
        now: Graph,
        rng: np.random.Generator,
    ) -> None:
        touched = np.flatnonzero(now.degrees[: before.size] != before.degrees)
        nodes = rng.permutation(touched if len(touched) else before.size)[:SAMPLED_NODES]
        self.model, self.inputs = model, [inputs(graph, nodes) for graph in (before, now)]

    def __call__(self) -> Tensor:
        return squared_mmd(*map(self.model.represent, self.inputs))
