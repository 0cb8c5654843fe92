"""When Python collects garbage, of which each frame leaves much: never while a key waits."""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress

_LONGEST_HOLD, _PAUSE_SECONDS, _SMALL_COLLECTIONS = 0.2, 3, 40


class Collector(AbstractContextManager["Collector"]):
    """Puts small collections, of 20 ms, after a key's frame, and whole ones into a pause."""

    _task: asyncio.Task[None] | None = None

    def hold(self) -> None:
        """Collect nothing from now on."""
        if self._task:
            self._task.cancel()
        gc.disable()

    def resume_after(self, painted: Callable[[], Awaitable[None]]) -> None:
        """Collect again when `painted` returns."""
        self._task = asyncio.create_task(self._collect(painted))

    async def _collect(self, painted: Callable[[], Awaitable[None]]) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_HOLD):
                    await painted()
        finally:  # Also for a key that comes first, as keys may follow each other for long.
            gc.enable()
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            if gc.get_count()[2] >= _SMALL_COLLECTIONS:
                gc.collect()

    def __exit__(self, *_: object) -> None:
        self.hold()
        gc.enable()
