"""Calibrate a model's confidence on validation nodes, and flag nodes that are unlike them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from engine.data.graph import Floats, Ids
from engine.errors import UsageError

DEFAULT_FALSE_ALARMS = 0.05
_MOST_NODES = 2000
_LOG2_RANGE, _HALVINGS = 16.0, 12
_LEAST_ODDS_AGAINST, _NEWTON_STEPS = 1e-12, 25
_PRIOR_WEIGHT = 20
"""Weights of 10 to 30 gave the best cross-validated loss on 50 to 400 validation nodes."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """Temperature scaling (Guo et al. 2017), then Platt scaling of the likeliest class's odds."""

    temperature: float
    slope: float
    intercept: float
    top_logits: Floats
    """The validation nodes' largest logits among all classes, in rising order."""

    @classmethod
    def fit(cls, logits: Floats, masked: Floats, labels: Ids) -> Self | None:
        """Fit to the validation nodes, or return None if none has a class that the model knows.

        `masked` are the `logits` with −∞ for the classes that do not compete for a node.
        """
        known = np.flatnonzero(labels < logits.shape[1])
        known = known[np.isfinite(masked[known, labels[known]]) & (logits[known] < np.inf).all(1)]
        if not len(known):
            return None
        nodes = known[np.linspace(0, len(known) - 1, min(len(known), _MOST_NODES), dtype=int)]
        top_logits = np.sort(logits[nodes].max(1)).astype(np.float32)
        masked, labels = masked[nodes], labels[nodes]
        temperature = _temperature(masked.astype(np.float64), labels)
        line = _platt(_log_odds(masked, temperature), masked.argmax(1) == labels)
        return cls(temperature, line[0], line[1], top_logits)

    def confidence(self, logits: Floats) -> NDArray[np.float64]:
        """Return the calibrated probability of each row's likeliest class."""
        return _sigmoid(self.slope * _log_odds(logits, self.temperature) + self.intercept)

    def is_unknown(self, top_logits: Floats, false_alarms: float) -> NDArray[np.bool_]:
        """Flag the lowest of `top_logits`, and so at most `false_alarms` of known classes' nodes.

        The threshold is the split conformal one (Vovk et al. 2005), so the rate holds on average.
        """
        count = len(self.top_logits)
        if not (rank := int(false_alarms * (count + 1))):
            raise UsageError(
                f"The model was calibrated on {count:,} validation nodes, too few for a false "
                f"alarm rate of {false_alarms:g}. Give {1 / (count + 1) + 5e-5:.4f} or more."
            )
        return top_logits < self.top_logits[rank - 1]

    def as_state(self) -> dict[str, Any]:
        """Return the calibration as numbers and a tensor, for a checkpoint."""
        return vars(self) | {"top_logits": torch.from_numpy(self.top_logits)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Invert `as_state`."""
        return cls(
            state["temperature"], state["slope"], state["intercept"], state["top_logits"].numpy()
        )


def _temperature(logits: NDArray[np.float64], labels: Ids) -> float:
    """Return the temperature with the least cross-entropy, whose slope rises with its inverse."""
    rows, gaps = np.arange(len(labels)), logits - logits.max(1, keepdims=True)
    finite = np.nan_to_num(gaps, neginf=0)
    others = gaps.copy()
    others[rows, labels] = -np.inf
    # If all nodes are right, the best temperature is 0. So, as in Platt scaling, a share of
    # 1 / (n + 2) of each label goes to the likeliest other class.
    share = 1 / (len(labels) + 2)
    wanted = ((1 - share) * gaps[rows, labels] + share * finite[rows, others.argmax(1)]).sum()
    low, high = -_LOG2_RANGE, _LOG2_RANGE
    for _ in range(_HALVINGS):
        weights = np.exp(gaps * 2 ** (middle := (low + high) / 2))
        is_too_sharp = ((weights * finite).sum(1) / weights.sum(1)).sum() > wanted
        low, high = (low, middle) if is_too_sharp else (middle, high)
    return 2 ** -((low + high) / 2)


def _log_odds(logits: Floats, temperature: float) -> NDArray[np.float64]:
    """Return the log-odds of each row's likeliest class against all others."""
    gaps = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return -np.log(np.maximum(np.exp(gaps / temperature).sum(1) - 1, _LEAST_ODDS_AGAINST))


def _sigmoid(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -values))


def _platt(log_odds: NDArray[np.float64], right: NDArray[np.bool_]) -> list[float]:
    """Return the slope and the intercept of a logistic regression of `right`, by Newton's method.

    A normal prior keeps the line near (1, 0) unless many nodes speak against that.
    """
    targets = np.where(right, len(right) + 1, 1) / (len(right) + 2)
    inputs, start = np.column_stack([log_odds, np.ones(len(right))]), np.array([1.0, 0.0])

    def loss(line: NDArray[np.float64]) -> float:
        outputs, prior = inputs @ line, _PRIOR_WEIGHT * ((line - start) ** 2).sum() / 2
        return (np.logaddexp(0, outputs) - targets * outputs).sum() + prior

    line = start
    for _ in range(_NEWTON_STEPS):
        shares = _sigmoid(inputs @ line)
        gradient = inputs.T @ (shares - targets) + _PRIOR_WEIGHT * (line - start)
        curvature = (inputs.T * shares * (1 - shares)) @ inputs + _PRIOR_WEIGHT * np.eye(2)
        step = np.linalg.solve(curvature, gradient)
        if np.abs(step).max() < 1e-4:
            break
        while loss(line - step) > loss(line):
            step /= 2
        line = line - step
    return line.tolist()
