"""Check a run's device. A machine without a GPU may still queue runs for machines that have one."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

from engine.config.run import RunConfig
from engine.training.devices import check_gpu
from store import queue
from store.database import Store

_may_train_elsewhere = ContextVar("may_train_elsewhere", default=False)


@contextmanager
def for_the_queue(store: Store) -> Iterator[None]:
    """Skip the GPU check for runs planned in this block, if they may train on a cluster.

    They may if the queue has a scheduler, or is paused and could still be given one.
    """
    with store.reading() as session:
        settings = queue.settings(session)
    token = _may_train_elsewhere.set(settings.paused or bool(settings.scheduler))
    try:
        yield
    finally:
        _may_train_elsewhere.reset(token)


def check(config: RunConfig) -> None:
    """Refuse a GPU that this machine lacks, unless the run may train elsewhere."""
    if config.run.device.startswith("cuda") and not _may_train_elsewhere.get():
        check_gpu(config.run.device, _gpu_count())


@cache
def _gpu_count() -> int:
    """Count the GPUs without initialising CUDA here, which would break it in a forked child.

    torch initialises CUDA to count MIG slices, so another process does the counting.
    """
    if torch.cuda.is_initialized() or not torch.backends.cuda.is_built():
        return torch.cuda.device_count()
    command = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.device_count())"]
    return int(subprocess.check_output(command).split()[-1])
