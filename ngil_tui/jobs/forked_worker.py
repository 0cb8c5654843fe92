"""A forked child that trains a foreground command's runs, one after another."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from engine.events import Emit, Event, TaskFinished
from ngil_tui.jobs.deaths import cause_of_death, oom_kills
from store.errors import StoreError

_STOP_SIGNALS = signal.SIGINT, signal.SIGHUP, signal.SIGTERM


@dataclass(frozen=True)
class Death:
    """The child has died."""

    cause: str


class ForkedWorker:
    """A child that calls `train` with each run id that it is given, and sends back the events.

    It inherits the imports and the loaded graph. A run that names no threads gets `threads`. It
    ignores Ctrl-C, stops on SIGTERM, and exits if its parent dies.
    """

    def __init__(self, train: Callable[[int, Emit], None], threads: int) -> None:
        self._pipe, self._child_end = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=_serve, args=[self._child_end, train, threads]
        )
        self._oom_kills_before = 0

    def start(self) -> None:
        """Fork the child. No connection to SQLite may be open."""

        def fork() -> None:
            # The child unblocks these once it has its own handlers.
            signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
            self.process.start()

        # A child that is forked from the thread that started OpenMP's thread pool hangs.
        with self._child_end, ThreadPoolExecutor(1) as fresh_thread:
            fresh_thread.submit(fork).result()

    def fileno(self) -> int:
        """Return the descriptor that is readable when `receive` would not wait."""
        return self._pipe.fileno()

    def give(self, run_id: int) -> None:
        """Have the child train a run."""
        self._oom_kills_before = oom_kills()
        self._send(run_id)

    def receive(self) -> Event | Death | None:
        """Return the next event, or None once the run has ended. Raise the child's `StoreError`.

        After an event the child waits for `go_on`, so that its run does not change meanwhile.
        """
        try:
            message = self._pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            return Death(cause_of_death(self.process.exitcode or 0, self._oom_kills_before))
        if isinstance(message, StoreError):
            raise message
        return message

    def go_on(self) -> None:
        """Let the child go on after an event."""
        self._send(None)

    def kill(self) -> None:
        """Kill the child if it is alive, and wait for it."""
        if self.process.is_alive():
            self.process.kill()
            self.process.join()
        self._pipe.close()

    def _send(self, message: int | None) -> None:
        # If the child has died, `receive` says so.
        with suppress(ConnectionError):
            self._pipe.send(message)


def _serve(pipe: Connection, train: Callable[[int, Emit], None], threads: int) -> None:
    def show(event: Event) -> None:
        pipe.send(replace(event, checkpoint=b"") if isinstance(event, TaskFinished) else event)
        pipe.recv()

    with suppress(KeyboardInterrupt):
        _follow_parent()
        torch.set_num_threads(threads)
        while True:
            run_id, failure = pipe.recv(), None
            try:
                train(run_id, show)
            except StoreError as error:
                failure = error
            # Flush what a user's method printed before the parent prints the results.
            sys.stdout.flush()
            pipe.send(failure)


def _follow_parent() -> None:
    """Raise KeyboardInterrupt on the first SIGTERM, and exit if the parent process dies."""

    def interrupt(*_: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    def exit_with(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with, args=[multiprocessing.parent_process()], daemon=True).start()
    for number in _STOP_SIGNALS:
        signal.signal(number, interrupt if number == signal.SIGTERM else signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
