"""Joint training on all tasks so far: the upper bound."""

from pydantic import Field

from engine.methods.bare import Bare
from engine.methods.context import Context
from engine.scenario.task import Task


class Joint(Bare):
    """Trains a new model on all labels so far at each task: an upper bound."""

    class Options(Bare.Options):
        retrain: bool = Field(True, description="Start each task from new weights.")

    options: Options
    stores = "all training nodes so far"
    readings = (
        "With `graph=isolated` or `strict`, it trains on the disjoint union of the tasks' graphs.",
        "Its reported memory is the size of the data that it would have to store to retrain.",
    )
    checked = "docs/results.md compares its score on Cora with that of CGLB's code."
    needs_history = True

    def prepare(self, task: Task, context: Context) -> None:
        """Replace the model with a newly initialised one."""
        if self.options.retrain:
            self.model = self.build_model().to(self.device)
