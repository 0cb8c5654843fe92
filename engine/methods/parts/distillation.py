"""Knowledge distillation (Hinton et al. 2015)."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from engine.scenario.task import Task

Temperature = Annotated[float, Field(gt=0, description="Softens the distilled distributions.")]


def distillation(student: Tensor, teacher: Tensor, temperature: float, task: Task) -> Tensor:
    """T²·KL(teacher ‖ student) a node, over the teacher's classes; with heads, their sum."""
    classes = teacher.shape[1]
    sizes = [classes] if task.heads is None else np.bincount(task.heads[:classes]).tolist()
    ours, theirs = (
        torch.cat([head.log_softmax(1) for head in (logits / temperature).split(sizes, 1)], 1)
        for logits in (student[:, :classes], teacher)
    )
    return temperature**2 * (theirs.exp() * (theirs - ours)).sum(1).mean()
