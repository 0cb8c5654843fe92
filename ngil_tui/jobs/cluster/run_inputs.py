"""Choose the files that the supervisor sends with a run, and read them on the worker."""

import os
from pathlib import Path
from threading import Lock
from typing import Any

from engine.config.run import Lineage
from engine.data import prepared
from engine.data.folders import Notify, data_dir
from engine.data.graph import Dataset
from engine.data.imported import imported_folder
from engine.data.npz import read_npz
from engine.data.options import data_options, is_file_name
from engine.data.sources import SOURCES, load_dataset, prepared_folder
from engine.errors import DataError, EngineError
from engine.options import Options
from engine.options.added import upgraded
from engine.training.inputs import Datasets
from ngil_tui.jobs.cluster.file_transfer import FileSet
from store.tables import Run

GRAPH, PLUGIN, CHECKPOINT = "graph", "plugin", "checkpoint"
_VARIABLES = ("NGIL_DATA_DIR", "NGIL_DATA_MIRROR")
_environment = Lock()


def _graphs_of(config: dict[str, Any]) -> dict[str, tuple[str, Options]]:
    """Return the name and options of the run's graph and of its ancestors' graphs, by role."""
    own = config["dataset"], data_options(config["dataset"]).pick(upgraded(config))
    earlier = Lineage.pick(config).earlier() if "parent" in config else []
    return {GRAPH: own} | {f"earlier graph {n}": each for n, each in enumerate(earlier, 1)}


def files_of(run: Run, notify: Notify) -> dict[str, FileSet]:
    """Return the plugin file and the graphs that the run needs, by role.

    Named graphs are included, because compute nodes seldom reach the internet.
    """
    inputs: dict[str, FileSet | None] = {}
    if run.plugin_source is not None:
        inputs[PLUGIN] = FileSet.of_bytes(PLUGIN, run.plugin_source.encode())
    with _environment:
        os.environ.update({variable: run.environment.get(variable, "") for variable in _VARIABLES})
        for role, (name, options) in _graphs_of(run.config).items():
            try:
                inputs[role] = _graph_files(name, options, notify)
            except EngineError:
                # An ancestor's graph may not be needed. If it is, the engine reports that.
                if role == GRAPH:
                    raise
    return {role: files for role, files in inputs.items() if files}


def _graph_files(name: str, options: Options, notify: Notify) -> FileSet | None:
    """Return a graph's files, or None for an uncached one that the worker can generate."""
    if is_file_name(name):
        path, data_path = Path(name), None
    else:
        path = prepared_folder(name, options) if name in SOURCES else imported_folder(name)
        data_path = str(path.relative_to(data_dir()))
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
        self._folders = {graphs[role]: folders[role] for role in graphs if role in folders}

    def read(self, name: str, options: Options) -> Dataset:
        """Return the sent graph of this name and options, or generate one that needs no files."""
        if not (folder := self._folders.get((name, options))):
            if name in SOURCES and not SOURCES[name].remote:
                return super().read(name, options)
            raise DataError(f"{name} could not be sent. See `ngil data info {name}`.")
        if is_file_name(name):
            return read_npz(next(folder.iterdir()))
        try:
            return prepared.load(folder)
        except prepared.UNREADABLE as error:
            raise DataError(
                f"The copy of {name} in the data folder is damaged: {error}. Fetch or import it "
                "again."
            ) from None
