"""Identify the files that a run needs on its worker, and cut them into chunks for sending.

A graph can take many gigabytes, so Dask's own functions are not used: `Client.upload_file` sends a
whole file in one message to every worker, and `Client.scatter` keeps the data in memory.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

CHUNK_BYTES = 8 * 2**20
"""The size of a chunk in either direction. The scheduler never holds a whole graph."""


@dataclass(frozen=True)
class FileSet:
    """Files by name, with a key that changes when they do."""

    key: str
    files: dict[str, Path | bytes]
    data_path: str | None = None
    """The path within the data folder. A worker that shares that folder needs no copy."""

    @classmethod
    def of_path(cls, path: Path, data_path: str | None = None) -> "FileSet":
        """Describe a file, or a folder's files. The key hashes their names, sizes and times."""
        paths = sorted(path.iterdir()) if path.is_dir() else [path]
        stamps = [(each.name, (stat := each.stat()).st_size, stat.st_mtime_ns) for each in paths]
        key = _hash(json.dumps([data_path or str(path), stamps]).encode())
        return cls(key, {each.name: each for each in paths}, data_path)

    @classmethod
    def of_bytes(cls, name: str, content: bytes) -> "FileSet":
        """Describe one file that is held in memory. The key hashes its name and content."""
        return cls(_hash(name.encode() + content), {name: content})

    def chunks(self) -> Iterator[tuple[str, bytes]]:
        """Yield (file name, chunk) pairs, at least one for each file."""
        with ExitStack() as stack:
            # All are opened first, in case the folder is replaced while they are being sent.
            opened = {
                name: stack.enter_context(
                    BytesIO(source) if isinstance(source, bytes) else source.open("rb")
                )
                for name, source in self.files.items()
            }
            for name, file in opened.items():
                yield name, file.read(CHUNK_BYTES)
                while chunk := file.read(CHUNK_BYTES):
                    yield name, chunk


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
