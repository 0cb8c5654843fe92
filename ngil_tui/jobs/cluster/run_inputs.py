"""Choose the files that the supervisor sends with a run, and read them on the worker."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from engine.config.pins import Pin
from engine.config.run import Source, sources_of
from engine.data import prepared
from engine.data.folders import Notify, data_dir
from engine.data.graph import Dataset
from engine.data.imported import imported_folder
from engine.data.npz import read_npz
from engine.data.options import is_file_name, split_version
from engine.data.sources import SOURCES, load_dataset, prepared_folder
from engine.data.versions import folder as versions
from engine.errors import DataError, EngineError
from engine.options import Options, environment
from engine.training.inputs import Datasets
from ngil_tui.jobs.cluster.file_transfer import FileSet
from ngil_tui.jobs.inputs import environment_of
from store.tables import Run

GRAPH, PLUGIN, CHECKPOINT = "graph", "plugin", "checkpoint"


def _graphs_of(config: dict[str, Any]) -> dict[str, Source]:
    """Return the run's graph and its ancestors' graphs, by role."""
    return {f"earlier graph {n}" if n else GRAPH: each for n, each in enumerate(sources_of(config))}


def files_of(run: Run, pins: Sequence[Pin], notify: Notify) -> dict[str, FileSet]:
    """Return the plugin file and the graphs that the run needs, by role.

    Named graphs are included, because compute nodes seldom reach the internet.
    """
    inputs: dict[str, FileSet | None] = {}
    if run.plugin_source is not None:
        inputs[PLUGIN] = FileSet.of_bytes(PLUGIN, run.plugin_source.encode())
    for (role, source), pin in zip(_graphs_of(run.config).items(), pins, strict=True):
        try:
            with environment.using(environment_of(run)):
                if pin.used is not False:
                    with environment.using({environment.DATA_DIR: _folder_with(source, pin)}):
                        inputs[role] = _graph_files(*source, notify)
        except EngineError:
            if pin.used:
                raise
    return {role: files for role, files in inputs.items() if files}


def _folder_with(source: Source, pin: Pin) -> str:
    """Return the first data folder that has a graph of this name. The worker checks its content."""
    for folder in pin.folders():
        with environment.using({environment.DATA_DIR: folder}):
            if _path_of(*source).exists():
                break
    return folder


def _path_of(name: str, options: Options) -> Path:
    if is_file_name(name):
        return Path(name)
    return prepared_folder(name, options) if name in SOURCES else imported_folder(name)


def _graph_files(name: str, options: Options, notify: Notify) -> FileSet | None:
    """Return a graph's files, or None for an uncached one that the worker can generate."""
    path = _path_of(name, options)
    data_path = None if is_file_name(name) else str(path.relative_to(data_dir()))
    try:
        if not path.exists():
            # Prepare the graph, or raise the error that a local run would get.
            load_dataset(name, notify, options)
        return FileSet.of_path(path, data_path) if path.exists() else None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


class SentDatasets(Datasets):
    """Reads the graphs that were sent with a run, not the worker's own of the same names."""

    def __init__(self, config: dict[str, Any], folders: dict[str, Path], notify: Notify) -> None:
        super().__init__(notify)
        graphs = _graphs_of(config)
        self._folders = {graphs[role].graph: folders[role] for role in graphs if role in folders}

    def has_versions(self, source: Source) -> bool:
        return not (source.name in SOURCES or is_file_name(source.name))

    def read(self, name: str, options: Options) -> Dataset:
        """Return the sent graph of this name and options, or generate one that needs no files."""
        if not (folder := self._folders.get(Source(name, options).graph)):
            if name in SOURCES and not SOURCES[name].remote:
                return super().read(name, options)
            raise DataError(f"{name} could not be sent. See `ngil data info {name}`.")
        if is_file_name(name):
            return read_npz(next(folder.iterdir()))
        try:
            graph, version = split_version(name)
            return (
                prepared.load(folder) if name in SOURCES else versions.load(folder, version, graph)
            )
        except prepared.UNREADABLE as error:
            raise DataError(
                f"The copy of {name} in the data folder is damaged: {error}. Fetch or import it "
                "again."
            ) from None
