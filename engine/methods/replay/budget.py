"""How much a buffer may hold: `budget` counts its nodes, and `memory_budget` its bytes."""

import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from engine.errors import MemoryBudgetError
from engine.methods.base import size_in_bytes
from engine.methods.replay import memory
from engine.methods.replay.selection import best_by_class
from engine.options.needs import Needs
from engine.scenario.task import Labelled, Task

_PER_CLASS = "/class"


def _check_budget(budget: Any) -> Any:
    if type(budget) is str and re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,9})?%", budget):
        budget = float(f"{budget[:-1]}e-2")
    is_share = type(budget) is float and 0 <= budget <= 1
    is_per_class = type(budget) is str and re.fullmatch(f"[1-9][0-9]{{0,8}}{_PER_CLASS}", budget)
    if not (is_share or is_per_class or (type(budget) is int and budget >= 0)):
        raise ValueError("it must be a share from 0.0 to 1.0, a whole number from 0, or N/class")
    return budget


Budget = Annotated[
    int | float | str,
    BeforeValidator(_check_budget),
    Field(
        description="Nodes stored from each task: a share (0.05 or 5%), a number (20), or a number "
        "for each class (10/class)."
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


@dataclass(frozen=True)
class ByteBudget:
    """Adds one task's buffer to a method's `state`, and shrinks the old ones to make room.

    Each task gets an equal share of the bytes of `memory_budget`.
    """

    state: dict[str, Any]
    task: Task
    store: Callable[[Labelled], memory.Stored]

    @property
    def _limit(self) -> int:
        assert self.task.memory_budget
        others = [value for key, value in self.state.items() if key != "buffers"]
        return self.task.memory_budget.bytes - size_in_bytes(others)

    @property
    def room(self) -> int:
        """The bytes for the new buffer: an equal share, and what old ones leave of theirs."""
        sizes = [size_in_bytes(buffer) for buffer in self.state.get("buffers", [])]
        return self._limit - sum(min(size, self._limit // (len(sizes) + 1)) for size in sizes)

    def count(self, nodes: Labelled, room: int) -> int:
        """Return how many of the first of `nodes` can be stored in `room` bytes."""

        def size(count: int) -> int:
            return size_in_bytes(self.store(nodes.take(np.arange(count))))

        return bisect_right(range(1, len(nodes) + 1), room, key=size)

    def add(self, ranked: Labelled) -> None:
        """Store as many of `ranked`, which has the best nodes first, as fit."""
        new, buffers = self._within(ranked, self.room), self.state.setdefault("buffers", [])
        left = self._limit - size_in_bytes(new)
        smallest_first = sorted(range(len(buffers)), key=lambda i: size_in_bytes(buffers[i]))
        for done, place in enumerate(smallest_first):
            if size_in_bytes(buffers[place]) > (share := left // (len(buffers) - done)):
                buffers[place] = self._within(memory.recall(buffers[place], self.task.graph), share)
            left -= size_in_bytes(buffers[place])
        buffers.append(new)

    def _within(self, ranked: Labelled, room: int) -> memory.Stored:
        # Any first part of this order has the classes in proportion, and each of them if it can.
        ranks = -np.arange(len(ranked))
        nodes = ranked.take(best_by_class(ranks, ranked.labels, len(ranked), proportional=True))
        if count := self.count(nodes, room):
            return self.store(nodes.take(np.arange(count)))
        first = self.store(nodes.take(np.arange(1)))
        has_neighbours = memory.is_copy(first) and len(first["edges"]["indices"])
        raise MemoryBudgetError(
            f"memory_budget leaves a task's buffer {max(room, 0):,} bytes after task "
            f"{self.task.index + 1}, and its first node takes {size_in_bytes(first):,}. Raise "
            f"memory_budget{', or add --set neighbours=false' if has_neighbours else ''}."
        )
