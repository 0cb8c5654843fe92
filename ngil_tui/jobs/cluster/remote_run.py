"""One run on one worker, from the delivery of its files to its last event."""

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
from ngil_tui.jobs.cluster.file_transfer import Parcel
from ngil_tui.jobs.cluster.link import Link, Listed, WorkerLost, WorkerUnfit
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
    listed: Listed
    host: str = ""
    capacity: Capacity | None = None
    """None until it has been greeted."""
    refusal: str | None = None
    deliveries: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))


class Dropped(Exception):
    """The run stopped with no word from the engine, for the reason given."""


class RemoteRun:
    def __init__(
        self, link: Link, worker: Worker, run: Run, claim: Claim, recorder: Recorder, store: InStore
    ) -> None:
        self.link, self.worker, self.run, self.claim = link, worker, run, claim
        self.recorder, self._in_store = recorder, store
        self._is_to_stop = False
        self._token = f"run{run.id}-{uuid.uuid4().hex[:12]}"
        self._deadline = asyncio.timeout(None)
        self._is_timed = False
        self._cut_off: Exception | None = None

    def stop(self, asked_at: float) -> None:
        """Ask the run to stop, or kill it if the grace period is over."""
        self._is_to_stop = True
        if time.time() > asked_at + GRACE_SECONDS:
            self.cut_off(Dropped("It did not stop by itself, and was killed."))

    def cut_off(self, reason: Exception) -> None:
        """Make `train` raise `reason`, whatever it is waiting for."""
        if not self._cut_off:
            self._cut_off = reason
            if self._is_timed:
                self._deadline.reschedule(0)

    async def train(self) -> wire.Ended:
        """Store the run's events as they come. Its end is the caller's to store."""
        try:
            if self._cut_off:
                raise self._cut_off
            async with self._deadline:
                self._is_timed = True
                return await self._follow(await self._deliver_all())
        except TimeoutError:
            raise self._cut_off or WorkerLost from None
        except (EngineError, StoreError) as error:
            return wire.Ended(Status.FAILED, str(error))
        finally:
            self._is_timed = False
            with suppress(WorkerLost, WorkerUnfit):
                await self._call(worker_agent.release, self._token, seconds=_RELEASE_SECONDS)

    async def _call(self, function: Callable[..., Any], *arguments: Any, seconds: int = 0) -> Any:
        return await self.link.call(self.worker.listed, function, *arguments, seconds=seconds)

    async def _deliver_all(self) -> dict[str, str]:
        """The folder of each parcel on the worker, by its role."""
        run, recorder = self.run, self.recorder
        again = f", try {run.interruptions + 1}" if run.interruptions else ""
        where = f"{self.worker.listed.name} ({self.worker.host})"
        await self._in_store(recorder.log, f"On {where}{again}.")
        parcels = await asyncio.to_thread(run_inputs.pack, run, recorder.log)
        folders = {role: await self._deliver_once(role, parcel) for role, parcel in parcels.items()}
        if run.tasks_done:
            content = await asyncio.to_thread(recorder.checkpoint, run.tasks_done)
            parcel = Parcel("start", {run_inputs.CHECKPOINT: content})
            folders[run_inputs.CHECKPOINT] = await self._deliver("checkpoint", parcel, keep=False)
        return folders

    async def _deliver_once(self, role: str, parcel: Parcel) -> str:
        async with self.worker.deliveries[parcel.key]:
            found = await self._call(worker_agent.find, parcel.key, parcel.place)
            return found or await self._deliver(role, parcel, keep=True)

    async def _deliver(self, role: str, parcel: Parcel, keep: bool) -> str:
        chunks, sent = parcel.chunks(), 0
        while piece := await asyncio.to_thread(next, chunks, None):
            await self._call(worker_agent.put, self._token, parcel.key, *piece)
            sent += len(piece[1])
        await self._in_store(self.recorder.log, f"Sent the {role} ({size(sent)}).")
        return await self._call(worker_agent.seal, self._token, parcel.key, keep)

    async def _follow(self, folders: dict[str, str]) -> wire.Ended:
        run, claim, decoder = self.run, self.claim, wire.Decoder()
        # The run sees only the GPU that it was given, so cuda:N is that one.
        chosen = {"threads": claim.threads, "device": "cuda" if claim.gpu else "cpu"}
        described = {"id": run.id, "config": run.config | chosen, "tasks_done": run.tasks_done}
        await self._call(worker_agent.book, self._token, {"run": described, "folders": folders})
        if not self.link.is_up:
            raise WorkerLost
        # Dask keeps the task for as long as this future lives.
        task = self.link.client.submit(
            worker_agent.hold,
            self._token,
            key=worker_agent.task_key(self._token),
            workers=[self.worker.listed.address],
            resources={worker_agent.GPU: 1} if claim.gpu else None,
        )
        try:
            while task.status not in ("error", "cancelled"):
                chunk = await self._call(worker_agent.collect, self._token, self._is_to_stop)
                if chunk is None:
                    break
                if ending := await self._in_store(self._record, decoder, chunk):
                    return ending
            failure = f": {await task.exception()}" if task.status == "error" else ""
            raise Dropped(f"The worker {self.worker.listed.name} dropped it{failure}.")
        finally:
            task.release()

    def _record(self, decoder: wire.Decoder, chunk: bytes) -> wire.Ended | None:
        events: list[Event] = []
        try:
            for message in decoder.feed(chunk):
                match message:
                    case wire.Ended():
                        return message
                    case wire.Exited(cause):
                        raise Dropped(f"On {self.worker.listed.name}: {cause}")
                    case Started(config=config):
                        # The paths are this machine's, however the worker resolves them.
                        paths = {key: self.run.config[key] for key in ("method", "dataset")}
                        events.append(replace(message, config=config | paths))
                    case _:
                        events.append(message)
        finally:
            self.recorder.record_all(events)
        return None
