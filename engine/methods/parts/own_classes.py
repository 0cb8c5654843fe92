"""The loss of methods that keep no old node, and so have nothing to hold old outputs up with."""

import math

import torch
from pydantic import Field
from torch import Tensor

from engine.methods.bare import Bare
from engine.methods.gradient import mask_other_heads
from engine.scenario.task import Task

READING = (
    "By default only the task's own classes compete in its cross-entropy, as with one head a "
    "task; prediction is still among all. `own_classes=false` lets all compete."
)


class OwnClassesFirst(Bare):
    class Options(Bare.Options):
        own_classes: bool = Field(
            True, description="Leave classes that are not the task's out of its cross-entropy."
        )

    options: Options

    def competing(self, logits: Tensor, labels: Tensor, task: Task) -> Tensor:
        """`logits`, with −∞ for the classes that take no part in the loss."""
        if self.options.own_classes:
            others = torch.ones(task.seen, dtype=torch.bool, device=self.device)
            others[task.classes] = False
            logits = logits.masked_fill(others, -math.inf)
        return mask_other_heads(logits, labels, task)

    def node_losses(self, logits: Tensor, labels: Tensor, task: Task) -> Tensor:
        masked = self.competing(logits, labels, task)
        return torch.nn.functional.cross_entropy(masked, labels, reduction="none")
