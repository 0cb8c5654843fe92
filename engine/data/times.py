"""Nodes' times as text."""

from typing import Any

import numpy as np

from engine.data.graph import Times


def span_text(times: Times) -> str:
    first, last = (_time_text(time) for time in (times.min(), times.max()))
    return first if first == last else f"{first} to {last}"


def _time_text(time: Any) -> str:
    if isinstance(time, np.datetime64):
        return str(time).removesuffix("T00:00:00")
    return str(int(time)) if time % 1 == 0 else str(time)
