"""The data folder, and locks for the processes that share it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_data_path

from engine.data.paths import typed_path
from engine.errors import DataError

Notify = Callable[[str], None]


def data_dir() -> Path:
    """Return the folder that holds all graphs: `NGIL_DATA_DIR`, or the user's data folder."""
    chosen = os.environ.get("NGIL_DATA_DIR")
    return typed_path(chosen) if chosen else user_data_path("ngil") / "data"


@contextmanager
def locked(path: Path, notify: Notify) -> Iterator[None]:
    """Hold an exclusive lock on `path`, and call `notify` if another process must finish first.

    The operating system releases the lock when the process that holds it dies.
    """
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        notify(f"Waiting for another process, which is writing {path.name}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def cannot_write(path: Path, error: OSError) -> DataError:
    """Return the error that tells the user why writing to `path` failed."""
    # NumPy reports a full disk as a short write, with no error number.
    cause = error.strerror or "the disk is full"
    return DataError(
        f"Cannot write {path}: {cause}. Free some space or allow writing there, or set "
        "NGIL_DATA_DIR to another folder."
    )
