"""Start a worker's runs from multiprocessing's fork server, which imports torch only once.

A run cannot train in one of Dask's threads: torch's generator and thread count belong to the
whole process, and a thread cannot be killed. This module loads no torch into the worker.
"""

import asyncio
import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from multiprocessing.context import ForkServerContext
from threading import Lock
from typing import Any

from engine.events import Logged
from ngil_tui.jobs.cluster import wire
from ngil_tui.jobs.deaths import cause_of_death, oom_kills

_MAX_LINE_BYTES = 2**16
# Starting a process polls all the others, and two threads that poll one lose its exit code.
_polling = Lock()


@contextmanager
def _context() -> Iterator[ForkServerContext]:
    """Yield the context to start a process in. A server that starts in it gets our environment."""
    context = multiprocessing.get_context("forkserver")
    # Each child imports the worker's main module again, and with it Dask.
    context.set_forkserver_preload(["distributed", f"{__package__}.training_process"])
    # Dask's workers are daemonic, and multiprocessing lets such a process have no children.
    multiprocessing.current_process().daemon = False
    wanted = {"GOMP_SPINCOUNT": "2000", "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
    with _polling:
        added = {name: value for name, value in wanted.items() if name not in os.environ}
        os.environ.update(added)
        # Dask's nanny sets this to return memory early, and then each large tensor is mapped anew.
        os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
        try:
            yield context
        finally:
            for name in added:
                del os.environ[name]


def _main(*arguments: Any) -> None:
    """Train a run in the child. Without arguments, only load the engine."""
    from ngil_tui.jobs.cluster.training_process import train

    if arguments:
        train(*arguments)


def start() -> None:
    """Start the fork server. Raise RuntimeError if its children cannot load the engine."""
    try:
        with _context() as context, ProcessPoolExecutor(1, context) as pool:
            pool.submit(_main).result()
    except Exception as error:
        raise RuntimeError(f"it cannot load the engine ({error!r}; see its log)") from None


class RunProcess:
    """The process that trains one run, as the worker sees it."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._oom_kills_before, self._unfinished_line = oom_kills(), b""
        self._reader = ThreadPoolExecutor(1)
        self._messages, messages = multiprocessing.Pipe()
        self._output, output = multiprocessing.Pipe(duplex=False)
        self._pipes = [self._messages, self._output]
        with messages, output, _context() as context:
            # As a daemon, it is terminated when the worker exits, and not waited for.
            self._process = context.Process(target=_main, args=[request, messages, output])
            self._process.daemon = True
            self._process.start()

    def ask_to_stop(self) -> None:
        """Ask the run to stop after its current step."""
        with suppress(OSError):
            self._messages.send(None)

    async def read(self, seconds: float, max_bytes: int) -> list[wire.Part]:
        """Return what the run sends and prints within `seconds`, or once it has `max_bytes`."""
        return await asyncio.wrap_future(self._reader.submit(self._read, seconds, max_bytes))

    def _read(self, seconds: float, max_bytes: int) -> list[wire.Part]:
        deadline, parts = time.monotonic() + seconds, list[wire.Part]()
        while max_bytes > 0 and (left := deadline - time.monotonic()) > 0:
            if not (ready := wait(self._pipes, left)):
                break
            try:
                new = self._printed_lines() if self._output in ready else [self._messages.recv()]
            except (EOFError, OSError):
                cause = cause_of_death(self._exit_code(timeout=2), self._oom_kills_before)
                return [*parts, *wire.encode(wire.Exited(cause))]
            parts += new
            max_bytes -= sum(map(len, new))
        return parts

    def _printed_lines(self) -> list[wire.Part]:
        if not (new := os.read(self._output.fileno(), _MAX_LINE_BYTES)):
            self._pipes.remove(self._output)
        lines = (self._unfinished_line + new).splitlines(keepends=True)
        is_unfinished = new and not new.endswith(b"\n") and len(lines[-1]) < _MAX_LINE_BYTES
        self._unfinished_line = lines.pop() if is_unfinished else b""
        events = (Logged(line.decode(errors="replace").rstrip()) for line in lines)
        return [part for event in events for part in wire.encode(event)]

    def _exit_code(self, timeout: float) -> int:
        """Wait for the process to exit, and kill it after `timeout` seconds."""
        if not wait([self._process.sentinel], timeout):
            self._process.kill()
            wait([self._process.sentinel])
        with _polling:
            return self._process.exitcode or 0

    def close(self) -> None:
        """Kill the process if it is still running, and close the pipes after any pending read."""
        self._exit_code(timeout=0)
        for pipe in (self._messages, self._output):
            self._reader.submit(pipe.close)
        self._reader.shutdown(wait=False)
