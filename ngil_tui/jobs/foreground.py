"""Train runs while the caller waits, in this process or in a forked child."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from sqlmodel import Session

from engine.events import Event, TaskFinished
from engine.training.inputs import Datasets
from ngil_tui.jobs.continuing import inherit
from ngil_tui.jobs.deaths import cause_of_death, oom_kills
from ngil_tui.jobs.execute import execute
from ngil_tui.jobs.inputs import reopen
from ngil_tui.jobs.recorder import Recorder
from store import lifecycle, reservations
from store.database import Store
from store.errors import StoreError
from store.references import find
from store.tables import Run, Status

Show = Callable[[Event], None]
_STOP_SIGNALS = signal.SIGINT, signal.SIGHUP, signal.SIGTERM


class InProcess:
    """Trains runs in this process. `owner` is a token from `lifecycle.ownership`."""

    def __init__(self, store: Store, owner: str, datasets: Datasets) -> None:
        self.store, self.owner, self.datasets = store, owner, datasets
        self._reserved: list[int] = []

    def reserve(self, runs: Sequence[Run]) -> None:
        """Keep the stored runs that `runs` resume or continue as they are, until each begins."""
        with self.store.writing() as session:
            lifecycle.check_resumable(session, [run.id for run in runs if run.id is not None])
            self._reserved = [run_id for run in runs for run_id in _needed_by(session, run)]
            reservations.reserve(session, self.owner, self._reserved)

    def begin(self, run: Run) -> Run:
        """Store a new run as running, or reopen a stopped one. Return the stored run."""
        with self.store.writing() as session:
            for run_id in {*_needed_by(session, run)}.intersection(self._reserved):
                self._reserved.remove(run_id)
                reservations.reserve(session, self.owner, self._reserved)
            if run.id is not None:
                run = reopen(session, run.id)
            lifecycle.take(run, self.owner)
            run.pid = self.pid()
            inherit(self.store, session, lifecycle.insert(session, run))
        return run

    def pid(self) -> int | None:
        """Return the id of the training process, which is killed if a cancelled run goes on."""
        return os.getpid()

    def train(self, run: Run, show: Show) -> None:
        """Train a run that `begin` returned, and call `show` with each stored event."""
        execute(Recorder(self.store, run.id, self.owner), run, self.datasets, show)

    def close(self) -> None:
        """Stop any process that was started for training."""
        pass


class Forked(InProcess):
    """Trains runs in a forked child, so that a crash loses only one run.

    The child inherits the imports and the loaded graph, and is reused until it dies. The parent
    shows the events, and passes Ctrl-C on as SIGTERM.
    """

    _child: BaseProcess | None = None

    def begin(self, run: Run) -> Run:
        """Fork a child if none is running, then store `run` as running and return it."""
        if not (self._child and self._child.is_alive()):
            self._fork()
        return super().begin(run)

    def pid(self) -> int | None:
        """Return the child's process id, or None if there is no child."""
        return self._child.pid if self._child else None

    def train(self, run: Run, show: Show) -> None:
        """Train `run` in the child and show its events. Mark it as lost if the child dies."""
        oom_kills_before = oom_kills()
        try:
            self._pipe.send(run.id)
            while isinstance(message := self._pipe.recv(), Event):
                show(message)
                # The child waits for this reply, so the store does not change during `show`.
                self._pipe.send(None)
        except (EOFError, ConnectionError):
            cause = cause_of_death(self._reap(), oom_kills_before)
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
        """Stop the child and wait for it. A second Ctrl-C kills it."""
        if child := self._child:
            try:
                child.terminate()
                child.join()
            finally:
                child.kill()
                self._reap()

    def _fork(self) -> None:
        self.close()
        # SQLite's connections must not cross a fork.
        self.store.close()
        self._pipe, child_end = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(target=self._serve, args=[child_end])
        # A child that is forked from the thread that started OpenMP's thread pool hangs.
        with child_end, ThreadPoolExecutor(1) as fresh_thread:
            fresh_thread.submit(self._start, child).result()

    def _start(self, child: BaseProcess) -> None:
        """Start the child with signals blocked. It unblocks them once it has its own handlers."""
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        child.start()
        self._child = child

    def _reap(self) -> int:
        """Wait for the child to exit, and return its exit code."""
        child, self._child = self._child, None
        assert child
        child.join()
        self._pipe.close()
        return child.exitcode or 0

    def _end(self, run_id: int, status: Status, cause: str | None = None) -> None:
        """Store the run's final status, unless the child has already done so."""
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
                # Flush what a user's method printed before the parent prints the results.
                sys.stdout.flush()
                pipe.send(failure)


def _needed_by(session: Session, run: Run) -> list[int]:
    """Return the ids of the stored runs that `run` needs to begin: its own, or its parent's."""
    if run.id is not None:
        return [run.id]
    return [parent.id for parent in find(session, filter(None, [run.config.get("parent")]))]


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
