"""Cut a graph's times into periods."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from engine.data.graph import Times
from engine.data.times import span_text
from engine.errors import UsageError


def period_starts(times: Times, periods: int | Sequence[int | float | str]) -> Times:
    """Where each period but the first begins. Each holds at least one of `times`."""
    values, counts = np.unique(times, return_counts=True)
    if isinstance(periods, int):
        return values[_even_cuts(counts, min(periods, len(values)))]

    starts = np.array([_as_time(boundary, times) for boundary in periods])
    if any(earlier >= later for earlier, later in pairwise(starts)):
        raise UsageError(f"periods = {periods} must rise. List each boundary once, earliest first.")
    filled = np.bincount(np.searchsorted(starts, values, "right"), minlength=len(starts) + 1)
    if not filled.all():
        raise UsageError(
            f"periods = {periods} leaves period {filled.argmin() + 1} without a labelled node. "
            f"Each boundary begins a new period, and the times are {span_text(times)}."
        )
    return starts


def _even_cuts(counts: np.ndarray, parts: int) -> list[int]:
    """Give each part in turn the nearest to an equal share of what is left."""
    before, cuts = np.concatenate([[0], np.cumsum(counts)]), [0]
    for left in range(parts, 1, -1):
        first, last = cuts[-1] + 1, len(counts) - left + 1
        target = before[cuts[-1]] + (before[-1] - before[cuts[-1]]) / left
        cuts.append(first + int(np.abs(before[first : last + 1] - target).argmin()))
    return cuts[1:]


def _as_time(boundary: int | float | str, times: Times) -> Any:
    """Among dates, 2020 and 2020-06 mean the first moment of that year and month."""
    dated = times.dtype.kind == "M"
    if not dated and not isinstance(boundary, str):
        return boundary
    if dated and re.fullmatch(r"[0-9]{4}(-[-0-9T:]+)?", str(boundary)):
        try:
            return np.datetime64(str(boundary), "s")
        except ValueError:
            pass
    raise UsageError(
        f"Cannot use {boundary!r} in periods: this graph's times are {span_text(times)}. "
        f"Write each boundary as {'a date, as in 2020-06-30' if dated else 'a number'}."
    )
