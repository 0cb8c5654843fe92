"""The base class of the replay methods that the CGLB and CaT benchmarks train in other ways."""

from collections.abc import Iterable
from typing import Any, Literal

from numpy.typing import ArrayLike
from pydantic import Field

from engine.data.graph import Ids
from engine.methods.bare import Batch, Term
from engine.methods.context import Context
from engine.methods.replay.base import Replay
from engine.methods.replay.budget import Proportional
from engine.methods.replay.selection import best_by_class
from engine.scenario.protocol import Protocol
from engine.scenario.task import Task


class ReplayByClass(Replay):
    """Replay that selects within each class, and can do so before it trains on the task."""

    class Options(Replay.Options):
        train_on: Literal["task+old", "task+memory", "memory"] = Field(
            "task+old",
            description="The task and the old tasks' buffers; the task and all buffers, its own "
            "included; or those buffers alone. The last two select before training.",
        )
        proportional_budget: Proportional = False

    options: Options

    @classmethod
    def refusal(cls, options: Any, protocol: Protocol) -> str | None:
        if options.reweight and options.train_on != "task+old":
            return "reweight applies to old tasks' buffers only, so it needs train_on=task+old"
        return super().refusal(options, protocol)

    def best(self, scores: ArrayLike, task: Task, count: int) -> Ids:
        """Return the positions of the `count` training nodes with each class's best `scores`."""
        proportional = self.options.proportional_budget
        return best_by_class(scores, task.train.labels, count, proportional=proportional)

    def batches(self, task: Task, context: Context) -> Iterable[Batch]:
        if self.options.train_on != "task+old":
            super().consolidate(task, context)
        return super().batches(task, context)

    def terms(self, task: Task, context: Context) -> list[Term]:
        new, *replayed = super().terms(task, context)
        if self.options.train_on == "task+old" or not replayed:
            return [new, *replayed]
        return [new] * (self.options.train_on != "memory") + self.one_mean(replayed)

    def consolidate(self, task: Task, context: Context) -> None:
        if self.options.train_on == "task+old":
            super().consolidate(task, context)
