"""From weighted sets of labelled nodes to the batches of an epoch."""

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
    """Σ weight × cross-entropy over some nodes. Terms of one name add up to one loss."""

    name: str
    nodes: Labelled
    weights: Floats


@dataclass(frozen=True)
class Batch:
    inputs: Any
    labels: Tensor
    weights: dict[str, Tensor]
    """For each named loss, the weight of every node: 0 for those of other losses."""
    positions: Ids
    """Where its nodes stand among those of all the terms."""


class Batches:
    """Each pass goes once over the nodes of `terms`, in a new order and with new `inputs`."""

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
        return self._batch(np.arange(len(self._nodes)))

    def _batch(self, positions: Ids) -> Batch:
        chosen = self._nodes.take(positions)
        # So that each batch's loss is an unbiased estimate of the whole one.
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
