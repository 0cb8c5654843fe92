"""Fit replay buffers into `memory_budget`, with an equal share of its bytes for each task."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.errors import MemoryBudgetError
from engine.methods.parts.state_size import size_in_bytes
from engine.methods.replay import memory
from engine.methods.replay.selection import best_by_class
from engine.scenario.task import Labelled, Task


@dataclass(frozen=True)
class ByteBudget:
    """Adds one task's buffer to a method's `state`, and shrinks the old ones to make room."""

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
