"""The gradient of each of several groups of nodes, from one pass over all of them.

A linear layer's gradient is a sum over its rows, of input ⊗ error. Where each group has its own
copy of its receptive field, the sum over a group's rows is that group's gradient.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from engine.data.graph import Csr, Ids
from engine.nn.backbone import Stack
from engine.nn.dense import product
from engine.nn.edges import Edges, selection
from engine.nn.field import Chain, Field, Hop
from engine.nn.gradients import trainable
from engine.nn.layers import Linear
from engine.nn.sparse import Matrix, SparseMatrix


class AllRows:
    """One parameter's gradients G, as `values` [groups, *the parameter's shape]."""

    def __init__(self, values: Tensor) -> None:
        self.values = values

    def times(self, vector: Tensor) -> Tensor:
        """Return each group's inner product with `vector`, which has the parameter's shape."""
        return self.values.flatten(1) @ vector.flatten()

    def gram(self) -> Tensor:
        """Return the groups' inner products with each other, [groups, groups]."""
        return self.values.flatten(1) @ self.values.flatten(1).T

    def sum(self, weights: Tensor) -> Tensor:
        """Return the sum of the gradients, each times its group's weight."""
        return (weights @ self.values.flatten(1)).view(self.values.shape[1:])


class UsedRows(AllRows):
    """The same for a weight with sparse `inputs`, each row of which belongs to one of `owners`.

    `values` has a row only for each feature and group that uses it.
    """

    def __init__(self, inputs: Csr, owners: Ids, groups: int, device: torch.device) -> None:
        keys = inputs.indices.astype(np.int64) * groups + owners.repeat(np.diff(inputs.indptr))
        used, places = np.unique(keys, return_inverse=True)
        parts = inputs.data, places.astype(inputs.indptr.dtype), inputs.indptr
        self.inputs = SparseMatrix(sp.csr_array(parts, (len(owners), len(used))).T.tocsr(), device)
        """Its product with the layer's errors is `values`."""
        self._features = Edges(selection(used // groups, inputs.shape[1], device))
        self._owners = selection(used % groups, groups, device)

    def times(self, vector: Tensor) -> Tensor:
        return (self._owners.transposed @ self._features.dots(self.values, vector)[:, None])[:, 0]

    @cached_property
    def _pairs(self) -> tuple[Edges, SparseMatrix]:
        """The pairs of rows for the same feature, and the matrix that sums them to half of GGᵀ."""
        features, owners, device = self._features.matrix.csr, self._owners.csr, self._owners.device
        pairs, groups = sp.triu(features @ features.T, format="csr"), owners.shape[1]
        left, right = pairs.tocoo().coords
        cells = owners.indices[left] * groups + owners.indices[right], np.arange(pairs.nnz)
        shares = np.where(left == right, 0.5, 1).astype(np.float32)
        sums = sp.csr_array((shares, cells), (groups**2, pairs.nnz))
        return Edges(SparseMatrix(pairs, device)), SparseMatrix(sums, device)

    def gram(self) -> Tensor:
        pairs, sums = self._pairs
        half = (sums @ pairs.dots(self.values, self.values)[:, None]).view(
            self._owners.shape[1], -1
        )
        return half + half.T

    def sum(self, weights: Tensor) -> Tensor:
        return self._features.sums(weights[self._owners.columns], self.values, to_sources=True)


class GroupGradients:
    """Computes the gradients of a `model` that it `supports`, for the targets of each field."""

    def __init__(self, model: Stack, fields: Sequence[Field]) -> None:
        self._model, self._field, self._groups = model, _joined(fields, model.device), len(fields)
        depths = zip(*([hop.targets for hop in field.hops] for field in fields), strict=True)
        self._sizes = {sum(sizes): sizes for sizes in depths}
        """The rows of each group in a layer, by their total, as no group's rows ever grow."""
        self._of_groups = {
            total: selection(_owners(sizes), len(sizes), model.device).transposed
            for total, sizes in self._sizes.items()
        }
        self._fixed: dict[Linear, Tensor | UsedRows] = {}

    @staticmethod
    def supports(model: nn.Module) -> TypeGuard[Stack]:
        """Return whether `model` is a built-in backbone that has only linear layers to train."""
        own = [*model.parameters()]
        is_linear = (isinstance(m, Linear) or not [*m.parameters(False)] for m in model.modules())
        return type(model) is Stack and len(own) == len(trainable(model)) and all(is_linear)

    def __call__(self, value: Callable[[Tensor], Tensor]) -> list[AllRows]:
        """Return each parameter's gradients of value(logits), a sum over all groups' targets."""
        inputs: dict[Linear, Tensor | UsedRows] = {}
        outputs = []

        def record(layer: Linear, arguments: Any, output: Tensor) -> Tensor:
            inputs[layer] = self._inputs(layer, *arguments)
            outputs.append(output)
            return output.clone()  # The activation works in place.

        with ExitStack() as hooks:
            for module in self._model.modules():
                if isinstance(module, Linear):
                    hooks.enter_context(module.register_forward_hook(record))
            total = value(self._model(self._field))
        found: dict[Tensor | None, AllRows] = {}
        for (layer, x), errors in zip(
            inputs.items(), torch.autograd.grad(total, outputs), strict=True
        ):
            found[layer.bias] = AllRows(self._of_groups[len(errors)] @ errors)
            if isinstance(x, UsedRows):
                x.values, found[layer.weight] = x.inputs @ errors, x
            else:
                sizes = self._sizes[len(errors)]
                each = map(product, x.T.split(sizes, 1), errors.split(sizes))
                found[layer.weight] = AllRows(torch.stack([*each]))
        return [
            found.get(p) or AllRows(p.new_zeros(self._groups, *p.shape))
            for p in self._model.parameters()
        ]

    def _inputs(self, layer: Linear, x: Matrix, hop: Hop | None = None) -> Tensor | UsedRows:
        """Return what `layer` multiplies by its weight, with a row for each of its outputs."""
        if layer in self._fixed:
            return self._fixed[layer]
        rows: Any = x.detach() if isinstance(x, Tensor) else x.csr
        for each in _steps(hop) if hop else []:
            rows = (each.operator if isinstance(x, Tensor) else each.operator.csr) @ rows
        if not isinstance(x, Tensor):
            rows = UsedRows(rows, _owners(self._sizes[rows.shape[0]]), self._groups, x.device)
        if not (isinstance(x, Tensor) and x.requires_grad):
            self._fixed[layer] = rows
        return rows


class _JoinedHop(Hop):
    """Several `hops` side by side. The targets come first among the sources of each."""

    def __init__(self, hops: Sequence[Hop], features: Matrix, device: torch.device) -> None:
        blocks = sp.block_diag([hop.operator.csr for hop in hops], "csr")
        super().__init__(SparseMatrix(blocks, device), features)
        is_own = np.concatenate([np.arange(hop.sources) < hop.targets for hop in hops])
        self._own = selection(np.flatnonzero(is_own), self.sources, device)
        self._own_features: SparseMatrix | None = None

    def own(self, x: Matrix) -> Any:
        if isinstance(x, Tensor):
            return self._own @ x
        self._own_features = self._own_features or SparseMatrix(self._own.csr @ x.csr, x.device)
        return self._own_features


def _joined(fields: Sequence[Field], device: torch.device) -> Field:
    """Return one field with a separate copy of each of `fields`, one after another."""
    parts = [field.features for field in fields]
    sparse = [part.csr for part in parts if isinstance(part, SparseMatrix)]
    features: Matrix
    if len(sparse) == len(parts):
        features = SparseMatrix(sp.vstack(sparse, "csr"), device)
    else:
        features = torch.cat([part.to_dense() for part in parts])
    hops: list[Hop] = []
    for layer in zip(*(field.hops for field in fields), strict=True):
        steps: list[Hop] = [
            _JoinedHop(each, features, device) for each in zip(*map(_steps, layer), strict=True)
        ]
        hops.append(Chain(steps) if steps[1:] else steps[0])
    return Field(features, hops, hops[-1].targets, np.concatenate([f.sources for f in fields]))


def _steps(hop: Hop) -> list[Hop]:
    return hop.hops if isinstance(hop, Chain) else [hop]


def _owners(sizes: Sequence[int]) -> Ids:
    return np.arange(len(sizes)).repeat(sizes)
