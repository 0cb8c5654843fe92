"""The option `budget`, which says how many nodes of a task are stored."""

import re
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from engine.options.needs import Needs
from engine.scenario.task import Labelled

_PER_CLASS = "/class"


def _check_budget(budget: Any) -> Any:
    is_share = type(budget) is float and 0 <= budget <= 1
    is_per_class = type(budget) is str and re.fullmatch(f"[1-9][0-9]{{0,8}}{_PER_CLASS}", budget)
    if not (is_share or is_per_class or (type(budget) is int and budget >= 0)):
        raise ValueError("it must be a share from 0.0 to 1.0, a whole number from 0, or N/class")
    return budget


Budget = Annotated[
    int | float | str,
    BeforeValidator(_check_budget),
    Field(
        description="Nodes stored from each task: a share (0.05), a number (20), or a number for "
        "each class (10/class)."
    ),
    Needs("memory_budget to be unset", lambda _, protocol: protocol.memory_budget is None),
]
Proportional = Annotated[
    bool, Field(description="Split the budget in proportion to the classes, and not equally.")
]


def buffer_size(budget: int | float | str, train: Labelled) -> int:
    """Return how many nodes of `train` to store, which is never more than it has.

    An int `budget` is a number of nodes. A float is a share, which is rounded and, if positive,
    raised to at least the number of classes. `N/class` counts N nodes of each class, or all that it
    has.
    """
    sizes = np.unique(train.labels, return_counts=True)[1]
    if isinstance(budget, str):
        return int(sizes.clip(max=int(budget.removesuffix(_PER_CLASS))).sum())
    if isinstance(budget, float) and budget > 0:
        budget = max(round(budget * len(train)), len(sizes))
    return min(int(budget), len(train))
