"""Conversion of paths that users type."""

import os
from pathlib import Path

from engine.errors import UsageError


def typed_path(path: str | Path) -> Path:
    """Return `path` with `~` expanded. An unknown `~user` stays as it is, as in a shell."""
    return Path(os.path.expanduser(path))


def write_new(path: str | Path, text: str) -> Path:
    """Write `text` to a file that must not exist yet, and return its path."""
    try:
        with (target := typed_path(path)).open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError(f"{path} exists, and was left as it is. Choose another name.") from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Check its folder.") from None
    return target
