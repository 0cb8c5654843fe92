"""The jobs that were started in this dashboard."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ngil_tui.dashboard.commands.process import CommandProcess
from store.tables import Status


@dataclass(eq=False)
class StartedJob:
    """A command under way or ended. `form` has the arguments that open its form again, if any."""

    title: str
    process: CommandProcess
    form: Sequence[Any] = ()
    dataset: str | None = None
    """The data set that it makes."""
    _task: "asyncio.Task[None] | None" = field(default=None, init=False)

    @property
    def is_running(self) -> bool:
        """Whether the command has not ended yet."""
        return self.process.status == Status.RUNNING

    def start(self, ended: Callable[["StartedJob"], object]) -> None:
        """Start the command, and call `ended` when it ends in any way."""
        self._task = asyncio.create_task(self.process.run())
        self._task.add_done_callback(lambda _: ended(self))

    async def stop(self) -> None:
        """Interrupt the command, and wait until it has ended."""
        if self._task and not self._task.done():
            if not self._task.cancelling():
                self._task.cancel()
            await asyncio.wait([self._task])
        if self.is_running:  # It was stopped before its process had started.
            self.process.status = Status.CANCELLED
