"""The sufficient statistics of weighted ridge regression, and its solver."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

_STRIP = 256
_PROBES = 32
_MIN_PENALTY = 1e-7
"""The penalty is at least this times the number of rows. A smaller one is lost in float32."""


@dataclass(frozen=True)
class Fit:
    """The solution of a ridge regression."""

    weights: Tensor
    """The coefficients, [width, classes]."""
    penalty: float
    """The λ that was used, which may be larger than the one requested."""
    freedom: float
    """The effective degrees of freedom for each class: the trace of the hat matrix."""
    noise: float
    """The residual variance of a row, summed over classes and corrected for `freedom`."""


class Sums:
    """The running sums ZᵀΩZ and ZᵀΩY, for rows Z, one-hot labels Y and row weights Ω.

    ZᵀΩZ is symmetric, so only its upper part is stored, as horizontal strips that begin at the
    diagonal. That halves both the state and the work.
    """

    def __init__(self, width: int, classes: int, kept: dict[str, Any], device: torch.device):
        """Continue from `kept`, an earlier `state()` or {}. Its tensors may be changed in place."""
        shapes = [(min(_STRIP, rest), rest) for rest in range(width, 0, -_STRIP)]
        strips = kept.get("gram") or [torch.zeros(shape) for shape in shapes]
        self.gram: list[Tensor] = [strip.to(device) for strip in strips]
        by_class = kept.get("class_sums", torch.zeros(width, 0)).to(device)
        self.class_sums = pad(by_class, (0, classes - by_class.shape[1]))
        self.rows: int = kept.get("rows", 0)
        self.mass: float = kept.get("mass", 0.0)
        """The sum of the rows' weights."""

    @staticmethod
    def working_bytes(width: int) -> tuple[int, int]:
        """Return the bytes of the strips with their checkpoint, and the extra bytes of a solve."""
        return 4 * width * (width + _STRIP), 4 * width**2

    @staticmethod
    def state_bytes(width: int, classes: int) -> int:
        """Return the bytes of `state()`."""
        gram = sum(min(_STRIP, rest) * rest for rest in range(width, 0, -_STRIP))
        return 4 * (gram + width * classes) + 16

    def state(self) -> dict[str, Any]:
        """Return the sums as a dict of CPU tensors and numbers, for the method's `memory`."""
        tensors = {"gram": [s.cpu() for s in self.gram], "class_sums": self.class_sums.cpu()}
        return tensors | {"rows": self.rows, "mass": self.mass}

    def add(self, rows: Tensor, labels: Tensor, weights: Tensor) -> None:
        """Add `rows` [n, width] with their `labels` [n] and `weights` [n]."""
        roots = weights.sqrt()[:, None]
        scaled = rows * roots
        self.penalise(scaled)
        self.class_sums += scaled.T @ (one_hot(labels, self.class_sums.shape[1]) * roots)
        self.rows += len(rows)
        self.mass += float(weights.double().sum())

    def penalise(self, rows: Tensor) -> None:
        """Add ‖rows·W‖² to the loss, for `rows` [n, width] and the coefficients W."""
        for index, strip in enumerate(self.gram):
            rest = rows[:, index * _STRIP :]
            strip.addmm_(rest[:, :_STRIP].T, rest)

    def solve(self, penalty: float) -> Fit:
        """Solve (ZᵀΩZ + λI) W = ZᵀΩY, where λ is `penalty` times the mean row weight.

        The penalty is raised if it is too small for the system to be solved in float32.
        """
        width, classes = self.class_sums.shape
        if not self.rows:
            return Fit(torch.zeros_like(self.class_sums), penalty, 0.0, 1.0)
        mean_weight = self.mass / self.rows
        penalty = max(penalty, _MIN_PENALTY * self.rows)
        while (factor := self._factor(penalty * mean_weight)) is None:
            penalty *= 10
        ridge = penalty * mean_weight

        # Hutchinson's estimate of the trace of the inverse costs a few more right-hand sides.
        signs = 2 * np.random.RandomState(0).randint(2, size=(width, _PROBES)) - 1
        sides = torch.cat([self.class_sums, torch.from_numpy(signs).to(factor)], 1)
        halfway = torch.linalg.solve_triangular(factor, sides, upper=False)
        weights = torch.linalg.solve_triangular(factor.T, halfway[:, :classes], upper=True)
        squares = halfway.double().square().sum(0)
        freedom = min(max(width - ridge * float(squares[classes:].mean()), 1), self.rows)
        error = self.mass - float(squares[:classes].sum()) - ridge * float(weights.square().sum())
        noise = max(error / mean_weight, 0) / max(self.rows - freedom, 1)
        return Fit(weights.contiguous(), penalty, freedom, noise)

    def _factor(self, ridge: float) -> Tensor | None:
        """Return the Cholesky factor of ZᵀΩZ + ridge·I, or None if it is numerically singular."""
        width = len(self.class_sums)
        matrix = self.class_sums.new_empty(width, width)
        for start, strip in zip(range(0, width, _STRIP), self.gram, strict=True):
            matrix[start : start + _STRIP, start:] = strip
        matrix.diagonal().add_(ridge)
        # In LAPACK's layout these are the lower triangle, which alone is read, and is overwritten.
        factor, failed = matrix.T, matrix.new_zeros((), dtype=torch.int32)
        torch.linalg.cholesky_ex(factor, out=(factor, failed))
        return None if failed else factor
