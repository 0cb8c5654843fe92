"""Paired t tests between groups of seeds, with Holm's correction for multiple comparisons."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

FEWEST_PAIRS = 3
LEVEL = 0.05
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Difference:
    """The mean paired difference of one metric between two groups, and its two-sided t test.

    The interval and the p-values are None if there are too few pairs, or if they do not vary.
    """

    n: int
    """The number of seeds that both groups have."""
    mean: float | None
    low: float | None = None
    high: float | None = None
    """`low` and `high` bound the 95% confidence interval, with no correction for other tests."""
    p: float | None = None
    p_holm: float | None = None

    @property
    def verdict(self) -> str:
        """Return the conclusion: higher, lower, unclear, equal, no spread or too few seeds."""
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
    """Test each of `others` against `baseline`, and return the differences in the same order.

    Each mapping gives a metric's value by seed. Holm's correction covers all of these tests.
    """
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
    # Scores are discrete, so equal differences can occur by chance. No test is made of them.
    if mean is None or n < FEWEST_PAIRS or (deviation := statistics.stdev(changes)) < _ROUNDING:
        return Difference(n, mean)
    # SciPy is slow to import, so it loads only when there is something to test.
    from scipy.special import stdtr, stdtrit

    error = deviation / math.sqrt(n)
    margin = float(stdtrit(n - 1, 1 - LEVEL / 2)) * error
    p = 2 * float(stdtr(n - 1, -abs(mean / error)))
    return Difference(n, mean, mean - margin, mean + margin, p)
