"""Talk to the helper process of `ngil_tui.jobs.planner`, which starts on first use."""

import asyncio
import json
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from typing import Any

from store.database import Store

Reply = dict[str, Any]
LONGEST_LINE = 2**30
_GRACE_SECONDS = 1.0
"""How long a request that nobody waits for may go on. Restarting the process takes longer."""


class PlannerClient:
    """Sends requests to the planner process, one at a time."""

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
            if op != "queue":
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
                limit=LONGEST_LINE,
            )
        assert self._process.stdout
        await self._process.stdout.readline()

    async def _kill_when(self, abandoned: asyncio.Event) -> None:
        await abandoned.wait()
        await asyncio.sleep(_GRACE_SECONDS)
        await self._stop()

    async def close(self) -> None:
        """Stop the process. Wait for the requests that queue runs, and abandon any other."""
        if queueing := [task for task, op in self._exchanges.items() if op == "queue"]:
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
