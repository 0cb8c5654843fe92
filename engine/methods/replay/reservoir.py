"""A uniform sample of a stream's training nodes, for replay in an online run."""

from bisect import insort
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from engine.methods.parts.state_size import size_in_bytes
from engine.methods.replay import memory
from engine.scenario.task import Labelled, Task

_BOOKKEEPING_BYTES = 16


@dataclass(frozen=True)
class Reservoir:
    """Gives each node a random key, and keeps copies of those with the lowest keys in `state`.

    A `budget` that is a share keeps the keys below it. A number of nodes, or a memory budget,
    drops the highest key whenever it is exceeded, and admits no higher one afterwards.
    """

    state: dict[str, Any]
    budget: Any

    def offer(self, task: Task, hops: int, rng: np.random.Generator) -> None:
        """Offer each training node of a step, with its neighbours up to `hops` edges away."""
        state, limit = self.state, task.memory_budget
        is_share = limit is None and isinstance(self.budget, float)
        most_nodes = np.inf if limit or is_share else self.budget
        most_bytes = limit.bytes - _BOOKKEEPING_BYTES if limit else np.inf
        kept = state.setdefault("reservoir", [])
        state.setdefault("bytes", 0)
        state.setdefault("dropped_key", 1.0)
        for place, key in enumerate(rng.random(len(task.train)).tolist()):
            if key >= (self.budget if is_share else state["dropped_key"]):
                continue
            entry = memory.by_copy(task.train.take(np.array([place])), hops) | {"key": key}
            if (size := size_in_bytes(entry)) <= most_bytes:
                insort(kept, entry, key=itemgetter("key"))
                state["bytes"] += size
            while len(kept) > most_nodes or state["bytes"] > most_bytes:
                dropped = kept.pop()
                state["bytes"] -= size_in_bytes(dropped)
                state["dropped_key"] = dropped["key"]

    def draw(self, task: Task, rng: np.random.Generator) -> Labelled | None:
        """Return as many stored nodes as the step has new ones, or None if none is stored."""
        if not (kept := self.state.get("reservoir")):
            return None
        drawn = rng.choice(len(kept), min(len(kept), len(task.train)), replace=False)
        return Labelled.join([memory.recall(kept[place], task.graph) for place in drawn])
