"""Experience replay that selects nodes by degree."""

from engine.data.graph import Ids
from engine.methods.context import Context
from engine.methods.replay.base import Replay
from engine.methods.replay.selection import best_by_class
from engine.scenario.task import Task


class DegreeReplay(Replay):
    """Replays the training nodes with the most neighbours."""

    paper = "Ahrabian et al. 2021, as the SEA-ER paper uses it"
    readings = (
        "The budget is split equally among the classes. Degrees are counted in the training graph, "
        "and ties are broken at random.",
    )

    def select(self, task: Task, count: int, context: Context) -> Ids:
        ties = context.rng("select").random(len(task.train))
        return best_by_class(task.graph.degrees[task.train.nodes] + ties, task.train.labels, count)
