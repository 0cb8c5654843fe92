"""A real Dask scheduler and workers, as processes that listen on 127.0.0.1 alone."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

# Without a host, Dask finds its own address by opening a socket to a public one.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
PATIENCE_SECONDS = 300


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class Loopback:
    """A local Dask cluster. Each worker has its own empty data folder and home."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.processes = folder, {}
        folder.mkdir(parents=True, exist_ok=True)
        contact = folder / "scheduler.json"
        self._start("scheduler", ["scheduler", "--port", "0", "--scheduler-file", contact], {})
        until(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        self.address = json.loads(contact.read_text())["address"]

    def __enter__(self) -> "Loopback":
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.processes):
            self.kill(name)

    def _start(self, name: str, arguments: list, environment: dict[str, str]) -> None:
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = psutil.Popen(
                [sys.executable, "-P", "-m", "dask", *arguments, *LOOPBACK],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self.folder)} | environment,
            )

    def add_worker(self, name: str, *options: str, threads: int = 1, **environment: str) -> None:
        own = {
            "NGIL_HOME": str(self.folder / name / "home"),
            "NGIL_DATA_DIR": str(self.folder / name / "data"),
            "NGIL_DATA_MIRROR": "",
        }
        arguments = ["worker", self.address, "--name", name, "--nthreads", str(threads), *options]
        self._start(name, arguments, own | environment)
        until(lambda: "Registered to" in (self.folder / f"{name}.log").read_text())

    def kill(self, name: str) -> None:
        """Kill a process and all its descendants, as when a node fails."""
        process = self.processes.pop(name)
        with suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()
