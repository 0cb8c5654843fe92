"""Runs that the asking process waits for: trained in it, or in a child that may crash alone."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from engine.events import Event, TaskFinished
from engine.training.inputs import Datasets
from ngil_tui.jobs.continuing import inherit
from ngil_tui.jobs.deaths import cause_of_death, oom_kills
from ngil_tui.jobs.execute import execute
from ngil_tui.jobs.recorder import Recorder
from store import lifecycle
from store.database import Store
from store.errors import StoreError
from store.tables import Run, Status

Show = Callable[[Event], None]
_STOPS = signal.SIGINT, signal.SIGHUP, signal.SIGTERM


class InProcess:
    def __init__(self, store: Store, owner: str, datasets: Datasets) -> None:
        self.store, self.owner, self.datasets = store, owner, datasets

    def begin(self, run: Run) -> Run:
        """Store a new run as running, or reopen a stopped one."""
        with self.store.writing() as session:
            if run.id is not None:
                run = session.get_one(Run, run.id)
                lifecycle.reopen(run)
            lifecycle.take(run, self.owner)
            run.pid = self.pid()
            inherit(self.store, session, lifecycle.insert(session, run))
        return run

    def pid(self) -> int | None:
        """The process that may be killed if a cancelled run does not stop."""
        return os.getpid()

    def train(self, run: Run, show: Show) -> None:
        for name, value in run.environment.items():
            os.environ.setdefault(name, value)
        execute(Recorder(self.store, run.id, self.owner), run, self.datasets, show)

    def close(self) -> None:
        pass


class Forked(InProcess):
    """One child, which inherits the imports and the graph, trains run after run until it dies.

    The parent shows the events, and passes an interrupt on as SIGTERM.
    """

    _child: BaseProcess | None = None

    def begin(self, run: Run) -> Run:
        if not (self._child and self._child.is_alive()):
            self._fork()
        return super().begin(run)

    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    def train(self, run: Run, show: Show) -> None:
        oom_kills_before = oom_kills()
        try:
            self._pipe.send(run.id)
            while isinstance(message := self._pipe.recv(), Event):
                show(message)
                # The child waits, so that the store is still as the event left it.
                self._pipe.send(None)
        except (EOFError, ConnectionError):
            cause = cause_of_death(self._bury(), oom_kills_before)
            self._end(run.id, Status.LOST, cause)
        except KeyboardInterrupt:
            try:
                self.close()
            finally:
                self._end(run.id, Status.CANCELLED)
            raise
        else:
            if message:
                raise message

    def close(self) -> None:
        """A second interrupt kills a child that is slow to stop."""
        if child := self._child:
            try:
                child.terminate()
                child.join()
            finally:
                child.kill()
                self._bury()

    def _fork(self) -> None:
        self.close()
        # SQLite's connections must not cross a fork.
        self.store.close()
        self._pipe, theirs = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(target=self._serve, args=[theirs])
        # OpenMP's pool belongs to the thread that started it, and a fork from that one hangs.
        with theirs, ThreadPoolExecutor(1) as fresh_thread:
            fresh_thread.submit(self._start, child).result()

    def _start(self, child: BaseProcess) -> None:
        """The child begins with signals held back, until it has its own handlers."""
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        child.start()
        self._child = child

    def _bury(self) -> int:
        child, self._child = self._child, None
        assert child
        child.join()
        self._pipe.close()
        return child.exitcode or 0

    def _end(self, run_id: int, status: Status, cause: str | None = None) -> None:
        """Unless the child has."""
        with self.store.reading() as session:
            run = session.get_one(Run, run_id)
        if run.owner == self.owner:
            ending = (Status.CANCELLED, None) if run.cancel_asked_at else (status, cause)
            Recorder(self.store, run_id, self.owner).end(*ending)

    def _serve(self, pipe: Connection) -> None:
        def show(event: Event) -> None:
            pipe.send(replace(event, checkpoint=b"") if isinstance(event, TaskFinished) else event)
            pipe.recv()

        with suppress(KeyboardInterrupt):
            _follow_parent()
            while True:
                run_id, failure = pipe.recv(), None
                try:
                    with self.store.reading() as session:
                        run = session.get_one(Run, run_id)
                    InProcess.train(self, run, show)
                except StoreError as error:
                    failure = error
                # What a user's method printed must not land within the parent's results.
                sys.stdout.flush()
                pipe.send(failure)


def _follow_parent() -> None:
    """Stop once, when the parent says so, and die when it dies."""

    def interrupt(*_: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    def die_with(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=die_with, args=[multiprocessing.parent_process()], daemon=True).start()
    for number in _STOPS:
        signal.signal(number, interrupt if number == signal.SIGTERM else signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
