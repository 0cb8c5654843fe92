"""`engine` and `store` are common names, and Python looks in a script's own folder first."""

from importlib.util import find_spec
from pathlib import Path


def refuse_shadowing() -> None:
    """Raise an ImportError of one line if a user's module hides ours. Theirs is not run."""
    ours = Path(__file__).resolve().parents[2]
    for name in ("engine", "store"):
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parents[1] != ours:
            raise ImportError(
                f"{spec.origin} hides ngil's own package {name!r}. Rename it, or keep its folder "
                "off Python's path (python -P, and not in PYTHONPATH)."
            )
