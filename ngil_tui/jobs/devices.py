"""A login node has no GPU, and yet it must queue runs for the nodes that do."""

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
    """Runs planned inside need no GPU here if the queue has a cluster, or may yet be given one."""
    with store.reading() as session:
        settings = queue.settings(session)
    token = _may_train_elsewhere.set(settings.paused or bool(settings.scheduler))
    try:
        yield
    finally:
        _may_train_elsewhere.reset(token)


def to_check(config: RunConfig) -> RunConfig:
    """The config that this machine must be able to train."""
    if not _may_train_elsewhere.get():
        return config
    return replace(config, run=config.run.model_copy(update={"device": "cpu"}))
