"""Undo the side effects of a prediction, so that extra scoring cannot change a run's training."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor


@contextmanager
def restoring(tensors: Iterable[Tensor]) -> Iterator[None]:
    """After the block, put back the values of `tensors` and of the global random generators."""
    saved = [(tensor, tensor.clone()) for tensor in tensors if tensor.layout == torch.strided]
    states = random.getstate(), np.random.get_state()
    # Reading a GPU's generator would take memory on it, so only the one in use is read.
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        with torch.no_grad():
            for tensor, values in saved:
                if not torch.equal(tensor, values):
                    tensor.copy_(values)
