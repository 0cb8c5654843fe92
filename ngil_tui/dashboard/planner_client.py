"""Talk to the helper process of `ngil_tui.jobs.planner`, which starts on first use."""

import asyncio
import json
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from store.database import Store


class PlannerClient:
    """Sends requests to the planner process, one at a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._process: subprocess.Popen[str] | None = None
        self._one_at_a_time = threading.Lock()
        self._queueing = self._closed = False

    async def ask(self, op: str, **arguments: Any) -> dict[str, Any]:
        """Call the planner's method `op`, and return its reply or `{"error": message}`."""
        return await asyncio.to_thread(self._exchange, {"op": op, **arguments})

    def _exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        log_path = self._store.logs / "planner.log"
        with self._one_at_a_time:
            self._queueing = request["op"] == "queue"
            with suppress(OSError, ValueError):
                if not self._process and (self._queueing or not self._closed):
                    with log_path.open("w") as log:
                        self._process = subprocess.Popen(
                            [sys.executable, "-P", "-m", "ngil_tui.jobs.planner", self._store.home],
                            stdin=subprocess.PIPE,
                            stdout=subprocess.PIPE,
                            stderr=log,
                            text=True,
                            start_new_session=True,
                        )
                if (process := self._process) and process.stdin and process.stdout:
                    print(json.dumps(request), file=process.stdin, flush=True)
                    return json.loads(process.stdout.readline())
            self._stop()
            return {"error": f"The process that checks runs ended. Its log is {log_path}."}

    def close(self) -> None:
        """Stop the process. Wait for a request that queues runs, and abandon any other."""
        self._closed = True
        if self._process and not self._queueing:
            self._process.kill()
        with self._one_at_a_time:
            self._stop()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()
