"""Kernel mean matching (SEA-ER, Eq. 6): node weights that correct for structural shift."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from engine.data.graph import Floats

Doubles = NDArray[np.float64]
KERNEL_SCALES = (1.0, 0.1, 0.01)


def kernel(left: Floats, right: Floats) -> Doubles:
    """Return the matrix of Σ_α exp(−α‖x − y‖), [n, m], for `left` [n, d] and `right` [m, d]."""
    centre = left.mean(0, dtype=np.float64)
    a, b = left - centre, right - centre
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    distances = np.sqrt(squares.clip(min=0))
    return sum((np.exp(-scale * distances) for scale in KERNEL_SCALES), np.zeros(()))


def match_means(
    now: Floats,
    before: Floats,
    bounds: tuple[float, float],
    solver: str = "scipy",
    sum_tolerance: float | None = None,
) -> Doubles:
    """Return the weights β [nodes] that best match the embeddings `now` to those `before`.

    Both are [nodes, width]. β minimises ½βᵀKβ − κᵀβ within `bounds`, where K is `kernel(now, now)`
    and κ holds the row sums of `kernel(now, before)`. With `sum_tolerance`, which needs the cvxpy
    solver, the mean of β also stays within that distance of 1.
    """
    if np.array_equal(now, before):
        return np.ones(len(now))
    gram, target = kernel(now, now), kernel(now, before).sum(1)
    # Solve for δ = β − 1: the objective then starts at 0, so relative tolerances are tight.
    linear = target - gram.sum(1)
    low, high = bounds[0] - 1, bounds[1] - 1
    if solver == "scipy":
        shift = _solve_with_scipy(gram, linear, low, high)
    else:
        shift = _solve_with_cvxpy(gram, linear, low, high, sum_tolerance)
    return np.clip(1 + shift, *bounds)


def _solve_with_scipy(gram: Doubles, linear: Doubles, low: float, high: float) -> Doubles:
    from scipy.optimize import Bounds, minimize

    def objective(shift: Doubles) -> tuple[float, Doubles]:
        product = gram @ shift
        return float(shift @ (product / 2 - linear)), product - linear

    start = np.zeros(len(linear))
    # SciPy's own BLAS may have loaded just now, after the runner set its limit.
    with threadpool_limits(1, user_api="blas"):
        return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=Bounds(low, high)).x


def _solve_with_cvxpy(
    gram: Doubles, linear: Doubles, low: float, high: float, sum_tolerance: float | None
) -> Doubles:
    import cvxpy

    cp: Any = cvxpy
    shift = cp.Variable(len(linear))
    constraints = [shift >= low, shift <= high]
    if sum_tolerance is not None:
        constraints.append(cp.abs(cp.sum(shift)) <= sum_tolerance * len(linear))
    objective = cp.quad_form(shift, cp.psd_wrap(gram)) / 2 - linear @ shift
    cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.CLARABEL)
    return shift.value
