"""Node times: their array types, and their display as text."""

from typing import Any

import numpy as np

from engine.data.graph import Dataset, Seconds, Times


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


def as_seconds(times: Times) -> Seconds:
    """Return numbers as they are, and dates as seconds from 1970."""
    return np.where(np.isnan(times), np.nan, times.astype(np.float64))


def from_seconds(seconds: Seconds, dated: bool) -> Times:
    """Return `seconds` as dates, or else as numbers, which are integers if all are whole."""
    if dated:
        return seconds.astype("datetime64[s]")
    is_whole = (seconds % 1 == 0).all() and np.abs(seconds).max(initial=0) < 2**63
    return seconds.astype(np.int64) if is_whole else seconds


def node_times(dataset: Dataset) -> Times | None:
    """Return each node's own time or, where it has none, the time of its first edge."""
    if dataset.time is None or dataset.edge_time is None:
        return dataset.time
    own, first = as_seconds(dataset.time), np.full(dataset.graph.size, np.nan)
    np.fmin.at(first, dataset.graph.ends()[0], dataset.edge_time)
    return from_seconds(np.where(np.isnan(own), first, own), dataset.time.dtype.kind == "M")
