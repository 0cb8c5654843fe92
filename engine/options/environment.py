"""The environment variables that affect a run. Each run keeps the values that it was given."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

VARIABLES = DATA_DIR, DATA_MIRROR, MEMORY = "NGIL_DATA_DIR", "NGIL_DATA_MIRROR", "NGIL_MEMORY"
TRACK = "NGIL_TRACK"
_overrides: ContextVar[Mapping[str, str] | None] = ContextVar("environment", default=None)


def variable(name: str) -> str:
    """Return the value of one of these variables, or an empty string if it is not set."""
    return (_overrides.get() or {}).get(name, os.environ.get(name, ""))


@contextmanager
def using(values: Mapping[str, str]) -> Iterator[None]:
    """Inside this block, and in this thread only, `values` replace the process's variables."""
    token = _overrides.set({**(_overrides.get() or {}), **values})
    try:
        yield
    finally:
        _overrides.reset(token)
