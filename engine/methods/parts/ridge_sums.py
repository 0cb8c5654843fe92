"""The running sums of a weighted least-squares fit, and the fits that they determine."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

_STRIP = 256
_PROBES = 32
_LEAST_PENALTY = 1e-7
"""A row. Single precision does not resolve less."""


@dataclass(frozen=True)
class Fit:
    weights: Tensor
    """[width, classes]"""
    penalty: float
    freedom: float
    """The effective number of parameters a class: the trace of the hat matrix."""
    noise: float
    """The squared error of a row over all classes, corrected for `freedom`."""


class Sums:
    """ZᵀΩZ and ZᵀΩY, for rows Z, one-hot labels Y and the rows' weights Ω.

    The first is symmetric, so it is held as horizontal strips that begin at the diagonal. That
    halves both the state and the work.
    """

    def __init__(self, width: int, classes: int, kept: dict[str, Any], device: torch.device):
        """Goes on from `kept`, an earlier `state()` or empty, whose tensors it takes over."""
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
        """The strips with a checkpoint of them, and the square and its factor that a solve adds."""
        return 4 * width * (width + _STRIP), 8 * width**2

    def state(self) -> dict[str, Any]:
        tensors = {"gram": [s.cpu() for s in self.gram], "class_sums": self.class_sums.cpu()}
        return tensors | {"rows": self.rows, "mass": self.mass}

    def add(self, rows: Tensor, labels: Tensor, weights: Tensor) -> None:
        roots = weights.sqrt()[:, None]
        scaled = rows * roots
        self.penalise(scaled)
        self.class_sums += scaled.T @ (one_hot(labels, self.class_sums.shape[1]) * roots)
        self.rows += len(rows)
        self.mass += float(weights.double().sum())

    def penalise(self, rows: Tensor) -> None:
        """Add ‖rows·W‖² to the loss."""
        for index, strip in enumerate(self.gram):
            rest = rows[:, index * _STRIP :]
            strip.addmm_(rest[:, :_STRIP].T, rest)

    def solve(self, penalty: float) -> Fit:
        """`penalty` is on the scale where a row weighs 1 on average. A tiny one may be raised."""
        width, classes = self.class_sums.shape
        if not self.rows:
            return Fit(torch.zeros_like(self.class_sums), penalty, 0.0, 1.0)
        mean_weight = self.mass / self.rows
        penalty = max(penalty, _LEAST_PENALTY * self.rows)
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
        """The Cholesky factor of the Gram matrix plus `ridge`, unless rounding left it singular."""
        width = len(self.class_sums)
        matrix = self.class_sums.new_empty(width, width)
        for start, strip in zip(range(0, width, _STRIP), self.gram, strict=True):
            matrix[start:, start : start + _STRIP] = strip.T
            matrix[start : start + _STRIP, start:] = strip
        matrix.diagonal().add_(ridge)
        # The transpose is the same matrix in LAPACK's layout.
        factor, failed = torch.linalg.cholesky_ex(matrix.T)
        return None if failed else factor
