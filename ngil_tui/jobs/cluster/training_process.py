"""The process that trains one run on a cluster's worker. The fork server preloads this module."""

import gc
import multiprocessing
import os
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import Any

from engine.config.pins import Pin
from engine.config.run import RunOptions
from engine.events import Logged
from engine.training.task_loop import versions
from ngil_tui.jobs.cluster import run_inputs, wire
from ngil_tui.jobs.execute import execute
from store.tables import Run, Status

# Done once before forking. Otherwise each run would look up the library versions again, and its
# garbage collector would touch shared memory pages, which copies them.
versions()
gc.freeze()


class _Relay:
    """Replaces the recorder on a worker, and sends every call on to the real one."""

    def __init__(self, pipe: Connection, folders: dict[str, Path], run: Run) -> None:
        self._pipe, self._folders, self._run, self.cancel_asked = pipe, folders, run, False

    def record(self, event: wire.Message) -> bool:
        for part in wire.encode(event):
            self._pipe.send(part)
        return True

    def log(self, text: str) -> None:
        self.record(Logged(text))

    def end(self, status: Status, error: str | None = None) -> None:
        self.record(wire.Ended(status, error))

    def pins(self) -> list[Pin]:
        return [Pin(**pin) for pin in self._run.graphs]

    def checkpoint(self, tasks_done: int) -> bytes:
        return (self._folders[run_inputs.CHECKPOINT] / run_inputs.CHECKPOINT).read_bytes()

    def listen(self) -> None:
        """Take any message as a request to stop, and exit at once if the worker has died."""
        with suppress(EOFError, OSError):
            while self._pipe.recv() is None:
                self.cancel_asked = True
        os._exit(1)


def train(request: dict[str, Any], messages: Connection, output: Connection) -> None:
    """Train the requested run. Its events go to `messages`, and what it prints to `output`."""
    # Ctrl-C in the worker's terminal must not look like a user's cancel.
    os.setpgid(0, 0)
    # A user's method may start processes of its own.
    multiprocessing.current_process().daemon = False
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    folders = {role: Path(folder) for role, folder in request["folders"].items()}
    run = Run(**request["run"])
    relay = _Relay(messages, folders, run)
    Thread(target=relay.listen, daemon=True).start()
    os.environ["CUDA_VISIBLE_DEVICES"] = request["gpu"]
    if run_inputs.PLUGIN in folders:
        run.plugin_source = (folders[run_inputs.PLUGIN] / run_inputs.PLUGIN).read_bytes().decode()
    # The engine will ask for the plugin and the graph by their paths as this machine resolves them.
    run.config |= RunOptions.pick(run.config).model_dump()
    execute(relay, run, run_inputs.SentDatasets(run.config, folders, relay.log))
