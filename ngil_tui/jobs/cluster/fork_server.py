"""A worker's fork server: `python -m … DESCRIPTOR`. It imports torch once for all its runs.

A run cannot train in one of Dask's threads: torch's generator and thread count belong to the
whole process, and a thread cannot be killed. So each gets a process, and a small one to mind it.
"""

import gc
import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from engine.config.run import RunOptions
from engine.events import Event, Logged
from engine.training.task_loop import versions
from ngil_tui.jobs.cluster import run_inputs, wire
from ngil_tui.jobs.deaths import cause_of_death, oom_kills
from ngil_tui.jobs.execute import execute
from store.tables import Run, Status

_LONGEST_LINE = 2**16


class Relay:
    """Stands in for the recorder, to which it passes everything on."""

    def __init__(self, line: Connection, folders: dict[str, Path]) -> None:
        self._line, self._folders = line, folders
        self.cancel_asked = False

    def record(self, event: Event) -> bool:
        self._line.send_bytes(wire.encode(event))
        return True

    def log(self, text: str) -> None:
        self.record(Logged(text))

    def end(self, status: Status, error: str | None = None) -> None:
        self._line.send_bytes(wire.encode(wire.Ended(status, error)))

    def checkpoint(self, tasks_done: int) -> bytes:
        return (self._folders[run_inputs.CHECKPOINT] / run_inputs.CHECKPOINT).read_bytes()


def serve(control: socket.socket) -> None:
    """Each message brings the socket of one run. The server ends with its worker."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Each run would otherwise look them up, and copy the pages that a collection walks.
    versions()
    gc.freeze()
    control.sendall(b"!")
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as station:
            _fork(_mind, station, closing=[control])


def _fork(job: Callable[..., None], *arguments: Any, closing: list[Any]) -> int:
    if pid := os.fork():
        return pid
    code = 1
    try:
        for inherited in closing:
            inherited.close()
        job(*arguments)
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _mind(station: socket.socket) -> None:
    """Pass on what the run sends and prints, and say how its process ended.

    After the order, any byte from the station asks the run to stop, and a hang-up kills it.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with station.makefile("rb", buffering=0) as file:
        order = json.loads(file.readline())
    (events, sender), (printed, printer) = Pipe(duplex=False), os.pipe()
    kills_before = oom_kills()
    # Held back until the run has its handler.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    pid = _fork(_train, order, sender, printer, closing=[station, events])
    sender.close()
    os.close(printer)

    sources: list[Any] = [station, events, printed]
    output = b""
    with suppress(ConnectionError):
        while True:
            ready = wait(sources)
            if station in ready:
                if not station.recv(64):
                    break
                os.kill(pid, signal.SIGUSR1)
            elif printed in ready:
                if not (new := os.read(printed, _LONGEST_LINE)):
                    sources.remove(printed)
                output = _send_lines(station, output + new)
            else:
                try:
                    station.sendall(events.recv_bytes())
                except (EOFError, OSError):
                    break
    os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(ConnectionError):
        station.sendall(wire.encode(wire.Exited(cause_of_death(code, kills_before))))
        # The station hangs up first, or a late stop would break its socket and what that holds.
        while station.recv(64):
            pass


def _send_lines(station: socket.socket, output: bytes) -> bytes:
    """Returns the unfinished line."""
    *lines, rest = output.splitlines(keepends=True) or [b""]
    if rest.endswith(b"\n") or len(rest) >= _LONGEST_LINE:
        lines, rest = [*lines, rest], b""
    for line in lines:
        station.sendall(wire.encode(Logged(line.decode(errors="replace").rstrip())))
    return rest


def _train(order: dict[str, Any], line: Connection, printer: int) -> None:
    folders = {role: Path(folder) for role, folder in order["folders"].items()}
    relay, run = Relay(line, folders), Run(**order["run"])
    signal.signal(signal.SIGUSR1, lambda *_: setattr(relay, "cancel_asked", True))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
    for stream in (1, 2):
        os.dup2(printer, stream)
    os.environ["CUDA_VISIBLE_DEVICES"] = order["gpu"]
    if run_inputs.PLUGIN in folders:
        run.plugin_source = (folders[run_inputs.PLUGIN] / run_inputs.PLUGIN).read_bytes().decode()
    # The engine will ask for the plugin and the graph by their paths as this machine resolves them.
    run.config |= RunOptions.pick(run.config).model_dump()
    execute(relay, run, run_inputs.Delivered(run.config, folders, relay.log))


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
