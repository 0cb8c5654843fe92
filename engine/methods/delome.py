"""DeLoMe: debiased lossless memory replay."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from torch import Tensor

from engine.data.graph import Graph, Ids
from engine.methods.bare import Batch, DecoupledOptions, Term
from engine.methods.context import Context
from engine.methods.replay import memory
from engine.methods.replay.condensing import Condensing, Encoders, FeatureRate
from engine.nn.dense import Uniform, product
from engine.nn.field import receptive_field
from engine.nn.operators import SYMMETRIC
from engine.nn.sparse import (
    Matrix,
    SparseMatrix,
    WithFullRows,
    as_dense,
    as_matrix,
    project,
    transposed,
)
from engine.scenario.task import Labelled, Task


class Delome(Condensing):
    """Replays synthetic nodes whose gradients match the real ones', with logits adjusted by class.

    The synthetic features minimise Σ_c ‖∇loss_c(real) − ∇loss_c(synthetic)‖² over the classes c,
    with a new random network at each step. Training adds τ × log(the class's share of the nodes
    that are trained on) to each logit (Niu et al. 2024).
    """

    class Options(DecoupledOptions, Condensing.Options):
        encoders: Encoders = 50
        feature_lr: FeatureRate = 0.02
        adjustment: float = Field(1.0, ge=0, description="τ, the weight of the logit adjustment.")

    options: Options
    paper = "Niu et al. 2024, Graph Continual Learning with Debiased Lossless Memory Replay"
    readings = (
        "The network is SGC followed by an MLP. The random networks have the same shape, and see "
        "all neighbours, where the authors' code samples them.",
        "The gradients are those of the cross-entropy, as in the paper. The authors' code takes "
        "those of the true class's logit.",
    )
    checked = "docs/results.md compares its score on Cora with those of the authors' code."

    def terms(self, task: Task, context: Context) -> list[Term]:
        old = [Term("replay", b, self.mean_weights(b.labels)) for b in self.buffers(task)]
        return super().terms(task, context) + old

    def batches(self, task: Task, context: Context) -> Iterable[Batch]:
        terms = self.terms(task, context)
        counts = np.bincount(np.concatenate([t.nodes.labels for t in terms]), minlength=task.seen)
        shares = torch.tensor(counts.clip(1) / counts.sum(), device=self.device).float()
        self.offsets = self.options.adjustment * shares.log()
        return self.epoch_of(terms, context)

    def training_inputs(self, graph: Graph, nodes: Ids) -> Any:
        inputs = super().training_inputs(graph, nodes)
        if self.in_mini_batches or not isinstance(inputs.features, SparseMatrix):
            return inputs
        # Synthetic nodes have nearly every feature, however few the real ones have.
        return replace(inputs, features=WithFullRows(inputs.features.csr, self.device))

    def node_losses(self, logits: Tensor, labels: Tensor, task: Task) -> Tensor:
        return super().node_losses(logits + self.offsets, labels, task)

    def consolidate(self, task: Task, context: Context) -> None:
        self.store(task.train, task, context)

    def condense(self, real: Labelled, start: Labelled, context: Context) -> Labelled:
        options, device = self.options, self.device
        classes, outputs = np.unique(start.labels).tolist(), int(real.labels.max()) + 1
        members = [real.nodes[real.labels == c] for c in classes]
        factors = [_propagated(real.graph, nodes, options.layers, device) for nodes in members]
        order = np.argsort(start.labels, kind="stable")
        counts = np.unique(start.labels, return_counts=True)[1].tolist()
        synthetic = as_dense(start.graph.features[start.nodes[order]], device).requires_grad_()
        optimiser = self.feature_optimiser(synthetic)
        sizes = (real.graph.feature_count, options.hidden), (options.hidden, max(outputs, 2))
        draws = [Uniform(n, m, -(n**-0.5), n**-0.5, device) for n, m in sizes]
        for _ in context.steps(options.encoders):
            weights = [draw() for draw in draws]
            parts = zip(synthetic.split(counts), factors, classes, strict=True)
            loss = torch.stack([gradient_distance(*part, *weights) for part in parts]).sum()
            (synthetic.grad,) = torch.autograd.grad(loss, synthetic)
            optimiser.step()
            context.record({"condensation": loss.item()})
        return memory.edgeless(synthetic.detach().cpu().numpy()[order.argsort()], start.labels)


def _propagated(graph: Graph, nodes: Ids, hops: int, device: torch.device) -> list[Matrix]:
    """Return factors, the rightmost first, whose product is the propagated features of `nodes`.

    Sparse features would fill in, so their factors are kept apart.
    """
    if not sp.issparse(graph.features):
        return [as_matrix(SYMMETRIC.propagated(graph, nodes, hops), device)]
    field = receptive_field(graph, nodes, hops, SYMMETRIC, device)
    return [field.features, *(hop.operator for hop in field.hops)]


def gradient_distance(
    x: Tensor, real: list[Matrix], label: int, first: Tensor, second: Tensor
) -> Tensor:
    """Return ‖∇loss(x) − ∇loss(real)‖² for the weights of the network relu(x·first)·second.

    The loss is the mean cross-entropy of rows that all have the class `label`. `real` has the
    factors of such rows, as `_propagated` gives them.
    """
    projected = first
    for factor in real:
        projected = project(factor, projected)
    of_first, of_second = _backward(projected, label, second)
    for factor in reversed(real):
        of_first = project(transposed(factor), of_first)
    errors, ours = _backward(product(x, first), label, second)
    # The gradient xᵀ·errors is as large as the weights, and the expanded square does without it.
    spread = product(x, x.T) @ errors if len(x) < x.shape[1] else product(x, product(x.T, errors))
    square = (errors * (spread - 2 * product(x, of_first))).sum()
    return square + of_first.flatten() @ of_first.flatten() + (ours - of_second).square().sum()


def _backward(projected: Tensor, label: int, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of the mean cross-entropy of relu(projected)·second, for both.

    Writing them out is faster than differentiating through autograd's own.
    """
    hidden = projected.relu()
    truth = torch.arange(second.shape[1], device=second.device) == label
    errors = ((hidden @ second).softmax(1) - truth.float()) / len(hidden)
    return errors @ second.T * hidden.detach().sign(), hidden.T @ errors
