"""The working methods that `ngil methods --new` writes, for a user to edit."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from engine.data.paths import write_new
from engine.errors import UsageError, unknown
from engine.methods.catalog import BUILT_IN, load_method

_BASES = ("replay", "anchored", "pyg", "network", "method")
PARENTS = (*_BASES, *BUILT_IN)


def write_method(path: str | Path, parent: str) -> Path:
    """Write a method that inherits from `parent`, one of `PARENTS`, to a new file."""
    from engine.methods.gradient import GradientMethod

    if parent not in PARENTS:
        raise UsageError(unknown("parent", parent, PARENTS))
    if Path(path).suffix != ".py":
        raise UsageError(f"A method's file ends in .py, and {path} does not.")
    module, _, base = BUILT_IN.get(parent, "").partition(":")
    if parent in BUILT_IN:
        parent = "extra_loss" if issubclass(load_method(parent), GradientMethod) else "wrapper"
    words = re.findall("[A-Za-z][A-Za-z0-9]*", Path(path).stem)
    name = "".join(word.capitalize() for word in words) + "Method"
    text = files(__name__).joinpath(f"{parent}.txt").read_text("utf-8")
    values = {"name": "My" + name if name in ("Method", "GradientMethod") else name}
    return write_new(path, Template(text).substitute(values, module=module, base=base))
