"""Paths as people type them."""

import os
from pathlib import Path


def typed_path(path: str | Path) -> Path:
    """With `~` expanded. As in a shell, and unlike in pathlib, an unknown `~user` is a name."""
    return Path(os.path.expanduser(path))
