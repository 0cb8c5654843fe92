"""Start the processes that train runs, for foreground grids, the queue and clusters.

A worker is forked from a server process that has imported torch and never trains. So it costs no
import, and inherits no thread pool, autograd engine or CUDA context, none of which survives a fork.

multiprocessing's own fork server is not used. Its children import the user's script again, which
would need a main guard, and its socket is a temporary file, which a logout can delete.

Only the server and the workers load torch. Importing this module does not.
"""

import gc
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from threading import Lock, Thread
from typing import Any

_STOP_SIGNALS = signal.SIGINT, signal.SIGHUP, signal.SIGTERM
_SERVER_DEFAULTS = {
    # By default idle OpenMP threads busy-wait for long, which is very slow on shared cores.
    "GOMP_SPINCOUNT": "2000",
    # If an import looks for GPUs, that must not start CUDA.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    # A method must not fail by printing a character that the terminal lacks.
    "PYTHONIOENCODING": ":replace",
}
_READY = b"ready"

_server: "_Server | None" = None
_starting = Lock()


class Worker:
    """A new process that calls `function(pipe, *arguments)`, where `pipe` leads to `self.pipe`.

    It gets this process's present environment, working folder and module path, and prints to the
    descriptors `output`. It ignores Ctrl-C and a closed terminal, which are this process's to act
    on. It exits when this process dies, unless it is `detached`. If it cannot start, that is an
    `OSError`.

    It gets the lowest `number` that none of the workers `beside` it has, which decides its GPU.
    """

    def __init__(
        self,
        function: Callable[..., None],
        *arguments: Any,
        output: Sequence[int] = (1, 2),
        detached: bool = False,
        beside: Collection["Worker"] = (),
    ) -> None:
        self.number: int = min(set(range(len(beside) + 1)) - {other.number for other in beside})
        self.oom_kills_before = oom_kills()
        self._cause_of_death: str | None = None
        self.pipe, far_pipe = multiprocessing.Pipe()
        self.sentinel, far_sentinel = multiprocessing.Pipe()
        """Readable once the process has ended."""
        with far_pipe, far_sentinel:
            descriptors = far_pipe.fileno(), far_sentinel.fileno(), *output
            socket.send_fds(start_server(), [b"."], descriptors)
        try:
            self.pid: int = self.pipe.recv()
        except EOFError:
            raise OSError("The process that forks runs has died") from None
        self.send((dict(os.environ), Path.cwd(), sys.path, sys.argv, detached, self.number))
        self.send((function, arguments))

    def send(self, message: Any) -> None:
        """Send `message` to the worker. If that has died, reading from `pipe` shows it."""
        with suppress(OSError):
            self.pipe.send(message)

    def wait(self, seconds: float | None = None) -> str | None:
        """Return a sentence on how the process ended, or None if it outlasts `seconds`."""
        if not self._cause_of_death and self.sentinel.poll(seconds):
            try:
                self._cause_of_death = cause_of_death(self.sentinel.recv(), self.oom_kills_before)
            except EOFError:
                self._cause_of_death = "Its process died."
        return self._cause_of_death

    def signal(self, number: int) -> None:
        """Send a signal to the process, unless it has ended."""
        if not self.wait(0):
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def close(self) -> None:
        """Kill the process if it is still running, wait for it, and close the pipes."""
        self.signal(signal.SIGKILL)
        self.wait()
        self.pipe.close()
        self.sentinel.close()


def oom_kills() -> int:
    """Return how many processes Linux has killed for lack of memory since boot, or 0 elsewhere."""
    with suppress(OSError):
        counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
        return int(counters.get("oom_kill", 0))
    return 0


def cause_of_death(code: int, oom_kills_before: int) -> str:
    """Return a sentence that explains a process's exit code, which is negative for a signal.

    `oom_kills_before` is what `oom_kills` returned when the process began its run.
    """
    if code == -signal.SIGKILL and oom_kills() > oom_kills_before:
        return "Its process was killed by SIGKILL as the system ran out of memory."
    if code < 0:
        name = next((s.name for s in signal.Signals if s == -code), f"signal {-code}")
        return f"Its process was killed by {name}."
    return f"Its process exited with code {code}."


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_server() -> socket.socket:
    """Return the socket of this process's fork server, which is started unless it is running.

    It exits when this process does. If it cannot load the engine, that is an `OSError`.
    """
    global _server
    with _starting:
        # A server sends nothing once it is ready, so its socket is readable only if it has died.
        if _server is None or wait([_server.requests], 0):
            _server = _Server()
        return _server.requests


class _Server:
    """A new fork server that has loaded the engine."""

    def __init__(self) -> None:
        self.requests, theirs = socket.socketpair()
        self.requests.setblocking(True)
        module_path = os.pathsep.join(map(str, sys.path))
        # The server inherits this mask, so a signal to the whole process group leaves it alone.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_SERVER_DEFAULTS | os.environ | {"PYTHONPATH": module_path},
            )
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if (answer := self.requests.recv(4096)) != _READY:
            reason = answer.decode(errors="replace") or f"exit code {self._process.wait()}"
            raise OSError(f"The process that forks runs cannot load the engine ({reason})")


def _serve(requests: socket.socket) -> None:
    """Load the engine, and then fork for each request until the process that started this ends."""
    # Importing PyG causes this warning, and a user can do nothing about it.
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    gc.disable()
    try:
        import ngil_tui.jobs.execute
        import ngil_tui.jobs.recorder  # noqa: F401
        from engine.training.task_loop import versions
    except Exception as error:
        requests.send(repr(error).encode())
        return
    # Otherwise each worker would look up the library versions again, and its garbage collector
    # would touch shared memory pages, which copies them.
    versions()
    gc.freeze()
    gc.enable()
    requests.send(_READY)

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the children.
    requests.setblocking(True)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            os.dup2(os.open(os.devnull, os.O_RDONLY), requests.fileno())
            _report_exit(*descriptors)
            return
        for descriptor in descriptors:
            os.close(descriptor)


def _report_exit(pipe: int, sentinel: int, stdout: int, stderr: int) -> None:
    """Fork the worker, and send its exit code, which only its parent can learn.

    The worker holds `sentinel` too. If this process is killed, that closes when the worker ends.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for descriptor in (pipe, sentinel, stdout, stderr):
        os.set_inheritable(descriptor, False)
    with Connection(pipe) as to_starter:
        ended = Connection(sentinel)
        process = multiprocessing.get_context("fork").Process(
            target=_work, args=[to_starter, ended]
        )
        process.start()
    process.join()
    ended.send(process.exitcode)


def _work(pipe: Connection, sentinel: Connection) -> None:
    """Take on the settings of the process that asked for this worker, and call its function."""
    from engine.training.devices import become_worker

    def exit_with_starter() -> None:
        sentinel.poll(None)  # Nothing is sent this way, so it waits for the other end to close.
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    try:
        pipe.send(os.getpid())
        environment, folder, sys.path, sys.argv, detached, number = pipe.recv()
        function, arguments = pipe.recv()
    except (EOFError, ConnectionError):  # The process that asked for it was stopped meanwhile.
        return
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    become_worker(number)
    if not detached:
        Thread(target=exit_with_starter, daemon=True).start()
    function(pipe, *arguments)


if __name__ == "__main__":
    with suppress(ConnectionError):
        _serve(socket.socket(fileno=0))
    os._exit(0)  # Python takes long to shut down once torch is loaded.
