"""DER++: dark experience replay."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from engine.methods.bare import Batch
from engine.methods.context import Context
from engine.methods.er_random import RandomReplay
from engine.scenario.task import Labelled, Task


class Der(RandomReplay):
    """Replays a uniform sample of nodes, and matches the logits that they had when stored.

    The loss is the new nodes' cross-entropy, plus α × the mean squared change of the stored
    logits, plus β × the stored nodes' cross-entropy (Buzzega et al. 2020).
    """

    class Options(RandomReplay.Options):
        logit_weight: float = Field(1.0, ge=0, description="α, the weight of the logits' change.")
        label_weight: float = Field(
            32.0, ge=0, description="β, the weight of the stored labels; 0 gives plain DER."
        )

    options: Options
    paper = "Buzzega et al. 2020, Dark Experience for General Continual Learning"
    stores = f"{RandomReplay.stores}, with the nodes' logits"
    readings = (
        "The logits are stored when a task ends, or online after each step, and cover the classes "
        "seen by then. The paper's output layer has all classes from the start.",
        "Nodes are sampled as in `er-random`. Both replay terms are means over the whole buffer.",
        "Old classes must win by `old_margin` in training, which the paper does not have.",
    )
    checked = (
        "It has not been compared with the authors' code, which has no graph data and no graph "
        "network."
    )

    def batches(self, task: Task, context: Context) -> Iterable[Batch]:
        new, *old = self.terms(task, context)
        terms = [new, *self.one_mean(old, self.options.label_weight)]
        logits = Labelled.join([term.nodes for term in terms]).logits
        self.stored = None if logits is None else torch.as_tensor(logits, device=self.device)
        return self.epoch_of(terms, context)

    def losses_from(self, logits: Tensor, batch: Batch, task: Task) -> dict[str, Tensor]:
        losses = super().losses_from(logits, batch, task)
        if self.stored is not None:
            then = self.stored[batch.places]
            is_known = ~then.isnan()
            change = (logits[:, : then.shape[1]] - then.nan_to_num()) * is_known
            mean = change.square().sum() / is_known.sum().clamp(min=1)
            losses["logits"] = self.options.logit_weight * mean
        return losses

    def consolidate(self, task: Task, context: Context) -> None:
        logits = self.predict(task.graph, task.train.nodes).cpu().numpy()
        super().consolidate(replace(task, train=replace(task.train, logits=logits)), context)
