"""Drive one run on one worker, from sending its files to storing its last event."""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from engine.errors import EngineError
from engine.events import Event, Started
from ngil_tui.common.text import size
from ngil_tui.jobs.cluster import run_inputs, wire, worker_agent
from ngil_tui.jobs.cluster.file_transfer import FileSet
from ngil_tui.jobs.cluster.link import Link, WorkerInfo, WorkerLost, WorkerUnfit
from ngil_tui.jobs.cluster.placement import Capacity, Claim
from ngil_tui.jobs.control import GRACE_SECONDS
from ngil_tui.jobs.recorder import Recorder
from store.errors import StoreError
from store.tables import Run, Status

InStore = Callable[..., Awaitable[Any]]
"""Calls a function on the one thread that uses the store."""
_RELEASE_SECONDS = 2


@dataclass(eq=False)
class Worker:
    """The dispatcher's state of one worker, with a lock for each file set that is sent to it."""

    info: WorkerInfo
    host: str = ""
    capacity: Capacity | None = None
    """None until the worker is ready for runs."""
    refusal: str | None = None
    transfers: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))


class Dropped(Exception):
    """The run stopped without reporting its end. The message says why."""


class RemoteRun:
    """One try of a run on a worker, as the supervisor sees it."""

    def __init__(
        self, link: Link, worker: Worker, run: Run, claim: Claim, recorder: Recorder, store: InStore
    ) -> None:
        self.link, self.worker, self.run, self.claim = link, worker, run, claim
        self.recorder, self._in_store = recorder, store
        self._stop_asked = False
        self._token = f"run{run.id}-{uuid.uuid4().hex[:12]}"
        self._deadline = asyncio.timeout(None)
        self._can_interrupt = False
        self._abort_reason: Exception | None = None

    def stop(self, asked_at: float) -> None:
        """Ask the run to stop, or kill it if the grace period is over."""
        self._stop_asked = True
        if time.time() > asked_at + GRACE_SECONDS:
            self.abort(Dropped("It did not stop by itself, and was killed."))

    def abort(self, reason: Exception) -> None:
        """Make `train` raise `reason`, whatever it is waiting for."""
        if not self._abort_reason:
            self._abort_reason = reason
            if self._can_interrupt:
                self._deadline.reschedule(0)

    async def train(self) -> wire.Ended:
        """Send and start the run, and store its events. Return its end, for the caller to store."""
        try:
            if self._abort_reason:
                raise self._abort_reason
            async with self._deadline:
                self._can_interrupt = True
                return await self._follow(await self._send_inputs())
        except TimeoutError:
            raise self._abort_reason or WorkerLost from None
        except (EngineError, StoreError) as error:
            return wire.Ended(Status.FAILED, str(error))
        finally:
            self._can_interrupt = False
            with suppress(WorkerLost, WorkerUnfit):
                await self._call(worker_agent.release, self._token, seconds=_RELEASE_SECONDS)

    async def _call(self, function: Callable[..., Any], *arguments: Any, seconds: int = 0) -> Any:
        return await self.link.call(self.worker.info, function, *arguments, seconds=seconds)

    async def _send_inputs(self) -> dict[str, str]:
        """Send the run's files, and return their folders on the worker by role."""
        run, recorder = self.run, self.recorder
        again = f", try {run.interruptions + 1}" if run.interruptions else ""
        where = f"{self.worker.info.name} ({self.worker.host})"
        await self._in_store(recorder.log, f"On {where}{again}.")
        inputs = await asyncio.to_thread(run_inputs.files_of, run, recorder.log)
        folders = {role: await self._send_if_missing(role, files) for role, files in inputs.items()}
        if run.tasks_done:
            content = await asyncio.to_thread(recorder.checkpoint, run.tasks_done)
            files = FileSet("start", {run_inputs.CHECKPOINT: content})
            folders[run_inputs.CHECKPOINT] = await self._send("checkpoint", files, keep=False)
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

    async def _follow(self, folders: dict[str, str]) -> wire.Ended:
        run, claim, decoder = self.run, self.claim, wire.Decoder()
        # The run sees only the GPU that it was given, so cuda:N becomes cuda.
        chosen = {"threads": claim.threads, "device": "cuda" if claim.gpu else "cpu"}
        described = {"id": run.id, "config": run.config | chosen, "tasks_done": run.tasks_done}
        await self._call(worker_agent.register, self._token, {"run": described, "folders": folders})
        if not self.link.is_up:
            raise WorkerLost
        # Dask keeps the task for as long as this future lives.
        task = self.link.client.submit(
            worker_agent.run_task,
            self._token,
            key=worker_agent.task_key(self._token),
            workers=[self.worker.info.address],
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
            raise Dropped(f"The worker {self.worker.info.name} dropped it{failure}.")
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
                        raise Dropped(f"On {self.worker.info.name}: {cause}")
                    case Started(config=config):
                        # Store the paths as this machine has them, not as the worker does.
                        paths = {key: self.run.config[key] for key in ("method", "dataset")}
                        events.append(replace(message, config=config | paths))
                    case _:
                        events.append(message)
        finally:
            self.recorder.record_all(events)
        return None
