"""Cross-entropy over the current task's classes only, for methods without replay.

Without old nodes to train on, a softmax over all classes would keep lowering the old logits.
"""

import math

import torch
from pydantic import Field
from torch import Tensor

from engine.methods.bare import Bare
from engine.methods.gradient import mask_other_heads
from engine.scenario.task import Task

READING = (
    "By default the cross-entropy covers only the current task's classes, while prediction is "
    "among all classes. `own_classes=false` makes it cover all classes seen."
)


class OwnClassesFirst(Bare):
    """A base class whose cross-entropy can be restricted to the current task's classes."""

    class Options(Bare.Options):
        own_classes: bool = Field(
            True, description="Restrict the cross-entropy to the current task's classes."
        )

    options: Options

    def competing(self, logits: Tensor, labels: Tensor, task: Task) -> Tensor:
        """Return `logits` [nodes, classes seen] with −∞ for the classes left out of the loss."""
        if self.options.own_classes:
            others = torch.ones(task.seen, dtype=torch.bool, device=self.device)
            others[task.classes] = False
            logits = logits.masked_fill(others, -math.inf)
        return mask_other_heads(logits, labels, task)

    def node_losses(self, logits: Tensor, labels: Tensor, task: Task) -> Tensor:
        masked = self.competing(logits, labels, task)
        return torch.nn.functional.cross_entropy(masked, labels, reduction="none")
