"""LwF: learning without forgetting."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from engine.methods.anchoring import OWN_CLASSES_READING, OwnClassesFirst
from engine.methods.bare import Batch
from engine.methods.context import Context
from engine.methods.gradient import Temperature, distillation
from engine.options.needs import Needs
from engine.scenario.task import Task


class Lwf(OwnClassesFirst):
    """Distils the previous task's model into the new one, on the new task's nodes.

    The added loss is strength × T² × KL(old ‖ new), between the two models' distributions over the
    old classes at temperature T (Li and Hoiem 2017).
    """

    class Options(OwnClassesFirst.Options):
        strength: float = Field(3.0, ge=0, description="Weight of the distillation loss.")
        temperature: Annotated[Temperature, Needs.positive("strength")] = 2.0

    options: Options
    paper = "Li and Hoiem 2017, Learning without Forgetting"
    needs_tasks = "it distils the model from the end of the previous task"
    readings = (
        "The old model's logits are computed once, on the task's training nodes in the new graph.",
        "In the task setting each old head is distilled separately. Otherwise all old classes are "
        "distilled together.",
        OWN_CLASSES_READING,
    )
    checked = "docs/results.md compares its scores with those in the ReGNN paper."

    def prepare(self, task: Task, context: Context) -> None:
        """Record the previous model's logits on the new training nodes."""
        self.old_logits = self.predict(task.graph, task.train.nodes) if task.index else None

    def losses_from(self, logits: Tensor, batch: Batch, task: Task) -> dict[str, Tensor]:
        losses, options = super().losses_from(logits, batch, task), self.options
        if self.old_logits is not None:
            distance = distillation(
                logits, self.old_logits[batch.places], options.temperature, task
            )
            losses["distillation"] = options.strength * distance
        return losses
