"""Format numbers, option values and users' text as plain strings."""

import re
from typing import Any

MISSING = "–"
UPPER_BOUND_NOTE = "† is an upper bound: it trains on all labels so far."
TASK_GIVEN_NOTE = "§ leans on the test graph: it is told which test nodes share a task."
LOCAL_NOTE = "The local view lets a model read the task id from the test graph, as in CGLB and CaT."
TRACK_HELP = "Also send options, losses and scores to tensorboard or wandb."
KEY_FLAGS = (
    *("method", "dataset", "protocol", "recipe", "seed", "seeds"),
    *("backbone", "hidden", "epochs", "lr", "threads", "device"),
)
"""The options of a run that have a flag of their own. The others are given with `--set`."""
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, *, lines: bool = False) -> str:
    """Return `text` with control characters escaped, so that a terminal does not act on them.

    With `lines`, newlines and tabs are kept.
    """
    kept = "\n\t" if lines else ""
    return _CONTROLS.sub(
        lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], text
    )


def score(value: float | None, *, signed: bool = False, decimals: int = 1) -> str:
    """Format a score, or a dash for None. With `signed`, a positive score starts with `+`."""
    if value is None:
        return MISSING
    return f"{value:{'+' if signed and round(value, decimals) else ''}z.{decimals}f}"


def duration(seconds: float) -> str:
    """Format `seconds` as `4.2s`, `3m05s` or `1h20m`."""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def size(count: float) -> str:
    """Format a number of bytes as `512 B` or `1.5 MiB`."""
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def counted(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural: `1 run`, `1,200 runs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def class_name(name: str) -> str:
    """Return a class's name for a sentence. One that is a number gets the word class before it."""
    return f"class {name}" if re.fullmatch(r"[-+.\d]+", name) else name


def value_text(value: Any) -> str:
    """Format an option's value in the syntax that `--set` accepts."""
    if isinstance(value, list):
        return f"[{','.join(map(value_text, value))}]"
    if isinstance(value, str):
        ambiguous = re.search(
            r"[,\[\]]|^[-+.\d]+(e[-+]?\d+)?$|^(true|false|none|null)$", value, re.I
        )
        return f'"{value}"' if ambiguous else value
    return str(value).lower()


def short_name(name_or_path: str) -> str:
    """Return the last part of a path. A plain name is returned unchanged."""
    return name_or_path.rpartition("/")[2]
