"""TWP: topology-aware weight preserving."""

from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import leaky_relu

from engine.methods.anchoring import OWN_CLASSES_READING, BenchmarkAnchored, Strength
from engine.methods.bare import Batch
from engine.methods.context import Context
from engine.nn.backbone import Stack
from engine.nn.gradients import flatten, gradients, trainable
from engine.nn.sparse import SparseMatrix, WithProduct
from engine.options import BACKBONES
from engine.options.needs import Needs
from engine.scenario.protocol import Protocol
from engine.scenario.task import Task

Slopes = tuple[Tensor, ...]
_OWN_FORMULA = Needs("squared_batch_gradient=false", lambda o, _: not o.squared_batch_gradient)


class Twp(BenchmarkAnchored):
    """Penalises changes to the weights that the loss and the first layer's attention depend on.

    The importance of a weight θ is |∂loss/∂θ| + topology·|∂e/∂θ|, where e is the mean squared
    attention score. Its L1 norm is added to the loss (Liu et al. 2021).
    """

    class Options(BenchmarkAnchored.Options):
        strength: Strength = 1000.0
        topology: float = Field(
            1.0, ge=0, description="Weight of the attention's gradient in the importance."
        )
        relative: Annotated[bool, _OWN_FORMULA] = Field(
            True,
            description="Scale the loss's and the attention's gradients to an L1 norm of 1, and "
            "the L1 term to the loss, so that no option depends on the scale of the features.",
        )
        sparsity: float = Field(1e-3, ge=0, description="Weight of the importance's L1 norm.")

    options: Options
    model: Stack
    paper = "Liu et al. 2021, Overcoming Catastrophic Forgetting in Graph Neural Networks"
    readings = (
        "The importance is |∂loss/∂θ| + topology·|∂e/∂θ|, where e is the mean square of the first "
        "layer's attention scores: GAT's own before the softmax, and otherwise (x_i W)ᵀ tanh(x_j "
        "W).",
        "Each of the two gradients is scaled to an L1 norm of 1, and the L1 term to the size of "
        "the loss. Otherwise the attention's gradient grows with the features' scale, and no one "
        "`strength` suits all graphs. `relative=false` gives the paper's sum.",
        "The L1 term applies to the whole importance, and is optimised through second derivatives.",
        OWN_CLASSES_READING,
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
        features, weight = batch.inputs.features, self.model.first_layer.neighbours.weight
        if self.options.sparsity and isinstance(features, SparseMatrix):
            # The loss and the attention begin with the same product.
            features = WithProduct(features, weight, features @ weight)
            batch = replace(batch, inputs=replace(batch.inputs, features=features))
        losses = super().losses(batch, task)
        if self.options.sparsity:
            pairs = self._slopes(losses["task"], batch, differentiable=True)
            norms = [torch.stack([self._size(g).sum() for g in of]).sum() for of in pairs]
            scales = self._scales(norms, losses["task"].detach())
            losses["l1"] = self.options.sparsity * (scales[0] * norms[0] + scales[1] * norms[1])
        return losses

    def importance(self, task: Task, context: Context) -> list[Tensor]:
        def of_batch(batch: Batch) -> list[Tensor]:
            pairs = self._slopes(self.task_loss(batch, task), batch, differentiable=False)
            sizes = [[*map(self._size, of)] for of in pairs]
            first, second = self._scales([flatten(of).sum() for of in sizes], 1.0)
            return [first * a + second * b for a, b in zip(*sizes, strict=True)]

        return self.batch_mean(task, context, of_batch)

    def _size(self, slope: Tensor) -> Tensor:
        return slope.square() if self.options.squared_batch_gradient else slope.abs()

    def _slopes(self, loss: Tensor, batch: Batch, *, differentiable: bool) -> list[Slopes]:
        """Return the gradients of `loss`, and those of the attention."""
        options, scores = self.options, self.model.attention(batch.inputs)
        if options.squared_batch_gradient:
            # The benchmarks' code takes the norm of the attention after its softmax.
            scores = scores if options.backbone == "gat" else leaky_relu(scores, 0.2)
            attention = options.topology**0.5 * batch.inputs.hops[0].entries.softmax(scores).norm()
        else:
            attention = options.topology * (scores.square().sum() / max(scores.numel(), 1))
        parameters = trainable(self.model)
        return [
            gradients(of, parameters, differentiable=differentiable) for of in (loss, attention)
        ]

    def _scales(self, norms: list[Tensor], total: Tensor | float) -> list[Tensor | float]:
        """Return the constants that bring the two `norms` to `total` and to topology × `total`."""
        if not self.options.relative or self.options.squared_batch_gradient:
            return [1.0, 1.0]
        shares = zip((1, self.options.topology), norms, strict=True)
        return [share * total / norm.detach().clamp(min=1e-20) for share, norm in shares]
