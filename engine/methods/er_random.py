"""Experience replay of a uniform sample of nodes."""

from typing import ClassVar

from engine.data.graph import Ids
from engine.methods.context import Context
from engine.methods.replay.base import Replay
from engine.methods.replay.selection import best_covering
from engine.scenario.task import Task


class RandomReplay(Replay):
    """Replays training nodes drawn uniformly from each task."""

    paper = "Rolnick et al. 2019, Experience Replay for Continual Learning"
    readings: ClassVar[tuple[str, ...]] = (
        "Sampling is uniform over the task, except that each class first gets one node.",
    )

    def select(self, task: Task, count: int, context: Context) -> Ids:
        shuffled = context.rng("select").permutation(len(task.train))
        return best_covering(shuffled, task.train.labels, count)
