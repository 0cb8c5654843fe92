"""Read a bundle. Members are read by name and never extracted, so no path in it is followed."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from engine.errors import DataError, UsageError
from ngil_tui.common.text import size
from ngil_tui.export.bundles import layout

_MAKE_ONE = "`ngil export RUN... --output runs.ngil` makes one"
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)
# Other kinds of compression unpack a whole block at once, so a size limit cannot be enforced.
_BOUNDED = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class Bundle:
    """An open bundle, whose runs are numbered by `indices`. A damaged member raises `DataError`."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self._archive, self._names = path, archive, set(archive.namelist())
        if layout.MANIFEST not in self._names:
            raise DataError(f"{path} is a zip archive, but no bundle of runs. {_MAKE_ONE}.")
        with self._reading(layout.MANIFEST):
            manifest = layout.Manifest.model_validate_json(self._read(layout.MANIFEST, 2**20))
        if manifest.version > layout.VERSION:
            raise DataError(f"{path} is from a newer ngil. Upgrade ngil to import it.")
        self.indices = range(manifest.runs)
        self.unpacked_bytes = sum(member.file_size for member in archive.infolist())
        if self.unpacked_bytes > layout.MOST_UNPACKED_BYTES:
            raise DataError(
                f"{path} unpacks to {size(self.unpacked_bytes)}, over the limit of "
                f"{size(layout.MOST_UNPACKED_BYTES)}. Export its runs as several bundles."
            )

    def record(self, index: int) -> layout.Record:
        """Return the validated record of a run."""
        with self._reading(name := layout.record_path(index)):
            return layout.Record.model_validate_json(self._read(name, layout.MOST_TEXT_BYTES))

    def log(self, index: int) -> bytes | None:
        """Return a run's log, or None if the bundle has none."""
        with self._reading(name := layout.log_path(index)):
            return self._read(name, layout.MOST_TEXT_BYTES) if name in self._names else None

    def checkpoint(self, index: int, tasks_done: int) -> bytes | None:
        """Return a run's checkpoint after `tasks_done` tasks, in the store's format, or None."""
        if (name := layout.checkpoint_path(index, tasks_done)) not in self._names:
            return None
        from engine.training.portable import to_checkpoint

        with self._reading(name):
            return to_checkpoint(self._read(name, layout.MOST_CHECKPOINT_BYTES))

    def _read(self, name: str, most: int) -> bytes:
        if name not in self._names:
            raise ValueError("it is missing")
        member = self._archive.getinfo(name)
        if member.file_size > most:
            raise ValueError(f"it is over the limit of {size(most)}")
        if member.compress_type not in _BOUNDED or member.flag_bits & 1:
            raise ValueError("it is encrypted, or compressed otherwise than by deflate")
        with self._archive.open(member) as file:
            return file.read(member.file_size + 1)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            first = error.errors()[0]
            where = " ".join(filter(None, [name, ".".join(map(str, first["loc"]))[:80]]))
            cause = first["msg"].removeprefix("Value error, ")
            raise _damaged(self.path, f"{where}: {cause}") from None
        except _UNREADABLE as error:
            raise _damaged(self.path, f"{name}: {error}") from None


def _damaged(path: Path, cause: str) -> DataError:
    return DataError(f"{path} is damaged ({cause}). Nothing was imported. Export it again.")


@contextmanager
def opened(path: Path) -> Iterator[Bundle]:
    """Yield the bundle at `path`, after checking its manifest and its size."""
    try:
        archive = zipfile.ZipFile(path)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except _UNREADABLE:
        raise DataError(
            f"{path} is no bundle of runs, or is cut short. {_MAKE_ONE}; for a graph, see "
            "`ngil data import`."
        ) from None
    with archive:
        yield Bundle(path, archive)
