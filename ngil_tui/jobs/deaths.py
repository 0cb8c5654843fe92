"""Explain why a run's process died."""

import signal
from contextlib import suppress
from pathlib import Path


def oom_kills() -> int:
    """Return how many processes Linux has killed for lack of memory since boot, or 0 elsewhere."""
    with suppress(OSError):
        counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
        return int(counters.get("oom_kill", 0))
    return 0


def cause_of_death(code: int, oom_kills_before: int) -> str:
    """Return a sentence that explains a process's exit code, which is negative for a signal.

    `oom_kills_before` is what `oom_kills` returned when the process started.
    """
    if code == -signal.SIGKILL and oom_kills() > oom_kills_before:
        return "Its process was killed by SIGKILL as the system ran out of memory."
    if code < 0:
        name = next((s.name for s in signal.Signals if s == -code), f"signal {-code}")
        return f"Its process was killed by {name}."
    return f"Its process exited with code {code}."
