"""Open the file, or stdout, that an export is written to."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from engine.data.paths import typed_path
from engine.errors import UsageError
from ngil_tui.common.stdout import results

# While a command runs, opening one of these would give standard error. See `private_stdout`.
_NAMES_OF_STDOUT = ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


def named(output: Path | None) -> Path | None:
    """Return the path that `--output` gives, or None for stdout: no value, or a dash."""
    return None if output is None or str(output) == "-" else typed_path(output)


@contextmanager
def writing(path: Path | None, flag: str = "--output") -> Iterator[IO[bytes]]:
    """Yield a binary file for `path`, or stdout for None.

    An existing file keeps its old content unless all of the new content is written. An error
    names `flag` as the option that gave the path.
    """
    if path is None or str(path) in _NAMES_OF_STDOUT:
        yield results().buffer
        results().flush()
        return
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device is written directly, because a rename would replace it.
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
            f"Cannot write {path}: {error.strerror}. Check its folder, or choose another {flag}."
        ) from None
