"""SSRM's penalty on the shift that new edges cause in the embeddings of old nodes."""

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
    """Return the squared maximum mean discrepancy of `left` [n, width] and `right` [m, width].

    The kernel is Σ_α exp(−α‖x − y‖), with α in `KERNEL_SCALES`.
    """
    # The kernel is not smooth at distance 0, where float32 would give only rounding error.
    both = torch.cat([left, right]).double()
    norms = both.square().sum(1)
    squares = (norms[:, None] + norms - 2 * both @ both.T).float()
    distances = squares.clamp(min=1e-10).sqrt()
    signs = torch.cat(
        [left.new_ones(len(left)) / len(left), -left.new_ones(len(right)) / len(right)]
    )
    return torch.stack([signs @ (-a * distances).exp() @ signs for a in KERNEL_SCALES]).sum()


class ShiftPenalty:
    """The squared MMD between old nodes' embeddings on the graphs `before` and `now`.

    It uses one fixed sample of the old nodes that gained an edge, or of all old nodes if none did.
    Calling it returns the penalty under the model's current weights.
    """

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
