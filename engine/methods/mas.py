"""Memory aware synapses."""

import torch
from torch import Tensor

from engine.methods.anchoring import Anchored, Samples, Strength, at_most, per_node_mean
from engine.methods.context import Context
from engine.methods.parts import own_classes
from engine.scenario.task import Task


class Mas(Anchored):
    """Holds each weight in proportion to how much the size of the output depends on it."""

    class Options(Anchored.Options):
        strength: Strength = 0.03
        samples: Samples = 256

    options: Options
    paper = "Aljundi et al. 2018, Memory Aware Synapses: Learning What (Not) to Forget"
    readings = (
        "The importance is the mean of each node's own |∂‖logits‖²/∂θ|, over the logits that "
        "compete in the loss. The tasks' penalties add up as in `ewc`.",
        own_classes.READING,
    )

    def importance(self, task: Task, context: Context) -> list[Tensor]:
        def squared_norm(logits: Tensor, labels: Tensor) -> Tensor:
            return self.competing(logits, labels, task).nan_to_num(neginf=0).square().sum(1)

        nodes = at_most(task.train, self.options.samples, context.rng("importance"))
        return per_node_mean(self.model, nodes, squared_norm, torch.abs)
