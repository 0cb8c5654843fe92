"""TWP: topology-aware weight preserving."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from engine.methods.anchoring import Anchored, Strength
from engine.methods.bare import Batch
from engine.methods.context import Context
from engine.methods.parts import own_classes
from engine.nn.backbone import Stack
from engine.nn.gradients import gradients, trainable
from engine.options import BACKBONES
from engine.scenario.protocol import Protocol
from engine.scenario.task import Task


class Twp(Anchored):
    """Penalises changes to the weights that the loss and the first layer's attention depend on.

    The importance of a weight θ is |∂loss/∂θ| + topology·|∂e/∂θ|, where e is the mean squared
    attention score. Its L1 norm is added to the loss (Liu et al. 2021).
    """

    class Options(Anchored.Options):
        strength: Strength = 100.0
        topology: float = Field(
            1.0, ge=0, description="Weight of the attention's gradient in the importance."
        )
        sparsity: float = Field(1e-3, ge=0, description="Weight of the importance's L1 norm.")

    options: Options
    model: Stack
    paper = "Liu et al. 2021, Overcoming Catastrophic Forgetting in Graph Neural Networks"
    readings = (
        "The importance is |∂loss/∂θ| + topology·|∂e/∂θ|, where e is the mean square of the first "
        "layer's attention scores: GAT's own before the softmax, and otherwise (x_i W)ᵀ tanh(x_j "
        "W). Using a mean and not a sum lets the same options suit graphs of any size.",
        "The L1 term applies to the whole importance, and is optimised through second derivatives.",
        own_classes.READING,
    )

    @classmethod
    def refusal(cls, options: Any, protocol: Protocol) -> str | None:
        if options.backbone not in BACKBONES or not options.hops:
            return (
                f"it needs the first layer's attention on each edge, which {options.backbone} "
                "does not give. Use --backbone gcn, sage, gat, gin or sgc"
            )
        return super().refusal(options, protocol)

    def losses(self, batch: Batch, task: Task) -> dict[str, Tensor]:
        losses = super().losses(batch, task)
        if self.options.sparsity:
            parts = self._importance(losses["task"], batch, differentiable=True)
            losses["l1"] = self.options.sparsity * torch.stack([p.sum() for p in parts]).sum()
        return losses

    def importance(self, task: Task, context: Context) -> list[Tensor]:
        totals, count = [torch.zeros_like(p) for p in trainable(self.model)], 0
        for batch in self.epoch_of(self.terms(task, context), context):
            loss = self.losses_from(self.model(batch.inputs), batch, task)["task"]
            parts = self._importance(loss, batch, differentiable=False)
            totals, count = [a + b for a, b in zip(totals, parts, strict=True)], count + 1
        return [total / count for total in totals]

    def _importance(self, loss: Tensor, batch: Batch, *, differentiable: bool) -> list[Tensor]:
        scores = self.model.attention(batch.inputs)
        attention = scores.square().sum() / max(scores.numel(), 1)
        of_loss, of_attention = (
            gradients(value, trainable(self.model), differentiable=differentiable)
            for value in (loss, self.options.topology * attention)
        )
        return [a.abs() + b.abs() for a, b in zip(of_loss, of_attention, strict=True)]
