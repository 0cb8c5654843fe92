"""Let a machine without a GPU, such as a login node, queue runs for machines that have one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from engine.config.run import RunConfig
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


def to_check(config: RunConfig) -> RunConfig:
    """Return the config to check on this machine: on the CPU if the run may train elsewhere."""
    if not _may_train_elsewhere.get():
        return config
    return replace(config, run=config.run.model_copy(update={"device": "cpu"}))
