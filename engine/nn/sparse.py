"""Sparse-dense products through `embedding_bag`, which is faster on a CPU than torch's own."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from engine.data.graph import Csr, Features

_DENSE_FROM = 0.15
"""A dense product is faster once this share of the entries is nonzero."""
_DENSITY_SAMPLE_ROWS = 2048
_FEW_OUTPUTS, _MANY_ROWS = 16, 128


class SparseMatrix:
    """A constant CSR matrix. `matrix @ dense` is differentiable in `dense`."""

    def __init__(self, csr: Csr, device: torch.device) -> None:
        self.csr, self.device = csr, device
        self.shape: tuple[int, int] = csr.shape
        self._columns = _as_tensor(csr.indices, device)
        self._offsets = _as_tensor(csr.indptr, device).to(self._columns.dtype)
        self._values = _as_tensor(csr.data, device)
        self._heads: dict[int, SparseMatrix] = {}

    @cached_property
    def transposed(self) -> "SparseMatrix":
        """The transpose, which is cached because every backward pass needs it."""
        return SparseMatrix(self.csr.T.tocsr(), self.device)

    def head(self, rows: int) -> "SparseMatrix":
        """Return the first `rows` rows. The result is cached."""
        if rows == self.shape[0]:
            return self
        if rows not in self._heads:
            self._heads[rows] = SparseMatrix(self.csr[:rows], self.device)
        return self._heads[rows]

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(dense, self)

    def _times(self, dense: Tensor) -> Tensor:
        # Detached, or embedding_bag also builds what its own backward pass would need.
        return embedding_bag(
            self._columns,
            dense.detach().contiguous(),
            self._offsets,
            mode="sum",
            per_sample_weights=self._values.to(dense.dtype),
            include_last_offset=True,
        )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix = matrix
        return matrix._times(dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # This product is itself differentiable, so second derivatives work too.
        return ctx.matrix.transposed @ gradient, None


class _ScaledRows(SparseMatrix):
    """The product diag(scales)·matrix, kept as its two factors."""

    def __init__(self, matrix: SparseMatrix, scales: Tensor) -> None:
        self.matrix, self.scales, self.shape = matrix, scales, matrix.shape

    def head(self, rows: int) -> SparseMatrix:
        return _ScaledRows(self.matrix.head(rows), self.scales[:rows])

    def __matmul__(self, dense: Tensor) -> Tensor:
        return self.scales[:, None] * (self.matrix @ dense)


Matrix = Tensor | SparseMatrix


def project(x: Matrix, weight: Tensor) -> Tensor:
    """Return `x @ weight`. With few outputs it uses the transposes, up to four times faster."""
    if isinstance(x, Tensor) and weight.shape[1] <= _FEW_OUTPUTS and len(x) >= _MANY_ROWS:
        return (weight.T.contiguous() @ x.T).T.contiguous()
    return x @ weight


def transposed(matrix: Matrix) -> Matrix:
    """Return the transpose of a sparse or dense matrix."""
    return matrix.transposed if isinstance(matrix, SparseMatrix) else matrix.T


def scale_rows(matrix: Matrix, scales: Tensor) -> Matrix:
    """Return diag(scales)·matrix. Products with the result are differentiable in `scales`."""
    if isinstance(matrix, SparseMatrix):
        return _ScaledRows(matrix, scales)
    return scales[:, None] * matrix


def as_matrix(features: Features, device: torch.device) -> Matrix:
    """Return `features` as a sparse or dense matrix, whichever multiplies faster.

    The result may share memory with `features`.
    """
    if sp.issparse(features):
        is_dense = features.nnz >= _DENSE_FROM * features.shape[0] * features.shape[1]
        return as_dense(features, device) if is_dense else SparseMatrix(features, device)
    sample = features[:: len(features) // _DENSITY_SAMPLE_ROWS + 1]
    if np.count_nonzero(sample) < _DENSE_FROM * sample.size:
        return SparseMatrix(sp.csr_array(features), device)
    return _as_tensor(features, device)


def _as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a tensor, copying it only if it is read-only or not contiguous."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)


def as_dense(features: Features, device: torch.device) -> Tensor:
    """Return a dense copy of `features` on `device`."""
    array = features.toarray() if sp.issparse(features) else np.array(features)
    return torch.from_numpy(array).to(device)


def first_rows(matrix: Matrix, rows: int) -> Matrix:
    """Return the first `rows` rows of a sparse or dense matrix."""
    return matrix.head(rows) if isinstance(matrix, SparseMatrix) else matrix[:rows]
