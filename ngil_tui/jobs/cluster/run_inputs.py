"""Which files a run takes along: packed beside the store, and opened on the worker."""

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
from ngil_tui.jobs.cluster.file_transfer import Parcel
from store.tables import Run

GRAPH, PLUGIN, CHECKPOINT = "graph", "plugin", "checkpoint"
_VARIABLES = ("NGIL_DATA_DIR", "NGIL_DATA_MIRROR")
_environment = Lock()


def _graphs_of(config: dict[str, Any]) -> dict[str, tuple[str, Options]]:
    """By role: the run's own and, if it continues another, its ancestors'."""
    own = config["dataset"], data_options(config["dataset"]).pick(upgraded(config))
    earlier = Lineage.pick(config).earlier() if "parent" in config else []
    return {GRAPH: own} | {f"earlier graph {n}": each for n, each in enumerate(earlier, 1)}


def pack(run: Run, notify: Notify) -> dict[str, Parcel]:
    """By role. Named graphs go too, as compute nodes seldom reach the internet."""
    parcels: dict[str, Parcel | None] = {}
    if run.plugin_source is not None:
        parcels[PLUGIN] = Parcel.of_bytes(PLUGIN, run.plugin_source.encode())
    with _environment:
        os.environ.update({variable: run.environment.get(variable, "") for variable in _VARIABLES})
        for role, (name, options) in _graphs_of(run.config).items():
            try:
                parcels[role] = _parcel(name, options, notify)
            except EngineError:
                # The engine makes do without an ancestor's graph, or says why it cannot.
                if role == GRAPH:
                    raise
    return {role: parcel for role, parcel in parcels.items() if parcel}


def _parcel(name: str, options: Options, notify: Notify) -> Parcel | None:
    """None for a generated graph that is not kept, which the worker generates too."""
    if is_file_name(name):
        path, place = Path(name), None
    else:
        path = prepared_folder(name, options) if name in SOURCES else imported_folder(name)
        place = str(path.relative_to(data_dir()))
    try:
        if not path.exists():
            # This prepares it, or says what is wrong as a local run would.
            load_dataset(name, notify, options)
        return Parcel.of_path(path, place) if path.exists() else None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


class Delivered(Datasets):
    """The graphs that came with a run, in place of any that have their names on the worker."""

    def __init__(self, config: dict[str, Any], folders: dict[str, Path], notify: Notify) -> None:
        super().__init__(notify)
        graphs = _graphs_of(config)
        self._folders = {graphs[role]: folders[role] for role in graphs if role in folders}

    def read(self, name: str, options: Options) -> Dataset:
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
