"""Train runs while the caller waits, in this process or several at a time in forked children."""

import os
from collections.abc import Sequence
from functools import partial
from multiprocessing.connection import wait
from typing import Any, Protocol

import torch
from sqlmodel import Session

from engine.events import Emit, Event
from engine.training.inputs import Datasets
from ngil_tui.jobs.continuing import inherit
from ngil_tui.jobs.execute import execute
from ngil_tui.jobs.forked_worker import Death, ForkedWorker
from ngil_tui.jobs.inputs import reopen
from ngil_tui.jobs.recorder import Recorder
from ngil_tui.jobs.supervisor import usable_cores
from store import lifecycle, reservations
from store.database import Store
from store.errors import RequestError
from store.references import claim_names, find
from store.tables import Run, Status


class Watcher(Protocol):
    """Is told what happens to the runs of one request. Their numbers count from 1."""

    def began(self, run_id: int, number: int) -> None:
        """A run was stored as running."""

    def skipped(self, number: int, error: RequestError) -> None:
        """A run cannot begin, because another command has changed the store meanwhile."""

    def stored(self, run_id: int, event: Event) -> None:
        """An event of a run was stored. The run waits until this returns."""

    def ended(self, run_id: int) -> None:
        """A run has its final status."""


class InProcess:
    """Trains runs in this process. `owner` is a token from `lifecycle.ownership`."""

    def __init__(self, store: Store, owner: str, datasets: Datasets) -> None:
        self.store, self.owner, self.datasets = store, owner, datasets
        self._reserved: list[int] = []
        self._under_way: list[int] = []

    def train_all(self, runs: Sequence[Run], watcher: Watcher) -> None:
        """Train new runs or resume stopped ones, beginning them in order.

        A new run is stored only when it begins, so an interrupt leaves no run waiting. The runs
        that are under way are then cancelled, and the `KeyboardInterrupt` is raised again.
        """
        self._reserve(runs)
        try:
            try:
                self._train_each(runs, watcher)
            finally:
                self._stop_workers()
        except KeyboardInterrupt:
            for run_id in self._under_way:
                self._end(run_id, Status.CANCELLED)
            for run_id in self._under_way:
                watcher.ended(run_id)
            raise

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
        """Return the id of the next run's process, which is killed if a cancelled run goes on."""
        return os.getpid()

    def _reserve(self, runs: Sequence[Run]) -> None:
        """Check the names, and keep the runs that `runs` resume or continue until each begins."""
        with self.store.writing() as session:
            claim_names(session, runs)
            lifecycle.check_resumable(session, [run.id for run in runs if run.id is not None])
            self._reserved = [run_id for run in runs for run_id in _needed_by(session, run)]
            reservations.reserve(session, self.owner, self._reserved)

    def _train_each(self, runs: Sequence[Run], watcher: Watcher) -> None:
        for number, planned in enumerate(runs, 1):
            self._make_room(watcher)
            try:
                run_id = self.begin(planned).id
            except RequestError as error:
                if len(runs) == 1:
                    raise
                watcher.skipped(number, error)
                continue
            self._under_way.append(run_id)
            watcher.began(run_id, number)
            self._start(run_id, watcher)

    def _make_room(self, watcher: Watcher) -> None:
        """Wait until another run can begin."""

    def _start(self, run_id: int, watcher: Watcher) -> None:
        self._train(run_id, partial(watcher.stored, run_id))
        self._finish(run_id, watcher)

    def _train(self, run_id: int, show: Emit) -> None:
        execute(Recorder(self.store, run_id, self.owner), self._read(run_id), self.datasets, show)

    def _finish(self, run_id: int, watcher: Watcher) -> None:
        self._under_way.remove(run_id)
        watcher.ended(run_id)

    def _stop_workers(self) -> None:
        """Stop any process that was started for training."""

    def _read(self, run_id: int) -> Run:
        with self.store.reading() as session:
            return session.get_one(Run, run_id)

    def _end(self, run_id: int, status: Status, cause: str | None = None) -> None:
        """Store the run's final status, unless it has one."""
        if (run := self._read(run_id)).owner == self.owner:
            ending = (Status.CANCELLED, None) if run.cancel_asked_at else (status, cause)
            Recorder(self.store, run_id, self.owner).end(*ending)


class Forked(InProcess):
    """Trains `workers` runs at a time in forked children, so that a crash loses only one run.

    A child is reused until it dies. A run that names no threads gets its share of the cores.
    """

    def __init__(self, store: Store, owner: str, datasets: Datasets, workers: int = 1) -> None:
        super().__init__(store, owner, datasets)
        self._most = workers
        alone = torch.get_num_threads()
        self._threads = min(alone, max(alone, usable_cores()) // workers) or 1
        self._workers: dict[ForkedWorker, int | None] = {}
        """Each child's run, or None while it is idle."""

    def pid(self) -> int | None:
        """Return the process id of the child that gets the next run."""
        return self._idle()[0].process.pid

    def _train_each(self, runs: Sequence[Run], watcher: Watcher) -> None:
        super()._train_each(runs, watcher)
        while self._under_way:
            self._follow(watcher)

    def _make_room(self, watcher: Watcher) -> None:
        while len(self._under_way) == self._most:
            self._follow(watcher)
        for worker in self._idle():
            if not worker.process.is_alive():
                self._drop(worker)
        if not self._idle():
            self.store.close()
            self._workers[worker := ForkedWorker(self._train, self._threads)] = None
            worker.start()

    def _start(self, run_id: int, watcher: Watcher) -> None:
        self._workers[worker := self._idle()[0]] = run_id
        worker.give(run_id)

    def _follow(self, watcher: Watcher) -> None:
        """Wait for a message from any child that is training, and act on it."""
        busy: dict[Any, int] = {
            worker: run_id for worker, run_id in self._workers.items() if run_id
        }
        worker: Any = wait(busy)[0]
        # Move it to the back, so that no child waits while others are served again and again.
        self._workers[worker] = self._workers.pop(worker)
        run_id, message = busy[worker], worker.receive()
        if isinstance(message, Event):
            watcher.stored(run_id, message)
            worker.go_on()
            return
        self._workers[worker] = None
        if isinstance(message, Death):
            self._end(run_id, Status.LOST, message.cause)
        self._finish(run_id, watcher)

    def _idle(self) -> list[ForkedWorker]:
        return [worker for worker, run_id in self._workers.items() if run_id is None]

    def _drop(self, worker: ForkedWorker) -> None:
        worker.kill()
        del self._workers[worker]

    def _stop_workers(self) -> None:
        """Stop the children and wait for them. A second Ctrl-C kills them."""
        alive = [worker.process for worker in self._workers if worker.process.is_alive()]
        try:
            for process in alive:
                process.terminate()
            for process in alive:
                process.join()
        finally:
            for worker in list(self._workers):
                self._drop(worker)


def _needed_by(session: Session, run: Run) -> list[int]:
    """Return the ids of the stored runs that `run` needs to begin: its own, or its parent's."""
    if run.id is not None:
        return [run.id]
    return [parent.id for parent in find(session, filter(None, [run.config.get("parent")]))]
