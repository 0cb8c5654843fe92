"""Node times: their array types, and their display as text."""

from typing import Any

import numpy as np

from engine.data.graph import Times


def as_times(values: Times) -> Times:
    """Return numbers or dates as int64, float64 or datetime64[s]."""
    return values.astype({"M": "datetime64[s]", "f": "float64"}.get(values.dtype.kind, "int64"))


def span_text(times: Times) -> str:
    """Return the range of `times` as text, such as "2019 to 2021". All must be known."""
    first, last = (_time_text(time) for time in (times.min(), times.max()))
    return first if first == last else f"{first} to {last}"


def _time_text(time: Any) -> str:
    if isinstance(time, np.datetime64):
        return str(time).removesuffix("T00:00:00")
    return str(int(time)) if time % 1 == 0 else str(time)
