"""Quadratic penalties that hold weights near where earlier tasks left them."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from engine.methods.bare import Batch
from engine.methods.context import Context
from engine.methods.parts.own_classes import OwnClassesFirst
from engine.nn.gradients import gradients, trainable
from engine.nn.network import Network
from engine.scenario.task import Labelled, Task

Strength = Annotated[float, Field(ge=0, description="Weight of the quadratic penalty.")]
Samples = Annotated[
    int, Field(ge=1, description="Nodes of a task that the importance is measured on, at most.")
]


def per_node_mean(
    model: Network,
    nodes: Labelled,
    value: Callable[[Tensor, Tensor], Tensor],
    size: Callable[[Tensor], Tensor],
) -> list[Tensor]:
    """The mean over `nodes` of size(∂ value(logits, label) / ∂θ), for each parameter θ."""
    parameters = trainable(model)
    totals = [torch.zeros_like(parameter) for parameter in parameters]
    labels = torch.as_tensor(nodes.labels, device=model.device)
    for i in range(len(nodes)):
        logits = model(model.inputs(nodes.graph, nodes.nodes[i : i + 1]))
        slopes = gradients(value(logits, labels[i : i + 1]).sum(), parameters)
        for total, slope in zip(totals, slopes, strict=True):
            total += size(slope)
    return [total / len(nodes) for total in totals]


def at_most(nodes: Labelled, count: int, rng: np.random.Generator) -> Labelled:
    return nodes.take(rng.permutation(len(nodes))[:count])


def _padded(tensor: Tensor, like: Tensor) -> Tensor:
    """With zeros for the outputs that `like` has gained."""
    if tensor.shape != like.shape:
        tensor = nn.functional.pad(tensor, (0, like.shape[-1] - tensor.shape[-1]))
    return tensor.to(like.device)


class Anchor:
    """Σ importance × (θ − centre)²."""

    def __init__(self, model: Network, importance: list[Tensor], centres: list[Tensor]) -> None:
        self.parameters = trainable(model)
        self.importance = list(map(_padded, importance, self.parameters))
        self.centres = list(map(_padded, centres, self.parameters))

    def __call__(self) -> Tensor:
        parts = zip(self.importance, self.parameters, self.centres, strict=True)
        return torch.stack([(w * (now - then).square()).sum() for w, now, then in parts]).sum()

    def joined(self, importance: list[Tensor]) -> dict[str, list[Tensor]]:
        """This penalty plus one centred on the present weights: again one, up to a constant."""
        totals = [old + new for old, new in zip(self.importance, importance, strict=True)]
        centres = [
            now.detach().lerp(then, (old / total).nan_to_num())
            for now, then, old, total in zip(
                self.parameters, self.centres, self.importance, totals, strict=True
            )
        ]
        return {"importance": [t.cpu() for t in totals], "centres": [c.cpu() for c in centres]}


class Anchored(OwnClassesFirst):
    """A subclass gives `importance`."""

    class Options(OwnClassesFirst.Options):
        strength: Strength = 1.0

    options: Options
    stores = "two numbers a weight: its importance, and the value that it is held to"

    @abstractmethod
    def importance(self, task: Task, context: Context) -> list[Tensor]:
        """For each trainable parameter, how much the task just learnt needs each entry."""

    def batches(self, task: Task, context: Context) -> Iterable[Any]:
        zeros = [torch.zeros_like(parameter) for parameter in trainable(self.model)]
        stored = self.memory.get("anchor", {"importance": zeros, "centres": zeros})
        self.anchor = Anchor(self.model, **stored)
        return super().batches(task, context)

    def losses(self, batch: Batch, task: Task) -> dict[str, Tensor]:
        penalty = {"penalty": self.options.strength * self.anchor()} if task.index else {}
        return super().losses(batch, task) | penalty

    def consolidate(self, task: Task, context: Context) -> None:
        self.memory["anchor"] = self.anchor.joined(self.importance(task, context))
