"""Load the graphs that a run's config names."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engine.config.run import RunConfig
from engine.data.graph import Dataset
from engine.data.imported import imported_folder
from engine.data.options import is_file_name
from engine.data.sources import Notify, load_dataset
from engine.errors import EngineError
from engine.options import Options


class Datasets:
    """A loader that keeps the last graph, so a grid reads each once and holds one at a time."""

    def __init__(self, notify: Notify = lambda _: None) -> None:
        self._notify = notify
        self._last: dict[object, Dataset] = {}

    def load(self, config: RunConfig) -> Dataset:
        """Return the run's graph, with those of its ancestors that still exist as `earlier`."""
        own = config.run.dataset, config.data
        ancestors = config.lineage.earlier() if config.lineage else []
        earlier = [source for source in ancestors if source != own]
        key = tuple((name, options, _version(name)) for name, options in [own, *earlier])
        if key not in self._last:
            self._last.clear()
            dataset = self.read(*own)
            self._last[key] = replace(dataset, earlier=self._those_left(earlier))
        return self._last[key]

    def read(self, name: str, options: Options) -> Dataset:
        """Read one data set, bypassing the kept graph."""
        return load_dataset(name, self._notify, options)

    def _those_left(self, sources: list[tuple[str, Options]]) -> tuple[Dataset, ...]:
        left = []
        for name, options in sources:
            with suppress(EngineError):
                left.append(self.read(name, options))
        return tuple(left)


def _version(dataset: str) -> object:
    """Return a value that changes when the file is saved or the graph is imported again."""
    try:
        stat = (Path(dataset) if is_file_name(dataset) else imported_folder(dataset)).stat()
    except (OSError, ValueError):
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size
