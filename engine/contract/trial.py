"""Short runs whose results stay in memory, so that two can be compared bit for bit."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from engine.config.resolution import resolve
from engine.data.graph import Dataset
from engine.errors import Cancelled
from engine.events import Event, TaskFinished
from engine.scenario.plan import Plan
from engine.training import checkpoint
from engine.training.runner import Runner


class Trial:
    """A run that trains when it is built. `tasks` holds the result of each finished task."""

    def __init__(
        self,
        values: Mapping[str, Any],
        dataset: Dataset,
        plan: Plan | None = None,
        after: TaskFinished | None = None,
        most_tasks: int | None = None,
    ) -> None:
        """With `after`, the run resumes from that task's checkpoint."""
        self.runner = Runner(resolve(values), dataset, plan)
        self.tasks: list[TaskFinished] = []
        resume = (after.task + 1, after.checkpoint) if after else None
        with suppress(Cancelled):
            self.runner.run(self._keep, lambda: len(self.tasks) == most_tasks, resume)

    def _keep(self, event: Event) -> None:
        if isinstance(event, TaskFinished):
            self.tasks.append(event)


def state_of(task: TaskFinished) -> dict[str, Any]:
    """Return the method's state in a task's checkpoint, without the model's metadata."""
    return {key: part for key, part in checkpoint.load(task.checkpoint).items() if key != "card"}


def same_state(left: TaskFinished, right: TaskFinished) -> bool:
    """Return whether two tasks ended with the same weights and memory."""
    return _equal(state_of(left), state_of(right))


def same_results(left: list[TaskFinished], right: list[TaskFinished]) -> bool:
    """Return whether two runs have the same scores and the same final state."""
    scores = [[task.scores for task in tasks] for tasks in (left, right)]
    return scores[0] == scores[1] and same_state(left[-1], right[-1])


def _equal(left: Any, right: Any) -> bool:
    if type(left) is not type(right):
        return False
    if isinstance(left, torch.Tensor):
        return torch.equal(left.to_dense(), right.to_dense())
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(_equal(left[key], right[key]) for key in left)
    if isinstance(left, list | tuple):
        return len(left) == len(right) and all(map(_equal, left, right))
    return bool(left == right)
