"""GEM: gradient episodic memory."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from torch import Tensor

from engine.methods.bare import Batch
from engine.methods.context import Context
from engine.methods.er_random import RandomReplay
from engine.methods.replay.base import OldMargin
from engine.nn.backbone import Stack
from engine.nn.dense import on_device
from engine.nn.edges import Edges, selection
from engine.nn.gradients import gradients, trainable
from engine.nn.optimiser import Optimiser
from engine.nn.sparse import SparseMatrix, UsedColumns
from engine.scenario.task import Task

_RIDGE = 1e-6
"""Keeps the quadratic program solvable when two buffers have the same gradient."""


class Gem(RandomReplay):
    """Projects each step so that, to first order, the loss on no old task's buffer rises.

    The gradient g is replaced by the nearest vector whose inner product with the gradient of each
    old task's buffer is non-negative (Lopez-Paz and Ranzato 2017).
    """

    class Options(RandomReplay.Options):
        old_margin: OldMargin = 0.0
        margin: float = Field(
            50.0, ge=0, description="Least weight of each buffer's gradient in a projection."
        )
        project_update: bool = Field(
            True, description="Project the optimiser's update too, and not only the gradient."
        )
        old_classes_only: bool = Field(
            False, description="A buffer's loss leaves out the classes that came after its own."
        )

    options: Options
    paper = "Lopez-Paz and Ranzato 2017, Gradient Episodic Memory for Continual Learning"
    needs_tasks = "it keeps one constraint for each old task"
    readings = (
        "The gradient is projected as in the paper, with the margin as a lower bound on the dual "
        "variables. Adam's rescaling and weight decay could undo that, so the optimiser's update "
        "is projected too, with no margin.",
        "The buffer is a uniform sample, and affects only gradients that would raise its loss. "
        "With the large default margin, such a step lowers the buffer's loss much as replay does. "
        "`margin=0` gives the plain projection.",
    )

    def batches(self, task: Task, context: Context) -> Iterable[Batch]:
        """Return batches of the new nodes only. The buffers serve as constraints in `step`."""
        new, *old = self.terms(task, context)
        self.episodes = [self.epoch_of([term], context) for term in old]
        if isinstance(self.model, Stack) and not self.in_mini_batches:
            self.episodes = [[*map(_with_sparse_gradient, each)] for each in self.episodes]
        self._slopes = Slopes()
        self._classes_then = [int(term.nodes.labels.max()) + 1 for term in old]
        return self.epoch_of([new], context)

    def step(self, optimisers: list[Optimiser], task: Task) -> None:
        """Project the gradient, let the optimisers step, and project their update too."""
        if not self.episodes:
            super().step(optimisers, task)
            return
        parameters = trainable(self.model)
        buffers = zip(self.episodes, self._classes_then, strict=True)
        losses = (self._buffer_loss(next(iter(each)), seen, task) for each, seen in buffers)
        of_buffers = [gradients(loss, parameters) for loss in losses]
        with torch.no_grad():
            self._slopes.set(of_buffers)
            descent = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
            if change := self._slopes.correction(descent, self.options.margin):
                torch._foreach_add_(descent, change)
            before = [p.clone() for p in parameters if self.options.project_update]
            super().step(optimisers, task)
            if before:
                torch._foreach_sub_(before, parameters)
                if change := self._slopes.correction(before, 0.0):
                    torch._foreach_sub_(parameters, change)

    def _buffer_loss(self, batch: Batch, classes: int, task: Task) -> Tensor:
        """Return the loss on a `batch` of one buffer, whose labels are below `classes`."""
        if not self.options.old_classes_only:
            return self.losses(batch, task)["replay"]
        is_later = torch.arange(task.seen, device=self.device) >= classes
        logits = self.model(batch.inputs).masked_fill(is_later, -torch.inf)
        return self.losses_from(logits, batch, task)["replay"]


def _with_sparse_gradient(batch: Batch) -> Batch:
    """Return `batch`, whose gradient will have rows only for the features that its nodes have."""
    if not isinstance(features := batch.inputs.features, SparseMatrix):
        return batch
    used = UsedColumns(features.csr, features.device)
    return replace(batch, inputs=replace(batch.inputs, features=used))


class Slopes:
    """The matrix G [buffers, weights] of the buffers' gradients, as a block for each parameter."""

    def __init__(self) -> None:
        self._blocks: list[_Dense | _Sparse] = []

    def set(self, of_buffers: Sequence[Sequence[Tensor]]) -> None:
        """Take each buffer's gradient for each parameter. Sparse ones must keep their rows."""
        by_parameter = [*zip(*of_buffers, strict=True)]
        self._blocks = self._blocks or [
            _Sparse(parts) if all(part.is_sparse for part in parts) else _Dense()
            for parts in by_parameter
        ]
        for block, parts in zip(self._blocks, by_parameter, strict=True):
            block.set(parts)
        self._gram: Tensor | None = None

    def correction(self, descent: list[Tensor], margin: float) -> list[Tensor]:
        """Return what must be added to the gradient g = `descent` so that Gg ≥ 0, or [] if it is.

        That is Gᵀv, for the v ≥ margin that solves the paper's dual, min ½vᵀGGᵀv + (Gg)ᵀv. Its
        active-set solver branches at every step, so it runs on the host.
        """
        from scipy.optimize import nnls

        each = [block.times(part) for block, part in zip(self._blocks, descent, strict=True)]
        products = torch.stack(each).sum(0).cpu().double().numpy()
        if (products >= 0).all() or not np.isfinite(products).all():
            return []
        if self._gram is None:
            self._gram = torch.stack([block.gram() for block in self._blocks]).sum(0).cpu()
        # Rows of unit length keep the QP well scaled, however small a buffer's loss has become.
        gram = self._gram.double().numpy()
        lengths = np.sqrt(gram.diagonal()).clip(1e-15)
        gram, least = gram / lengths / lengths[:, None], margin * lengths
        values, vectors = np.linalg.eigh(gram)
        roots = np.sqrt(values.clip(0) + _RIDGE)
        sides = -(products / lengths + gram @ least) @ vectors / roots
        extra, _ = nnls(roots[:, None] * vectors.T, sides)
        weights = on_device((margin + extra / lengths).astype(np.float32), descent[0].device)
        return [block.sum(weights) for block in self._blocks]


class _Dense:
    """A block of G with all its entries."""

    def set(self, parts: Sequence[Tensor]) -> None:
        self._shape = parts[0].shape
        self._rows = torch.stack([part.to_dense().flatten() for part in parts])

    def times(self, vector: Tensor) -> Tensor:
        return self._rows @ vector.flatten()

    def gram(self) -> Tensor:
        return self._rows @ self._rows.T

    def sum(self, weights: Tensor) -> Tensor:
        return (weights @ self._rows).view(self._shape)


class _Sparse:
    """A block of G with only some rows of a weight matrix for each buffer, one after another."""

    def __init__(self, parts: Sequence[Tensor]) -> None:
        self._buffers, device = len(parts), parts[0].device
        used = [part._indices()[0].cpu().numpy() for part in parts]
        owners = np.arange(len(parts)).repeat([*map(len, used)])
        places = selection(np.concatenate(used), len(parts[0]), device)
        self._places, self._owners = Edges(places), selection(owners, len(parts), device)
        # Only rows at the same place add to GGᵀ. Half of them suffice, as it is symmetric.
        pairs = sp.triu(places.csr @ places.csr.T, format="csr")
        self._pairs, (left, right) = Edges(SparseMatrix(pairs, device)), pairs.tocoo().coords
        cells = selection(owners[left] * len(parts) + owners[right], len(parts) ** 2, device)
        self._cells = cells.transposed
        self._shares = on_device(np.where(left == right, 0.5, 1).astype(np.float32), device)

    def set(self, parts: Sequence[Tensor]) -> None:
        self._rows = torch.cat([part._values() for part in parts])

    def times(self, vector: Tensor) -> Tensor:
        return (self._owners.transposed @ self._places.dots(self._rows, vector)[:, None])[:, 0]

    def gram(self) -> Tensor:
        half = self._cells @ (self._shares * self._pairs.dots(self._rows, self._rows))[:, None]
        half = half.view(self._buffers, self._buffers)
        return half + half.T

    def sum(self, weights: Tensor) -> Tensor:
        return self._places.sums(weights[self._owners.columns], self._rows, to_sources=True)
