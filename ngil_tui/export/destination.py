"""Where an export goes."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from engine.data.paths import typed_path
from engine.errors import UsageError


def named(output: Path | None) -> Path | None:
    """What `--output` names. A dash is stdout."""
    return None if output is None or str(output) == "-" else typed_path(output)


@contextmanager
def writing(path: Path | None) -> Iterator[IO[bytes]]:
    """To stdout, or to a file that keeps its old content unless all of the new is written."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        if path.exists() and not path.is_file():
            # Such as a pipe or a device, which a rename would replace.
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
            partial = Path(scratch, "export")
            with partial.open("wb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Check its folder, or choose another --output."
        ) from None
