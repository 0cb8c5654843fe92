"""Run an `ngil` command in another process, and collect what it prints."""

import asyncio
import json
import os
import re
import shlex
import signal
import sys
import time
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rich.text import Text

from ngil_tui.common import job_messages
from ngil_tui.common.text import printable
from ngil_tui.dashboard.planner_client import LONGEST_LINE
from store.tables import Status

MOST_LINES = 2000
_GRACE_SECONDS = 3.0
_LONGEST_SHOWN = 4000
_COLOUR = re.compile(r"(\x1b\[[0-9;]*m)")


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
        self._printed: deque[Text] = deque(maxlen=MOST_LINES)
        self._live: list[Text] = []
        self._lines_read = 0

    @property
    def command_line(self) -> str:
        """The command, as it is typed in a shell."""
        return shlex.join(["ngil", *self.words])

    @property
    def lines(self) -> list[Text]:
        """What it has printed, and then its live report."""
        cut = Text(f"These are the last {MOST_LINES:,} lines. Give output a file for all.", "dim")
        return [cut] * (self._lines_read > MOST_LINES) + [*self._printed, *self._live]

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
                limit=LONGEST_LINE,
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

    async def _follow(self, process: asyncio.subprocess.Process) -> None:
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
                    self._live = list(map(_styled, message["live"].splitlines()[:MOST_LINES]))
                self.run_ids += message.get("runs", ())
                self.new_ids += message.get("new", ())
                return
        self._lines_read += 1
        self._printed.append(_styled(line))

    def _end(self, status: Status) -> None:
        self.status, self.ended, self.revision = status, time.monotonic(), self.revision + 1
