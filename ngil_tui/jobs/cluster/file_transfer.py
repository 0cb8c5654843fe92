"""Files that a run needs on its worker, under a key that changes when they do."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

CHUNK_BYTES = 8 * 2**20
"""The most that one call carries, either way, so that the scheduler holds no whole graph."""


@dataclass(frozen=True)
class Parcel:
    key: str
    files: dict[str, Path | bytes]
    place: str | None = None
    """Where in a data folder it lies: a worker that shares ours needs no copy."""

    @classmethod
    def of_path(cls, path: Path, place: str | None = None) -> "Parcel":
        """A file, or a folder's files. Their sizes and times stand for their content."""
        paths = sorted(path.iterdir()) if path.is_dir() else [path]
        stamps = [(each.name, (stat := each.stat()).st_size, stat.st_mtime_ns) for each in paths]
        key = _hash(json.dumps([place or str(path), stamps]).encode())
        return cls(key, {each.name: each for each in paths}, place)

    @classmethod
    def of_bytes(cls, name: str, content: bytes) -> "Parcel":
        return cls(_hash(name.encode() + content), {name: content})

    def chunks(self) -> Iterator[tuple[str, bytes]]:
        """At least one a file. All are opened first, in case the folder is replaced meanwhile."""
        with ExitStack() as stack:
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
