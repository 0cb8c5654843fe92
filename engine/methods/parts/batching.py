"""Batches for training, made from weighted sets of labelled nodes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.data.graph import Floats, Graph, Ids
from engine.scenario.task import Labelled


class Term(NamedTuple):
    """A part of the loss: Σ weight × cross-entropy over `nodes`, with one weight for each.

    Terms with the same `name` are added and reported as one loss.
    """

    name: str
    nodes: Labelled
    weights: Floats


@dataclass(frozen=True)
class Batch:
    """The nodes of one training step."""

    inputs: Any
    """The argument of the model's forward pass."""
    labels: Tensor
    """Each node's class, [nodes]."""
    weights: dict[str, Tensor]
    """For each loss name, every node's weight, [nodes]. Nodes of other losses have 0."""
    positions: Ids
    """Each node's index among the concatenated nodes of all terms, [nodes]."""


class Batches:
    """Mini-batches of at most `size` nodes, drawn from all `terms` together.

    Each iteration is one epoch: it shuffles the nodes, and calls `inputs` anew for each batch.
    """

    def __init__(
        self,
        terms: list[Term],
        inputs: Callable[[Graph, Ids], Any],
        size: int,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self._inputs, self._size, self._rng, self._device = inputs, size, rng, device
        self._nodes = Labelled.join([term.nodes for term in terms])
        self._weights = {
            name: np.concatenate([term.weights * (term.name == name) for term in terms])
            for name in dict.fromkeys(term.name for term in terms)
        }

    def __iter__(self) -> Iterator[Batch]:
        order = self._rng.permutation(len(self._nodes))
        return map(self._batch, np.array_split(order, math.ceil(len(order) / self._size)))

    def whole(self) -> Batch:
        """Return all the nodes as one batch, in their original order."""
        return self._batch(np.arange(len(self._nodes)))

    def _batch(self, positions: Ids) -> Batch:
        chosen = self._nodes.take(positions)
        # The scale makes each batch's loss an unbiased estimate of the full loss.
        scale = len(self._nodes) / len(chosen)
        return Batch(
            self._inputs(chosen.graph, chosen.nodes),
            torch.as_tensor(chosen.labels, device=self._device),
            {
                name: torch.as_tensor(weights[positions] * scale, device=self._device).float()
                for name, weights in self._weights.items()
            },
            positions,
        )
