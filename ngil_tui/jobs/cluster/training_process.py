"""The process that trains one run on a cluster's worker. It has no store, only what was sent.

A run cannot train in one of Dask's threads: torch's generator and thread count belong to the
whole process, and a thread cannot be killed.
"""

import os
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import Any

from engine.config.run import RunOptions, Source
from engine.data import prepared
from engine.data.datasets.named import SOURCES
from engine.data.folders import Notify
from engine.data.graph import Dataset
from engine.data.imported import load_version
from engine.data.npz import read_npz
from engine.data.options import is_file_name, split_version
from engine.errors import DataError
from engine.events import Logged
from engine.options import Options
from engine.training.inputs import Datasets
from engine.user_code.stored import is_plugin
from ngil_tui.jobs.cluster import wire
from ngil_tui.jobs.execute import execute
from store.tables import Run, Status


class _Relay:
    """Replaces the recorder on a worker, and sends every call on to the real one."""

    def __init__(self, pipe: Connection, folders: dict[str, Path]) -> None:
        self._pipe, self._folders, self.cancel_asked = pipe, folders, False

    def record(self, event: wire.Message) -> bool:
        for part in wire.encode(event):
            self._pipe.send(part)
        return True

    def log(self, text: str) -> None:
        self.record(Logged(text))

    def end(self, status: Status, error: str | None = None) -> None:
        self.record(wire.Ended(status, error))

    def checkpoint(self, tasks_done: int) -> bytes:
        return (self._folders[wire.CHECKPOINT] / wire.CHECKPOINT).read_bytes()

    def listen(self) -> None:
        """Take any message as a request to stop."""
        with suppress(EOFError, OSError):
            while self._pipe.recv() is None:
                self.cancel_asked = True


class _SentDatasets(Datasets):
    """Reads the graphs that were sent with a run, not the worker's own of the same names."""

    def __init__(self, config: dict[str, Any], folders: dict[str, Path], notify: Notify) -> None:
        super().__init__(notify)
        graphs = wire.graphs_of(config)
        self._folders = {graphs[role].graph: folders[role] for role in graphs if role in folders}

    def has_versions(self, source: Source) -> bool:
        return not (source.name in SOURCES or is_file_name(source.name))

    def read(self, name: str, options: Options) -> Dataset:
        """Return the sent graph of this name and options, or generate one that needs no files."""
        if not (folder := self._folders.get(Source(name, options).graph)):
            if is_plugin(name) or (name in SOURCES and not SOURCES[name].remote):
                return super().read(name, options)
            raise DataError(f"{name} could not be sent. See `ngil data info {name}`.")
        if is_file_name(name):
            return read_npz(next(folder.iterdir()))
        try:
            graph, version = split_version(name)
            return (
                prepared.load(folder) if name in SOURCES else load_version(folder, version, graph)
            )
        except prepared.UNREADABLE as error:
            raise DataError(
                f"The copy of {name} in the data folder is damaged: {error}. Fetch or import it "
                "again."
            ) from None


def train(messages: Connection, request: dict[str, Any]) -> None:
    """Train the requested run, and send its events to `messages`."""
    folders = {role: Path(folder) for role, folder in request["folders"].items()}
    run = Run(**request["run"])
    relay = _Relay(messages, folders)
    Thread(target=relay.listen, daemon=True).start()
    os.environ["CUDA_VISIBLE_DEVICES"] = request["gpu"]
    if wire.PLUGIN in folders:
        run.plugin_source = (folders[wire.PLUGIN] / wire.PLUGIN).read_bytes().decode()
    # The engine will ask for the plugin and the graph by their paths as this machine resolves them.
    run.config |= RunOptions.pick(run.config).model_dump()
    execute(relay, run, _SentDatasets(run.config, folders, relay.log))
