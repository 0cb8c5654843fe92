"""Experience replay of the nodes that are most representative of their class."""

from engine.data.graph import Ids
from engine.methods.context import Context
from engine.methods.replay.base import Replay
from engine.methods.replay.selection import best_by_class, nearness_to_class_mean
from engine.scenario.task import Task


class RepresentativeReplay(Replay):
    """Replays the nodes whose embeddings lie nearest their class's mean."""

    paper = "Zhou and Cao 2021, as the SEA-ER paper uses it"
    readings = (
        "The embedding is the last hidden layer after training on the task, and the distance is "
        "Euclidean. The budget is split equally among the classes.",
    )

    def select(self, task: Task, count: int, context: Context) -> Ids:
        embeddings, labels = self.represent(task.graph, task.train.nodes), task.train.labels
        return best_by_class(nearness_to_class_mean(embeddings, labels), labels, count)
