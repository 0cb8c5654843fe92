"""Experience replay of a uniform sample of nodes."""

from typing import Any, ClassVar

from engine.data.graph import Ids
from engine.methods.bare import Term
from engine.methods.context import Context
from engine.methods.replay.base import Replay
from engine.methods.replay.reservoir import Reservoir
from engine.methods.replay.selection import best_covering
from engine.scenario.protocol import Protocol
from engine.scenario.task import Task


class RandomReplay(Replay):
    """Replays training nodes drawn uniformly from each task."""

    paper = "Rolnick et al. 2019, Experience Replay for Continual Learning"
    readings: ClassVar[tuple[str, ...]] = (
        "Sampling is uniform over the task, except that each class first gets one node.",
        "Online, it keeps a uniform sample of the stream, and `budget` is a share or a number of "
        "all training nodes so far. Each step replays as many nodes as it brings, each with the "
        "neighbours that it had when it arrived (Chaudhry et al. 2019).",
    )
    needs_tasks: ClassVar[str] = ""

    @classmethod
    def refusal(cls, options: Any, protocol: Protocol) -> str | None:
        if protocol.stream_batch and options.reweight:
            return "reweight compares the graphs of two tasks, and an online run has no tasks"
        if protocol.stream_batch and isinstance(options.budget, str):
            return "an online run samples its nodes whatever their class. Give a share or a number"
        return super().refusal(options, protocol)

    def select(self, task: Task, count: int, context: Context) -> Ids:
        shuffled = context.rng("select").permutation(len(task.train))
        return best_covering(shuffled, task.train.labels, count)

    def consolidate(self, task: Task, context: Context) -> None:
        if task.is_step:
            hops = self.options.hops if self.options.neighbours else 0
            Reservoir(self.memory, self.options.budget).offer(task, hops, context.rng("select"))
        else:
            super().consolidate(task, context)

    def replayed(self, task: Task, context: Context) -> list[Term]:
        if not task.is_step:
            return super().replayed(task, context)
        drawn = Reservoir(self.memory, self.options.budget).draw(task, context.rng("replay"))
        return [Term("replay", drawn, self.mean_weights(drawn.labels))] if drawn else []
