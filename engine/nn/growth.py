"""Record how a model gained its modules, so that a new one can be given the same.

A checkpoint holds tensors, and no code. So it lists the calls that added modules, and they are
made again before the tensors are loaded.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from torch import nn

F = TypeVar("F", bound=Callable[..., Any])
Call = tuple[str, list[Any], dict[str, Any]]
"""A function's name, its arguments and its keyword arguments."""


def grows(function: F) -> F:
    """Mark a function of a method, or of a module, that adds modules or parameters to the model.

    Each call is repeated when a checkpoint is loaded. So what the function adds must follow from
    its arguments, which are numbers, text or tensors, in any lists and dicts.
    """

    @wraps(function)
    def recorded(self: Any, *arguments: Any, **keywords: Any) -> Any:
        named = {key: _plain(value) for key, value in keywords.items()}
        call = function.__name__, list(map(_plain, arguments)), named
        vars(self).setdefault("_growth", []).append(call)
        return function(self, *arguments, **keywords)

    vars(recorded)["is_growth"] = True
    return cast("F", recorded)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else deepcopy(value)


def calls_of(owner: object) -> list[Call]:
    """Return the calls of the marked functions of `owner`, oldest first."""
    return vars(owner).get("_growth", [])


def repeat(owner: object, calls: list[Call]) -> None:
    """Make those of `calls` that `owner` has not had. Its constructor or a call may make some."""
    while len(calls_of(owner)) < len(calls):
        name, arguments, keywords = calls[len(calls_of(owner))]
        defined = (vars(base).get(name) for base in type(owner).__mro__)
        marked: Any = next((each for each in defined if hasattr(each, "is_growth")), None)
        if marked is None:
            return  # Loading the tensors reports what is missing.
        marked(owner, *arguments, **keywords)


def repeat_in_modules(module: nn.Module, calls: dict[str, list[Call]], path: str) -> None:
    """Repeat the `calls` of `module` and its parts, which are by path. Parents come first."""
    repeat(module, calls.get(path, []))
    for name, child in module.named_children():
        repeat_in_modules(child, calls, f"{path}.{name}")
