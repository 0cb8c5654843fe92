"""Keep standard output for results, whatever a plugin or a library prints."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from typing import TextIO

_results: ContextVar[TextIO] = ContextVar("results")


@contextmanager
def private_stdout() -> Iterator[None]:
    """Move `sys.stdout` to a new file descriptor, and point descriptor 1 at standard error.

    What C code and child processes print then goes to standard error. Wrap a process's main
    function in this. Nothing is restored afterwards, because code can still print during exit.
    """
    original = sys.stdout
    if not (original and sys.stderr):  # The process was started with one of them closed.
        yield
        return
    sys.stdout = private = os.fdopen(
        os.dup(1), "w", encoding=original.encoding, errors=original.errors
    )
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout = original
        # Results are flushed as they are written, so a failure here has been reported already.
        with suppress(OSError):
            private.close()


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Send `print` to standard error, so that only `results()` writes to standard output."""
    token = _results.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _results.reset(token)


def results() -> TextIO:
    """Return the real standard output, for a command's results. Flush what you write to it."""
    return _results.get(sys.stdout)
