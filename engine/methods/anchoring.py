"""The base classes of regularisation methods, and the penalty that anchors their weights."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from engine.methods.bare import Bare, Batch
from engine.methods.context import Context
from engine.methods.gradient import mask_other_heads, other_classes
from engine.nn.gradients import gradients, trainable
from engine.nn.layers import padded
from engine.nn.network import Network
from engine.options.needs import Needs
from engine.scenario.extent import Extent
from engine.scenario.protocol import Protocol
from engine.scenario.task import Labelled, Task

OWN_CLASSES_READING = (
    "By default the cross-entropy covers only the current task's classes, while prediction is "
    "among all classes. `own_classes=false` makes it cover all classes seen."
)
_OF_BATCHES = "squared_batch_gradient"
Strength = Annotated[float, Field(ge=0, description="Weight of the quadratic penalty.")]
Samples = Annotated[
    int,
    Field(ge=1, description="Most nodes used to estimate the weights' importance."),
    Needs.positive("strength"),
    Needs("squared_batch_gradient=false", lambda o, _: not getattr(o, _OF_BATCHES, False)),
]


class OwnClassesFirst(Bare):
    """A base class whose cross-entropy can be restricted to the current task's classes.

    Without old nodes to train on, a softmax over all classes would keep lowering the old logits.
    """

    class Options(Bare.Options):
        own_classes: bool = Field(
            True, description="Restrict the cross-entropy to the current task's classes."
        )

    options: Options

    def competing(self, logits: Tensor, labels: Tensor, task: Task) -> Tensor:
        """Return `logits` [nodes, classes seen] with −∞ for the classes left out of the loss."""
        if self.options.own_classes:
            logits = logits.masked_fill(other_classes(task, logits), -math.inf)
        return mask_other_heads(logits, labels, task)

    def node_losses(self, logits: Tensor, labels: Tensor, task: Task) -> Tensor:
        return cross_entropy(self.competing(logits, labels, task), labels, reduction="none")


def per_node_mean(
    model: Network,
    nodes: Labelled,
    value: Callable[[Tensor, Tensor], Tensor],
    size: Callable[[Tensor], Tensor],
) -> list[Tensor]:
    """Return the mean over `nodes` of size(∂ value(logits, label) / ∂θ), for each parameter θ.

    `value` gets one node's logits [1, classes] and label [1]. `size` is applied to each node's
    gradient before averaging: `torch.square` on a loss gives the empirical Fisher's diagonal.
    """
    parameters = trainable(model)
    totals = [torch.zeros_like(parameter) for parameter in parameters]
    labels = torch.as_tensor(nodes.labels, device=model.device)
    for i in range(len(nodes)):
        logits = model(model.inputs(nodes.graph, nodes.nodes[i : i + 1]))
        grads = gradients(value(logits, labels[i : i + 1]).sum(), parameters)
        for total, grad in zip(totals, grads, strict=True):
            total += size(grad)
    return [total / len(nodes) for total in totals]


def at_most(nodes: Labelled, count: int, rng: np.random.Generator) -> Labelled:
    """Return a uniform sample of `count` of `nodes`, or all of them if there are fewer."""
    return nodes.take(rng.permutation(len(nodes))[:count])


class _Quadratic(torch.autograd.Function):
    """Σ importance × (weight − centre)², in half of autograd's passes over the weights."""

    @staticmethod
    def forward(ctx: Any, importance: Tensor, weight: Tensor, centre: Tensor) -> Tensor:
        ctx.save_for_backward(importance, weight, centre)
        change = weight - centre
        return change.square_().flatten() @ importance.flatten().to(change.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        importance, weight, centre = ctx.saved_tensors
        return None, (weight - centre).mul_(importance).mul_(2 * gradient), None


class Anchor:
    """The penalty Σ importance × (θ − centre)² on a model's weights θ. Call it for its value.

    `importance` and `centres` have one tensor for each trainable parameter. Outputs that the model
    has gained since they were computed are not penalised.
    """

    def __init__(self, model: Network, importance: list[Tensor], centres: list[Tensor]) -> None:
        self.parameters = trainable(model)
        self.importance = list(map(padded, importance, self.parameters))
        self.centres = list(map(padded, centres, self.parameters))

    def __call__(self) -> Tensor:
        parts = zip(self.importance, self.parameters, self.centres, strict=True)
        return torch.stack([_Quadratic.apply(*part) for part in parts]).sum()

    def joined(self, importance: list[Tensor]) -> dict[str, list[Tensor]]:
        """Merge this penalty with one of the given `importance`, centred on the current weights.

        The sum of two quadratics is one quadratic plus a constant. Return its `importance` and
        `centres`, on the CPU.
        """
        totals = [old + new for old, new in zip(self.importance, importance, strict=True)]
        centres = [
            now.detach().lerp(then, (old / total).nan_to_num())
            for now, then, old, total in zip(
                self.parameters, self.centres, self.importance, totals, strict=True
            )
        ]
        return {"importance": [t.cpu() for t in totals], "centres": [c.cpu() for c in centres]}


class Anchored(OwnClassesFirst):
    """The base class of regularisation methods such as EWC, MAS and TWP.

    A subclass defines `importance`. From the second task on, the loss also includes the term

        strength × Σ_t Σ_i Ω_t,i (θ_i − θ_t,i)²

    where Ω_t is the importance measured after task t, and θ_t the weights at that time. The sum
    over tasks is stored as a single quadratic in `memory["anchor"]`, so the state does not grow
    with the number of tasks.
    """

    class Options(OwnClassesFirst.Options):
        strength: Strength = 1.0

    options: Options
    stores = "two numbers for each weight: its importance and its anchor value"
    needs_tasks = "it anchors the weights at the end of each task"

    @classmethod
    def least_memory(cls, options: Any, protocol: Protocol, extent: Extent) -> int:
        with torch.random.fork_rng([]):
            model = cls(options, extent.features, torch.device("cpu")).model
            model.grow(extent.classes)
        return 2 * sum(parameter.nbytes for parameter in trainable(model))

    @abstractmethod
    def importance(self, task: Task, context: Context) -> list[Tensor]:
        """Return how important each weight is to `task`, which has just been learnt.

        The list has one non-negative tensor for each of `trainable(self.model)`, of its shape.
        """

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


class BenchmarkAnchored(Anchored):
    """`Anchored` with the options that give the penalties of the CGLB and CaT benchmarks' code."""

    class Options(Anchored.Options):
        squared_batch_gradient: Annotated[bool, Needs.positive("strength")] = Field(
            False, description="The importance is the square of a whole batch's gradient."
        )
        latest_anchor: Annotated[bool, Needs.positive("strength")] = Field(
            False,
            description="Anchor only at the last task's weights, with the tasks' importance "
            "averaged by their numbers of nodes.",
        )

    options: Options

    def batch_mean(
        self, task: Task, context: Context, importance: Callable[[Batch], list[Tensor]]
    ) -> list[Tensor]:
        """Return the mean of `importance` over one epoch's batches of `task`."""
        totals, count = [torch.zeros_like(p) for p in trainable(self.model)], 0
        for batch in self.epoch_of(self.terms(task, context), context):
            totals, count = list(map(torch.add, totals, importance(batch))), count + 1
        return [total / count for total in totals]

    def squared_gradient(self, value: Tensor) -> list[Tensor]:
        """Return (∂ value / ∂θ)² for each trainable parameter θ."""
        return [each.square() for each in gradients(value, trainable(self.model))]

    def task_loss(self, batch: Batch, task: Task) -> Tensor:
        """Return the cross-entropy of `batch`, without any penalty."""
        return self.losses_from(self.model(batch.inputs), batch, task)["task"]

    def consolidate(self, task: Task, context: Context) -> None:
        if not self.options.latest_anchor:
            super().consolidate(task, context)
            return
        self.memory["nodes"] = self.memory.get("nodes", 0) + len(task.train)
        share = len(task.train) / self.memory["nodes"]
        pairs = zip(self.anchor.importance, self.importance(task, context), strict=True)
        self.memory["anchor"] = {
            "importance": [old.lerp(new, share).cpu() for old, new in pairs],
            "centres": [parameter.detach().cpu().clone() for parameter in trainable(self.model)],
        }
