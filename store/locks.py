"""File locks. A held lock means that its process is still running.

The kernel releases a lock when its process dies.
"""

import fcntl
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Wait for the lock at `path`, and hold it during the block."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def exclusive_delaying_suspend(path: Path) -> Iterator[None]:
    """Like `exclusive`, but delay Ctrl-Z until the release, so that others are not blocked."""
    if threading.current_thread() is not threading.main_thread():
        with exclusive(path):
            yield
        return
    asked: list[int] = []
    before = signal.signal(signal.SIGTSTP, lambda number, _: asked.append(number))
    try:
        with exclusive(path):
            yield
    finally:
        signal.signal(signal.SIGTSTP, before)
        if asked:
            signal.raise_signal(signal.SIGTSTP)


@contextmanager
def exclusive_if_free(path: Path) -> Iterator[bool]:
    """Hold the lock and yield True, or yield False if another process holds it."""
    with path.open("a") as file:
        # Try several times, because `is_held` takes the lock for an instant.
        tries = 10
        while not (is_mine := _try_lock(file, fcntl.LOCK_EX)) and (tries := tries - 1):
            time.sleep(0.02)
        yield is_mine


def is_held(path: Path) -> bool:
    """Return whether any process holds the lock at `path`."""
    with suppress(FileNotFoundError), path.open() as file:
        return not _try_lock(file, fcntl.LOCK_SH)
    return False


def _try_lock(file: IO[str], kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        return True
    return False
