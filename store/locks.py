"""File locks. A held lock means that its process is still running.

The kernel releases a lock when its process dies. The holder writes who it is into the lock's file,
so that others can name it.
"""

import fcntl
import json
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from store.errors import Busy

USUAL_WAIT = 2.0
"""The seconds after which a wait for the write lock is reported."""
_LONGEST_COMMAND = 80


@dataclass(frozen=True)
class Holder:
    """The process that holds a lock."""

    pid: int
    host: str
    command: str
    reserved: Sequence[int] = ()
    """The ids of the runs that it will need later; see `store.reservations`."""

    def __str__(self) -> str:
        text = f"process {self.pid} on {self.host} ({self.command})"
        return "".join(character if character.isprintable() else "?" for character in text)


def record_holder(path: Path, reserved: Sequence[int] = ()) -> None:
    """Write into the lock file at `path` that this process holds it."""
    program, *arguments = sys.argv or [""]
    name = "ngil" if "ngil_tui" in program else Path(program).name
    command = " ".join([name, *arguments])[:_LONGEST_COMMAND]
    holder = Holder(os.getpid(), socket.gethostname(), command, list(reserved))
    _write_first_line(path, json.dumps(vars(holder)))


def holder_of(path: Path) -> Holder | None:
    """Return the process that holds the lock at `path`, or None if it is free or unknown."""
    with suppress(OSError, ValueError, TypeError):
        if is_held(path):
            return Holder(**json.loads(path.read_text().partition("\n")[0]))
    return None


def describe_holder(path: Path) -> str:
    """Name the process that holds the lock at `path`, or say how to find it."""
    return str(holder_of(path) or f"another process (`fuser -v {path}` lists it)")


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Wait for the lock at `path`, and hold it during the block."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with _recorded(path):
            yield


@contextmanager
def for_writing(path: Path, timeout: float | None) -> Iterator[None]:
    """Hold the lock that all writers wait for. Ctrl-Z takes effect once it is released.

    After `timeout` seconds of waiting it raises `Busy`. With no timeout it waits for as long as it
    takes, and names the holder in a warning after `USUAL_WAIT`.
    """
    with path.open("a") as file:
        if not _lock_within(file, fcntl.LOCK_EX, timeout or 0):
            if timeout is not None:
                raise Busy(_blocked_by(path))
            _wait_and_warn(file, path)
        # `file` is named again so that it closes, and frees the lock, before a delayed Ctrl-Z.
        with _suspend_delayed(), file, _recorded(path):
            yield


@contextmanager
def exclusive_if_free(path: Path) -> Iterator[bool]:
    """Hold the lock and yield True, or yield False if another process holds it."""
    with path.open("a") as file:
        # Wait a little, because `is_held` takes the lock for an instant.
        yield _lock_within(file, fcntl.LOCK_EX, 0.2)


def is_held(path: Path) -> bool:
    """Return whether any process holds the lock at `path`."""
    with suppress(FileNotFoundError), path.open() as file:
        return not _lock_within(file, fcntl.LOCK_SH, 0)
    return False


def _lock_within(file: IO[str], kind: int, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, kind | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)


def _wait_and_warn(file: IO[str], path: Path) -> None:
    def warn() -> None:
        logging.getLogger("ngil").warning("%s Waiting for it.", _blocked_by(path))

    timer = threading.Timer(USUAL_WAIT, warn)
    timer.start()
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
    finally:
        timer.cancel()


def _blocked_by(path: Path) -> str:
    holder = holder_of(path)
    pid = holder.pid if holder else "PID"
    return (
        f"The store's write lock is held by {describe_holder(path)}. If that process is stopped, "
        f"`kill -CONT {pid}` lets it finish, and `kill -KILL {pid}` ends it safely."
    )


@contextmanager
def _recorded(path: Path) -> Iterator[None]:
    """Name this process in the lock file during the block, unless the disk is full."""
    with suppress(OSError):
        record_holder(path)
    try:
        yield
    finally:
        with suppress(OSError):
            _write_first_line(path, "")


def _write_first_line(path: Path, line: str) -> None:
    # Overwriting in place needs no new space on a full disk.
    with path.open("r+") as file:
        file.write(f"{line}\n")


@contextmanager
def _suspend_delayed() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    asked: list[int] = []
    before = signal.signal(signal.SIGTSTP, lambda number, _: asked.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, before)
        if asked:
            signal.raise_signal(signal.SIGTSTP)
