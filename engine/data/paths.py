"""Conversion of paths that users type."""

import os
from pathlib import Path


def typed_path(path: str | Path) -> Path:
    """Return `path` with `~` expanded. An unknown `~user` stays as it is, as in a shell."""
    return Path(os.path.expanduser(path))
