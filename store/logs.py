"""Read a run's log as it grows."""

import os

from store.database import Store


class LogReader:
    """Reads a run's log. With `last_bytes`, it skips text further than that from the end."""

    def __init__(self, store: Store, run_id: int, last_bytes: int | None = None) -> None:
        self._path, self._last_bytes = store.log_path(run_id), last_bytes
        self._offset = 0

    def new_lines(self, *, final: bool = False) -> list[str]:
        """Return the lines since the last call, with an unfinished last line only if `final`."""
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            if self._last_bytes:
                self._offset = max(self._offset, file.seek(0, os.SEEK_END) - self._last_bytes)
            file.seek(self._offset)
            content = file.read()
        if not final:
            content = content[: content.rfind(b"\n") + 1]
        self._offset += len(content)
        return [line.decode(errors="replace") for line in content.splitlines()]
