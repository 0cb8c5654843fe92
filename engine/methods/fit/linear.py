"""Ridge regression on a row's columns and its neighbours', with weights chosen by leave-one-out."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from engine.data.graph import Features, Floats, Graph, Ids, dense
from engine.methods.fit.minimising import minimised
from engine.methods.fit.neighbours import Hops
from engine.nn.dense import CPU
from engine.nn.sparse import Matrix, as_matrix

HOPS = 2
_SEARCH_ROWS, _SEARCH_STEPS, _SKETCH = 800, 6, 8192
_PRIOR = 0.25
"""How firmly a weight's logarithm is held near its start, against the evidence of one row."""
_VALUES_AT_ONCE, _CLASSES_AT_ONCE = 2**24, 32
_TOLERANCE, _MANY_ROWS = 0.02, 50_000


class Weights(NamedTuple):
    """The kernel is Σ columns[c] · hops[h] · (PʰX_c)(PʰX_c)ᵀ, and `penalty` is λ."""

    columns: Tensor
    hops: Tensor
    penalty: Tensor


class Ridge(NamedTuple):
    """A fitted regression. A node's scores are Σ_h Pʰ(X[:, features] · slopes[h] − offsets[h])."""

    features: Tensor
    slopes: Tensor
    """[features, hops + 1, classes]."""
    offsets: Tensor

    def scores(self, graph: Graph, nodes: Ids) -> Tensor:
        """Return the scores of `nodes`, [nodes, classes]."""
        around = Hops(graph, nodes, len(self.offsets) - 1)
        rows = as_matrix(graph.features[around.sources][:, self.features.numpy()], CPU)
        return _scores(around, rows, self.slopes, self.offsets)


def _scores(around: Hops, rows: Matrix, slopes: Tensor, offsets: Tensor) -> Tensor:
    each = (rows @ slopes.flatten(1)).unflatten(1, offsets.shape) - offsets
    return torch.stack([around.mean(own, hop) for hop, own in enumerate(each.unbind(1))]).sum(0)


class Table(NamedTuple):
    """The columns that a graph's features were made from."""

    column_of: Ids
    """The column of each feature. Each column is centred, and scaled to a variance of 1."""
    group_of: Ids
    """For each feature, the group of columns that it shares a weight with."""
    weights: Floats
    """The weight of each group, from which the search starts."""
    for_trees: Ids
    """The features of numbers and categories."""


class Design:
    """The labelled `nodes` as the rows of a regression. Building it reads no label."""

    def __init__(self, graph: Graph, nodes: Ids, table: Table, rng: np.random.Generator) -> None:
        self.hops = HOPS if graph.edge_count else 0
        self._around = Hops(graph, nodes, self.hops)
        rows = graph.features[self._around.sources]
        mean, variance, count = _moments(rows)
        # A word of a single row can teach nothing about another.
        self.features = np.flatnonzero((count > 1) & (variance > 1e-10 * mean**2))
        self._group_of, self._start = table.group_of[self.features], _floats(table.weights)
        variance, squares = variance[self.features], np.ones(len(self.features))
        for part_of in (table.column_of[self.features], self._group_of):
            squares /= np.bincount(part_of, squares * variance)[part_of]
        self._mean, self._scale = _floats(mean[self.features]), _floats(squares**0.5)
        self._variance = _floats(variance)
        self._rows = as_matrix(rows[:, self.features], CPU)
        del rows
        self._sample = np.sort(rng.permutation(len(nodes))[:_SEARCH_ROWS])
        self._kernels = self._sample_kernels(graph, nodes[self._sample], rng)

    def _sample_kernels(self, graph: Graph, nodes: Ids, rng: np.random.Generator) -> Tensor:
        """Return each column's kernel at each hop, [columns, hops + 1, nodes, nodes]."""
        around = Hops(graph, nodes, self.hops)
        rows = sp.csc_array(graph.features[around.sources][:, self.features])
        kernels = torch.zeros(len(self._start), self.hops + 1, len(nodes), len(nodes))
        step = max(1, _VALUES_AT_ONCE // len(around.sources))
        for column in np.unique(self._group_of):
            own = np.flatnonzero(self._group_of == column)
            # A wide column is hashed with random signs, which keeps the products of its rows.
            signs = rng.choice([-1, 1], len(own)) * self._scale.numpy()[own]
            sketch = sp.csc_array((signs, (np.arange(len(own)), np.arange(len(own)) % _SKETCH)))
            hashed, centre = rows[:, own] @ sketch, self._mean.numpy()[own] @ sketch
            for part in (slice(at, at + step) for at in range(0, hashed.shape[1], step)):
                values = _floats(hashed[:, part].toarray(order="C") - centre[part])
                for hop, kernel in enumerate(kernels[column]):
                    means = around.mean(values, hop)
                    kernel.addmm_(means, means.T)
        return kernels

    def search(self, targets: Tensor, known: Tensor) -> Weights:
        """Return the weights with the least leave-one-out error on a sample of the `known` rows.

        `targets` are the centred one-hot labels, [nodes, classes].
        """
        kept = known[self._sample].nonzero()[:, 0]
        wanted = targets[self._sample][kept]

        def weights(*logs: Tensor) -> Weights:
            columns, hops, penalty = (each.clamp(-6, 6).exp() for each in logs)
            columns = columns * self._start
            return Weights(columns / columns.sum(), torch.cat([torch.ones(1), hops]), penalty)

        def loss(*logs: Tensor) -> Tensor:
            own = weights(*logs)
            kernel = torch.tensordot(own.columns[:, None] * own.hops, self._kernels)
            kernel = kernel.index_select(0, kept).index_select(1, kept)
            inverse = torch.linalg.inv(kernel + own.penalty * torch.eye(len(kept)))
            # A row's residual without itself, in closed form (Rifkin and Lippert 2007).
            error = ((inverse @ wanted) / inverse.diagonal()[:, None]).square().sum()
            return len(kept) * (error + 1e-6).log() + _PRIOR * torch.cat(logs).square().sum()

        start = [torch.zeros(size) for size in (len(self._start), self.hops, 1)]
        found = weights(*minimised(loss, start, _SEARCH_STEPS))
        # Linked rows are not independent, so all rows want a larger penalty than a sample does.
        return found._replace(penalty=found.penalty * (known.sum() / len(kept)) ** 0.4)

    def solve(self, targets: Tensor, known: Tensor, weights: Weights) -> Ridge:
        """Return the regression of `targets` [nodes, classes] on the `known` rows."""
        scales = (weights.columns[self._group_of, None] * weights.hops).sqrt()
        scales = (scales * self._scale[:, None])[:, :, None]
        parts = targets.split(_CLASSES_AT_ONCE, 1)
        solved = [self._conjugate_gradients(each, known, scales, weights.penalty) for each in parts]
        slopes = scales * torch.cat(solved, 2)
        return Ridge(torch.from_numpy(self.features), slopes, self._offsets(slopes))

    def _offsets(self, slopes: Tensor) -> Tensor:
        return torch.tensordot(self._mean, slopes, 1)

    def _conjugate_gradients(
        self, targets: Tensor, known: Tensor, scales: Tensor, penalty: Tensor
    ) -> Tensor:
        """Solve (ZᵀZ + λI) W = ZᵀY for each class, with the diagonal as the preconditioner."""

        @torch.enable_grad()
        def transposed_times(values: Tensor | None, at: Tensor) -> Tensor:
            """Return Zᵀ·`values` or, without those, ZᵀZ·`at`."""
            slopes = scales * (at := at.detach().requires_grad_())
            scores = _scores(self._around, self._rows, slopes, self._offsets(slopes))
            values = scores.detach() if values is None else values
            return torch.autograd.grad(scores, at, values * known[:, None])[0]

        def dot(left: Tensor, right: Tensor) -> Tensor:
            return (left * right).flatten(0, 1).sum(0).clamp(min=1e-30)

        diagonal = known.sum() * self._variance[:, None, None] * scales**2 + penalty
        solution = torch.zeros(*scales.shape[:2], targets.shape[1])
        residual = transposed_times(targets, solution)
        direction = residual / diagonal
        size = first = dot(residual, direction)
        # Stopping early shrinks the rarest features most, which matters less with many rows.
        for _ in range(25 if len(known) < _MANY_ROWS else 12):
            product = transposed_times(None, direction).add_(direction, alpha=float(penalty))
            step = size / dot(direction, product)
            solution.addcmul_(direction, step)
            scaled = residual.addcmul_(product, -step) / diagonal
            size, before = dot(residual, scaled), size
            if (size <= _TOLERANCE**2 * first + 1e-30).all():
                break
            direction = scaled.addcmul_(direction, size / before)
        return solution


def _moments(rows: Features) -> tuple[Floats, Floats, Ids]:
    """Return each feature's mean, its variance, and its number of nonzero rows."""
    if not sp.issparse(rows):
        return rows.mean(0, np.float64), rows.var(0, np.float64), np.count_nonzero(rows, 0)
    size, width = rows.shape
    mean, square = (np.bincount(rows.indices, rows.data**k, width) / size for k in (1, 2))
    return mean, square - mean**2, np.bincount(rows.indices, minlength=width)


def _floats(values: Features) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(dense(values), np.float32))
