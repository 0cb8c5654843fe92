"""Knowledge distillation (Hinton et al. 2015)."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from engine.scenario.task import Task

Temperature = Annotated[float, Field(gt=0, description="Softmax temperature of distillation.")]


def distillation(student: Tensor, teacher: Tensor, temperature: float, task: Task) -> Tensor:
    """Return T²·KL(teacher ‖ student) over the teacher's classes, averaged over the nodes.

    Both arguments are logits, [nodes, classes], and the student may have more classes. In the task
    setting each head has its own softmax, and the heads' divergences are summed.
    """
    classes = teacher.shape[1]
    sizes = [classes] if task.heads is None else np.bincount(task.heads[:classes]).tolist()
    ours, theirs = (
        torch.cat([head.log_softmax(1) for head in (logits / temperature).split(sizes, 1)], 1)
        for logits in (student[:, :classes], teacher)
    )
    return temperature**2 * (theirs.exp() * (theirs - ours)).sum(1).mean()
