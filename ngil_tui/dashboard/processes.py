"""The processes that work for the dashboard, so that it loads no torch and never blocks."""

import asyncio
import json
import os
import re
import shlex
import signal
import sys
import time
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.text import Text
from textual.screen import Screen

from ngil_tui.common import job_messages
from ngil_tui.common.text import printable
from store.database import Store
from store.tables import Status

Reply = dict[str, Any]
_QUEUEING = ("queue", "fill")
_LONGEST_LINE = 2**30
_ABANDONED_SECONDS = 1.0
"""How long a request that nobody waits for may go on. Restarting the process takes longer."""
_MOST_LINES = 2000
_GRACE_SECONDS = 3.0
"""How long a command may take to stop after an interrupt."""
_FRAME_SECONDS = 0.15
"""Starting a process blocks on a busy machine, so a job's screen has this long to be painted."""
_LONGEST_SHOWN = 4000
_COLOUR = re.compile(r"(\x1b\[[0-9;]*m)")


class PlannerClient:
    """Sends requests to the process of `jobs.planner`, one at a time. It starts on first use."""

    def __init__(self, store: Store) -> None:
        self._store, self._log_path = store, store.logs / "planner.log"
        self._process: Process | None = None
        self._one_at_a_time = asyncio.Lock()
        self._exchanges: dict[asyncio.Task[Reply], str] = {}

    async def ask(self, op: str, **arguments: Any) -> Reply:
        """Call the planner's method `op`, and return its reply or `{"error": message}`.

        If the caller is cancelled, so is the request, unless it queues runs.
        """
        abandoned = asyncio.Event()
        exchange = asyncio.create_task(self._exchange({"op": op, **arguments}, abandoned))
        self._exchanges[exchange] = op
        exchange.add_done_callback(self._exchanges.pop)
        try:
            return await asyncio.shield(exchange)
        finally:
            if op not in _QUEUEING:
                abandoned.set()

    async def _exchange(self, request: dict[str, Any], abandoned: asyncio.Event) -> Reply:
        async with self._one_at_a_time:
            with suppress(OSError, ValueError):
                if not (self._process or abandoned.is_set()):
                    await self._start()
                if abandoned.is_set() or not (process := self._process):
                    return {}
                assert process.stdin and process.stdout
                process.stdin.write(json.dumps(request).encode() + b"\n")
                watchdog = asyncio.create_task(self._kill_when(abandoned))
                try:
                    return json.loads(await process.stdout.readline())
                finally:
                    watchdog.cancel()
            await self._stop()
            return {"error": f"The process that checks runs ended. Its log is {self._log_path}."}

    async def _start(self) -> None:
        with self._log_path.open("w") as log:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "ngil_tui.jobs.planner", self._store.home),
                stdin=PIPE,
                stdout=PIPE,
                stderr=log,
                start_new_session=True,
                limit=_LONGEST_LINE,
            )
        assert self._process.stdout
        await self._process.stdout.readline()

    async def _kill_when(self, abandoned: asyncio.Event) -> None:
        await abandoned.wait()
        await asyncio.sleep(_ABANDONED_SECONDS)
        await self._stop()

    async def close(self) -> None:
        """Stop the process. Wait for the requests that queue runs, and abandon any other."""
        if queueing := [task for task, op in self._exchanges.items() if op in _QUEUEING]:
            await asyncio.wait(queueing)
        for task in list(self._exchanges):
            task.cancel()
        await self._stop()

    async def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _styled(line: str) -> Text:
    """Return a line of output with its colours, and with any other control character escaped."""
    parts = _COLOUR.split(line[:_LONGEST_SHOWN].rstrip("\r\n").expandtabs())
    return Text.from_ansi("".join(p if _COLOUR.fullmatch(p) else printable(p) for p in parts))


class CommandProcess:
    """The command `ngil WORDS` on the store in `home`. It prints for `width` columns."""

    def __init__(self, words: Sequence[str], home: Path, width: int) -> None:
        self.words, self._home, self._width = words, home, width
        self.status = Status.RUNNING
        self.run_ids: list[int] = []
        """The runs that it queued or reuses."""
        self.new_ids: list[int] = []
        self.revision = 0
        """Rises with each change of its output or status."""
        self.started = self.ended = time.monotonic()
        self._printed: deque[Text] = deque(maxlen=_MOST_LINES)
        self._live: list[Text] = []
        self._lines_read = 0

    @property
    def command_line(self) -> str:
        """The command, as it is typed in a shell."""
        return shlex.join(["ngil", *self.words])

    @property
    def lines(self) -> list[Text]:
        """What it has printed, and then its live report."""
        lines = [*self._printed, *self._live]
        if self._lines_read > _MOST_LINES:
            cut = f"These are the last {_MOST_LINES:,} lines. Give output a file for all."
            lines.insert(0, Text(cut, "dim"))
        return lines

    async def run(self) -> None:
        """Run it to its end. If the caller is cancelled, interrupt it as Ctrl-C does."""
        settings = {"NGIL_HOME": str(self._home), job_messages.WIDTH: str(self._width)}
        terminal = {"TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8"}
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "ngil_tui", *self.words),
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=STDOUT,
                env=os.environ | settings | terminal,
                start_new_session=True,
                limit=_LONGEST_LINE,
            )
        except (OSError, ValueError) as error:
            self._read(f"Cannot start the command: {error}")
            self._end(Status.FAILED)
            return
        reading = asyncio.create_task(self._follow(process))
        try:
            await asyncio.shield(reading)
            self._end(Status.FAILED if process.returncode else Status.DONE)
        except asyncio.CancelledError:
            for stop in (signal.SIGINT, signal.SIGKILL):
                with suppress(ProcessLookupError):
                    process.send_signal(stop)
                await asyncio.wait([reading], timeout=_GRACE_SECONDS)
            self._end(Status.CANCELLED)
            raise

    async def _follow(self, process: Process) -> None:
        assert process.stdout
        async for line in process.stdout:
            self._read(line.decode(errors="replace"))
            self.revision += 1
            # A burst of lines must not keep the keys waiting.
            await asyncio.sleep(0)
        await process.wait()

    def _read(self, line: str) -> None:
        if line.startswith(job_messages.MARK):
            with suppress(ValueError):
                message = json.loads(line[1:])
                if "live" in message:
                    self._live = list(map(_styled, message["live"].splitlines()[:_MOST_LINES]))
                self.run_ids += message.get("runs", ())
                self.new_ids += message.get("new", ())
                return
        self._lines_read += 1
        self._printed.append(_styled(line))

    def _end(self, status: Status) -> None:
        self.status, self.ended, self.revision = status, time.monotonic(), self.revision + 1


@dataclass(eq=False)
class StartedJob:
    """A command that starts at once. `ended` is called when it ends in any way."""

    title: str
    process: CommandProcess
    form: Callable[[], Screen[None]] | None
    """Returns its form again, as it was filled in."""
    dataset: str | None
    """The data set that it makes."""
    ended: Callable[["StartedJob"], None]

    def __post_init__(self) -> None:
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self.ended(self))

    async def _run(self) -> None:
        await asyncio.sleep(_FRAME_SECONDS)
        await self.process.run()

    @property
    def is_running(self) -> bool:
        """Whether the command has not ended yet."""
        return self.process.status == Status.RUNNING

    async def stop(self) -> None:
        """Interrupt the command, and wait until it has ended."""
        if not self._task.done():
            if not self._task.cancelling():
                self._task.cancel()
            await asyncio.wait([self._task])
        if self.is_running:  # It was stopped before its process had started.
            self.process.status = Status.CANCELLED
