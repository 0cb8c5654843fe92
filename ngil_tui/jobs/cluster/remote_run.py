"""Send a run's files to a worker, start the run there, and store its events."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from engine.config.pins import Pin
from engine.config.run import Source
from engine.data.datasets.named import SOURCES
from engine.data.folders import Notify, data_dir
from engine.data.imported import imported_folder
from engine.data.options import is_file_name
from engine.data.sources import load_dataset, prepared_folder
from engine.errors import DataError, EngineError
from engine.events import Event, Started
from engine.options import Options, environment
from engine.user_code.stored import FILE_KEYS, is_plugin
from ngil_tui.common.text import size
from ngil_tui.jobs.cluster import wire, worker_agent
from ngil_tui.jobs.cluster.link import Dropped, Link, Worker, WorkerLost
from ngil_tui.jobs.cluster.placement import Claim
from ngil_tui.jobs.cluster.wire import FileSet
from ngil_tui.jobs.control import is_overdue
from ngil_tui.jobs.inputs import environment_of, pins_of
from ngil_tui.jobs.recorder import Recorder
from store.errors import StoreError
from store.tables import Run, Status

InStore = Callable[..., Awaitable[Any]]
"""Calls a function on the one thread that uses the store."""
_RELEASE_SECONDS = 2


class RemoteRun:
    """One try of a run on a worker. It starts at once, and stores its events with `recorder`."""

    def __init__(
        self, link: Link, worker: Worker, run: Run, claim: Claim, recorder: Recorder, store: InStore
    ) -> None:
        self.link, self.worker, self.run, self.claim = link, worker, run, claim
        self.recorder, self._in_store = recorder, store
        self._stop_asked = False
        self._token = f"run{run.id}-{uuid.uuid4().hex[:12]}"
        self._abort_reason: Dropped | None = None
        self._training = asyncio.create_task(self._train())

    def stop(self, asked_at: float) -> None:
        """Ask the run to stop, or kill it if the grace period is over."""
        self._stop_asked = True
        if is_overdue(asked_at):
            self.abort(Dropped("It did not stop by itself, and was killed."))

    def abort(self, reason: Dropped) -> None:
        """Make `wait` raise `reason`, unless the run has already ended."""
        self._abort_reason = self._abort_reason or reason
        self._training.cancel()

    async def wait(self) -> wire.Ended:
        """Return how the run ended, for the caller to store. Raise `Dropped` if it did not end."""
        try:
            return await self._training
        except asyncio.CancelledError as cancelled:
            raise self._abort_reason or cancelled from None
        except (EngineError, StoreError) as error:
            return wire.Ended(Status.FAILED, str(error))
        finally:
            with suppress(Dropped):
                await self._call(worker_agent.release, self._token, seconds=_RELEASE_SECONDS)

    async def _call(self, function: Callable[..., Any], *arguments: Any, seconds: int = 0) -> Any:
        return await self.link.call(self.worker, function, *arguments, seconds=seconds)

    async def _send_inputs(self) -> dict[str, str]:
        """Send the run's files, and return their folders on the worker by role."""
        run, recorder = self.run, self.recorder
        again = f", try {run.interruptions + 1}" if run.interruptions else ""
        await self._in_store(recorder.log, f"On {self.worker.name} ({self.worker.host}){again}.")
        pins = pins_of(run)
        run.graphs = [asdict(replace(pin, folder="")) for pin in pins]
        inputs = await asyncio.to_thread(_files_of, run, pins, recorder.log)
        folders = {role: await self._send_if_missing(role, files) for role, files in inputs.items()}
        if run.tasks_done or "parent" in run.config:
            content = await asyncio.to_thread(recorder.checkpoint, run.tasks_done)
            files = FileSet("start", {wire.CHECKPOINT: content})
            folders[wire.CHECKPOINT] = await self._send(wire.CHECKPOINT, files, keep=False)
        return folders

    async def _send_if_missing(self, role: str, files: FileSet) -> str:
        async with self.worker.transfers[files.key]:
            found = await self._call(worker_agent.find_files, files.key, files.data_path)
            return found or await self._send(role, files, keep=True)

    async def _send(self, role: str, files: FileSet, keep: bool) -> str:
        chunks, sent = files.chunks(), 0
        while piece := await asyncio.to_thread(next, chunks, None):
            await self._call(worker_agent.append_chunk, self._token, files.key, *piece)
            sent += len(piece[1])
        await self._in_store(self.recorder.log, f"Sent the {role} ({size(sent)}).")
        return await self._call(worker_agent.finish_transfer, self._token, files.key, keep)

    async def _train(self) -> wire.Ended:
        folders = await self._send_inputs()
        run, claim, decoder = self.run, self.claim, wire.Decoder()
        # The run sees only the GPU that it was given, so cuda:N becomes cuda.
        chosen = {"threads": claim.threads, "device": "cuda" if claim.gpu else "cpu"}
        described = {"id": run.id, "config": run.config | chosen, "tasks_done": run.tasks_done}
        limit = {
            name: value for name, value in run.environment.items() if name == environment.MEMORY
        }
        described |= {"graphs": run.graphs, "environment": limit}
        await self._call(worker_agent.register, self._token, {"run": described, "folders": folders})
        if not self.link.is_up:
            raise WorkerLost(self.worker)
        # Dask keeps the task for as long as this future lives.
        task = self.link.client.submit(
            worker_agent.run_task,
            self._token,
            key=worker_agent.task_key(self._token),
            workers=[self.worker.address],
            resources={worker_agent.GPU: 1} if claim.gpu else None,
        )
        try:
            while task.status not in ("error", "cancelled"):
                parts = await self._call(worker_agent.collect, self._token, self._stop_asked)
                if parts is None:
                    break
                if ending := await self._in_store(self._record, decoder, parts):
                    return ending
            failure = f": {await task.exception()}" if task.status == "error" else ""
            raise Dropped(f"The worker {self.worker.name} dropped it{failure}.")
        finally:
            task.release()

    def _record(self, decoder: wire.Decoder, parts: list[wire.Part]) -> wire.Ended | None:
        events: list[Event] = []
        try:
            for message in decoder.feed(parts):
                match message:
                    case wire.Ended():
                        return message
                    case wire.Exited(cause):
                        raise Dropped(f"On {self.worker.name}: {cause}")
                    case Started(config=config):
                        # Store the paths as this machine has them, not as the worker does.
                        paths = {key: self.run.config[key] for key in FILE_KEYS}
                        events.append(replace(message, config=config | paths))
                    case _:
                        events.append(message)
        finally:
            self.recorder.record_all(events)
        return None


def _files_of(run: Run, pins: Sequence[Pin], notify: Notify) -> dict[str, FileSet]:
    """Return the plugin file and the graphs that the run needs, by role.

    Named graphs are included, because compute nodes seldom reach the internet.
    """
    inputs: dict[str, FileSet | None] = {}
    if run.plugin_source is not None:
        inputs[wire.PLUGIN] = FileSet.of_bytes(wire.PLUGIN, run.plugin_source.encode())
    for (role, source), pin in zip(wire.graphs_of(run.config).items(), pins, strict=True):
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
    if is_plugin(name):
        return None
    path = _path_of(name, options)
    data_path = None if is_file_name(name) else str(path.relative_to(data_dir()))
    try:
        if not path.exists():
            # Prepare the graph, or raise the error that a local run would get.
            load_dataset(name, notify, options)
        return FileSet.of_path(path, data_path) if path.exists() else None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
