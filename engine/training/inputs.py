"""Load a run's graphs by name, and check their content against the hashes that it recorded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from engine.config.pins import Pin
from engine.config.run import RunConfig, Source
from engine.data.folders import Notify, data_dir
from engine.data.graph import Dataset
from engine.data.imported import imported_folder
from engine.data.options import is_file_name
from engine.data.sources import is_imported, load_dataset
from engine.errors import DataError, EngineError, UsageError
from engine.options import Options, environment
from engine.user_code.loading import text_of
from engine.user_code.stored import is_plugin

_WAY_ON = (
    "The run needs the graph that it was created with. Put that back and `ngil resume` the run, or "
    "train on the present data with `ngil rerun`."
)


class ChangedGraphError(DataError):
    """The graph with this name has changed since the run recorded it."""


class Datasets:
    """A loader that keeps the last run's graphs, so that a grid reads each graph once."""

    def __init__(self, notify: Notify = lambda _: None) -> None:
        self.notify = notify
        self._kept: dict[object, Dataset] = {}
        self._versions: dict[Source, int] = {}

    def load(self, config: RunConfig) -> Dataset:
        """Return the graph that now has the config's data set name, without checking it."""
        source = config.sources[0]
        if version := self._versions.get(source):
            return self._read_version(source, version, is_ancestor=False)
        return self._read_once(source, is_ancestor=False)

    @contextmanager
    def at_version(self, source: Source, pin: Pin) -> Iterator[None]:
        """Make `load` read the version that `pin` records, as long as the graph still has it."""
        with suppress(EngineError):
            if self.has_versions(source) and (found := self.find(source, pin)[1].version):
                self._versions[source] = found
        try:
            yield
        finally:
            self._versions.pop(source, None)

    def load_pinned(self, config: RunConfig, pins: Sequence[Pin]) -> Dataset:
        """Return exactly the graph that a run recorded, with its ancestors' graphs as `earlier`.

        `pins` has an item for each of `config.sources`. A graph that is gone or changed raises.
        """
        found: list[Dataset] = []
        for source, pin in zip(config.sources, pins, strict=True):
            try:
                if pin.used is not False:
                    found.append(self.find(source, pin, is_ancestor=bool(found))[0])
            except EngineError as error:
                if pin.used:
                    raise DataError(f"{error} {_WAY_ON}") from None
        own, *earlier = found
        return replace(own, earlier=tuple(earlier)) if earlier else own

    def find(self, source: Source, pin: Pin, *, is_ancestor: bool = True) -> tuple[Dataset, Pin]:
        """Return the graph that has the content of `pin`, and a complete pin of where it is now."""
        errors: list[EngineError] = []
        for folder in pin.folders():
            with environment.using({environment.DATA_DIR: folder}):
                try:
                    dataset = self._read_version(source, pin.version or 1, is_ancestor)
                except EngineError as error:
                    errors.append(error)
                    continue
                if not (changes := pin.changes(dataset.content)):
                    return dataset, Pin.of(dataset)
                errors.insert(0, ChangedGraphError(f"{source.name} has changed in its {changes}."))
        raise errors[0]

    def read(self, name: str, options: Options) -> Dataset:
        """Read one data set, bypassing the kept graphs."""
        return load_dataset(name, self.notify, options)

    def has_versions(self, source: Source) -> bool:
        """Return whether `source` is an imported graph."""
        return is_imported(source.name)

    def _read_version(self, source: Source, version: int, is_ancestor: bool) -> Dataset:
        """Read `version` of an imported graph, or any other graph as it is."""
        if self.has_versions(source):
            # If the graph was imported again, as on another machine, its newest version may fit.
            with suppress(UsageError):
                return self._read_once(_at(source, version), is_ancestor)
        return self._read_once(source, is_ancestor)

    def _read_once(self, source: Source, is_ancestor: bool) -> Dataset:
        place = data_dir().absolute(), stamp_of(source.name)
        if (source, place) not in self._kept:
            if not is_ancestor:
                self._kept.clear()
            dataset = self._kept[source, place] = self.read(*source)
            if dataset.version:
                self._kept[_at(source, dataset.version), place] = dataset
        return self._kept[source, place]


def _at(source: Source, version: int) -> Source:
    return source._replace(name=f"{source.graph.name}@{version}")


def stamp_of(dataset: str) -> object:
    """Return a value that changes when the file is saved, or the graph is imported or updated."""
    if is_plugin(dataset):
        return text_of(dataset)
    try:
        stat = (Path(dataset) if is_file_name(dataset) else imported_folder(dataset)).stat()
    except (OSError, ValueError):
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size
