"""One head per task: each node is classified among the classes of its own task."""

import math

import torch
from torch import Tensor

from engine.data.graph import Ids

NO_TASK = -1


def mask_heads(logits: Tensor, heads: Ids | None, tasks: Ids | Tensor) -> Tensor:
    """Return `logits` [nodes, classes] with −∞ for the classes outside each node's task.

    `heads` is the task of each class, or None if all classes compete. `tasks` is the task of
    each node. A node whose task is `NO_TASK` keeps every class.
    """
    if heads is None:
        return logits
    own = torch.as_tensor(tasks, device=logits.device)[:, None]
    others = (own != torch.as_tensor(heads, device=logits.device)) & (own != NO_TASK)
    return logits.masked_fill(others, -math.inf)
