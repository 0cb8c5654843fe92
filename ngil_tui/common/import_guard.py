"""Detect a user's `engine` or `store` module that hides ngil's package of the same name.

Both names are common, and Python searches a script's own folder first.
"""

from importlib.util import find_spec
from pathlib import Path


def refuse_shadowing() -> None:
    """Raise an ImportError that names the user's module, without importing that module."""
    ours = Path(__file__).resolve().parents[2]
    for name in ("engine", "store"):
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parents[1] != ours:
            raise ImportError(
                f"{spec.origin} hides ngil's own package {name!r}. Rename it, or keep its folder "
                "off Python's path (python -P, and not in PYTHONPATH)."
            )
