"""Paired t tests and Holm's correction, without SciPy, which is slow to load."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

FEWEST_PAIRS = 3
LEVEL = 0.05
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Difference:
    n: int
    """The seeds that both sides have."""
    mean: float | None
    low: float | None = None
    high: float | None = None
    """The 95% interval of this difference alone."""
    p: float | None = None
    p_holm: float | None = None

    @property
    def verdict(self) -> str:
        if self.mean is None or self.n < FEWEST_PAIRS:
            return "too few seeds"
        if self.p_holm is None:
            return "equal" if abs(self.mean) < _ROUNDING else "no spread"
        if self.p_holm >= LEVEL:
            return "unclear"
        return "higher" if self.mean > 0 else "lower"


def against(
    baseline: Mapping[int, float], others: Sequence[Mapping[int, float]]
) -> list[Difference]:
    """Each of `others` minus `baseline`, by seed, as one family of tests."""
    found = [
        _paired([v - baseline[s] for s, v in each.items() if s in baseline]) for each in others
    ]
    ranked = sorted((d.p, place) for place, d in enumerate(found) if d.p is not None)
    corrected = 0.0
    for rank, (p, place) in enumerate(ranked):
        corrected = max(corrected, min(p * (len(ranked) - rank), 1.0))
        found[place] = replace(found[place], p_holm=corrected)
    return found


def _paired(changes: list[float]) -> Difference:
    n, mean = len(changes), statistics.fmean(changes) if changes else None
    # Scores are counts of nodes, so equal changes can be chance: they prove no zero variance.
    if mean is None or n < FEWEST_PAIRS or (deviation := statistics.stdev(changes)) < _ROUNDING:
        return Difference(n, mean)
    error = deviation / math.sqrt(n)
    margin = _critical_t(n - 1) * error
    return Difference(n, mean, mean - margin, mean + margin, _both_tails(mean / error, n - 1))


def _both_tails(t: float, freedom: int) -> float:
    """P(|T| > |t|) for Student's T, from whichever side its series converges quickly."""
    near, far = freedom / (freedom + t * t), t * t / (freedom + t * t)
    if abs(t) > 2:
        return _incomplete_beta(near, far, freedom / 2, 0.5)
    return 1 - _incomplete_beta(far, near, 0.5, freedom / 2)


def _incomplete_beta(x: float, rest: float, a: float, b: float) -> float:
    """I_x(a, b) = xᵃ(1 − x)ᵇ / (a B(a, b)) · ₂F₁(a + b, 1; a + 1; x), where `rest` is 1 − x."""
    total, term, k = 0.0, 1.0, 0
    while total + term != total:
        total += term
        term *= x * (a + b + k) / (a + 1 + k)
        k += 1
    inverse_beta = math.exp(math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b))
    return x**a * rest**b * inverse_beta / a * total


@cache
def _critical_t(freedom: int) -> float:
    low, high = 1.9, 13.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _both_tails(middle, freedom) > LEVEL else (low, middle)
    return low
