"""What a Dask worker does for the supervisor. It all runs on the worker's event loop.

The supervisor delivers parcels, books a run, submits `hold` as the task that takes the worker's
slot, and then collects the run's output until it ends. A worker opens no store.
"""

import asyncio
import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engine.data.folders import data_dir
from ngil_tui.jobs.cluster.file_transfer import CHUNK_BYTES, Parcel

GPU = "GPU"
"""The Dask resource."""
COLLECT_SECONDS = 0.4
LEASE_SECONDS = 180.0
"""A run that nobody has asked after for this long is ended."""
_WATCH_SECONDS = 0.2


@dataclass
class _Booking:
    order: dict[str, Any]
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    far_end: socket.socket
    """The run's, once it has its slot."""
    asked_at: float = field(default_factory=time.monotonic)
    gpu: str = ""
    begun: bool = False
    over: asyncio.Event = field(default_factory=asyncio.Event)


class _Station:
    def __init__(self, worker: Any) -> None:
        self.worker = worker
        # Dask deletes a worker's folder when it closes or, after a crash, when the next starts.
        self.folder = Path(worker.local_directory, "ngil")
        self.folder.mkdir(exist_ok=True)
        self.bookings: dict[str, _Booking] = {}
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._starting = asyncio.Lock()
        # Dask would log each of the supervisor's calls, several a second.
        logging.getLogger("distributed.worker").addFilter(
            lambda record: record.args not in (("collect",), ("put",))
        )

    async def fork_server(self) -> socket.socket:
        async with self._starting:
            if not self._server or self._server[0].poll() is not None:
                self._server = await _start_fork_server(self.folder)
            return self._server[1]

    def gpus(self) -> list[str]:
        count = int(self.worker.state.total_resources.get(GPU, 0))
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = map(str, range(count)) if visible is None else filter(None, visible.split(","))
        return list(names)[:count]

    def release(self, token: str) -> None:
        if booking := self.bookings.pop(token, None):
            booking.writer.close()
            booking.far_end.close()
            booking.over.set()
        shutil.rmtree(self.folder / token, ignore_errors=True)


_stations: dict[str, _Station] = {}


def _station(worker: Any) -> _Station:
    if worker.id not in _stations:
        _stations[worker.id] = _Station(worker)
    return _stations[worker.id]


async def _start_fork_server(folder: Path) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    # The nanny sets this to return memory early, and then each large tensor is mapped anew.
    environment = {k: v for k, v in os.environ.items() if k != "MALLOC_TRIM_THRESHOLD_"}
    ours, theirs = socket.socketpair()
    with theirs, tempfile.TemporaryFile(dir=folder) as errors:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", f"{__package__}.fork_server", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stderr=errors,
            pass_fds=[theirs.fileno()],
            env={"GOMP_SPINCOUNT": "2000"} | environment,
            # Ctrl-C in the worker's terminal must not look like a user's cancel.
            process_group=0,
        )
        theirs.close()
        if not await asyncio.to_thread(ours.recv, 1):
            errors.seek(0)
            *_, last = [f"exit code {process.wait()}", *errors.read().decode().splitlines()]
            raise RuntimeError(f"it cannot load the engine ({last})")
    return process, ours


async def greet(dask_worker: Any) -> dict[str, Any]:
    """Get ready for runs, and say what this worker has."""
    station = _station(dask_worker)
    await station.fork_server()
    return {"host": socket.gethostname(), "gpus": len(station.gpus())}


def find(key: str, place: str | None, dask_worker: Any) -> str | None:
    """The folder of a parcel that is here already."""
    if (folder := _station(dask_worker).folder / key).exists():
        return str(folder)
    with suppress(OSError):
        if place and Parcel.of_path(data_dir() / place, place).key == key:
            return str((data_dir() / place).absolute())
    return None


async def put(token: str, key: str, name: str, chunk: bytes, dask_worker: Any) -> None:
    def append() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(chunk)

    path = _station(dask_worker).folder / token / key / name
    await asyncio.to_thread(append)


def seal(token: str, key: str, keep: bool, dask_worker: Any) -> str:
    """The folder of a parcel that is now whole. Unless it is kept, it goes with its run."""
    folder = _station(dask_worker).folder
    if keep and not (folder / key).exists():
        (folder / token / key).rename(folder / key)
    return str(folder / key if keep else folder / token / key)


async def book(token: str, order: dict[str, Any], dask_worker: Any) -> None:
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=ours, limit=CHUNK_BYTES)
    _station(dask_worker).bookings[token] = _Booking(order, reader, writer, theirs)


def task_key(token: str) -> str:
    """Not the token itself, which Dask would take for the task's own result."""
    return f"ngil-{token}"


async def hold(token: str) -> None:
    """The Dask task, named by `task_key`: it starts the run, and keeps its slot until it ends."""
    # If Dask repeats the task on a restarted worker, there is no booking, and nothing happens.
    for station in list(_stations.values()):
        if (booking := station.bookings.get(token)) and not booking.begun:
            try:
                await _begin(station, booking)
                while _is_wanted(station.worker, token, booking):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(booking.over.wait(), _WATCH_SECONDS)
            finally:
                station.release(token)


async def _begin(station: _Station, booking: _Booking) -> None:
    control = await station.fork_server()
    if booking.order["run"]["config"]["device"] != "cpu":
        taken = {other.gpu for other in station.bookings.values()}
        booking.gpu = next(gpu for gpu in station.gpus() if gpu not in taken)
    booking.writer.write(json.dumps(booking.order | {"gpu": booking.gpu}).encode() + b"\n")
    socket.send_fds(control, [b"!"], [booking.far_end.fileno()])
    booking.far_end.close()
    booking.begun = True


def _is_wanted(worker: Any, token: str, booking: _Booking) -> bool:
    """Dask stops no running task. It only marks one as cancelled, as when its client dies."""
    return not (
        booking.over.is_set()
        or worker.state.tasks[task_key(token)].state == "cancelled"
        or worker.status.name in ("closing", "closed")
        or time.monotonic() > booking.asked_at + LEASE_SECONDS
    )


async def collect(token: str, stop: bool, dask_worker: Any) -> bytes | None:
    """The run's next output, gathered for a moment. None if no more can come."""
    booking = _station(dask_worker).bookings.get(token)
    if not booking or booking.reader.at_eof() or (stop and not booking.begun):
        return None
    booking.asked_at = time.monotonic()
    if stop:
        booking.writer.write(b"!")
    output = bytearray()
    with suppress(TimeoutError, ConnectionError):
        async with asyncio.timeout(COLLECT_SECONDS):
            while more := await booking.reader.read(CHUNK_BYTES - len(output)):
                output += more
    return bytes(output) if output or not booking.reader.exception() else None


def release(token: str, dask_worker: Any) -> None:
    """Kill the run if it is still going, and drop what was delivered for it alone."""
    _station(dask_worker).release(token)
