"""The data folder, which several processes may share."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_data_path

from engine.data.paths import typed_path
from engine.errors import DataError

Notify = Callable[[str], None]


def data_dir() -> Path:
    chosen = os.environ.get("NGIL_DATA_DIR")
    return typed_path(chosen) if chosen else user_data_path("ngil") / "data"


@contextmanager
def locked(path: Path, notify: Notify) -> Iterator[None]:
    """Be the only process at work on `path`. The lock ends with its process."""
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
    # NumPy reports a full disk as a short write, with no error number.
    cause = error.strerror or "the disk is full"
    return DataError(
        f"Cannot write {path}: {cause}. Free some space or allow writing there, or set "
        "NGIL_DATA_DIR to another folder."
    )
