"""Train runs while the caller waits, in this process or several at a time in workers."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch
from sqlmodel import Session

from engine.data.folders import Notify
from engine.events import Emit, Event, Logged, TaskFinished
from engine.training.devices import release_gpu_memory
from engine.training.inputs import Datasets
from ngil_tui.jobs.continuing import inherit
from ngil_tui.jobs.execute import execute, termination_as_interrupt
from ngil_tui.jobs.inputs import reopen
from ngil_tui.jobs.recorder import Recorder, task_line
from ngil_tui.jobs.workers import Worker, oom_kills, usable_cores
from store import lifecycle, reservations
from store.database import Store
from store.errors import RequestError, StoreError
from store.references import claim_names, find, label
from store.tables import Run, Status


class Watcher:
    """Tells the user what happens to the `count` runs of one request, a line at a time."""

    def __init__(self, store: Store, count: int, say: Notify, warn: Notify) -> None:
        self.store, self.count, self.say, self.warn = store, count, say, warn
        self.numbers: dict[int, int] = {}
        """For the id of each run that has begun, its place in the request, counting from 1."""

    def stored(self, run_id: int, event: Event) -> None:
        """An event of a run was stored. The run waits until this returns."""
        if isinstance(event, Logged) and not event.is_detail:
            self.say(f"{label(run_id)}: {event.text}")
        elif isinstance(event, TaskFinished):
            self.say(f"{label(run_id)}: {task_line(_read(self.store, run_id), event.seconds)}")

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
                run = reopen(session, run.id, run.config["device"])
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
                # Another command has changed the store meanwhile.
                watcher.warn(f"Skipped run {number} of {len(runs)}. {error}")
                continue
            self._under_way.append(run_id)
            watcher.numbers[run_id] = number
            self._start(run_id, watcher)

    def _make_room(self, watcher: Watcher) -> None:
        """Wait until another run can begin."""

    def _start(self, run_id: int, watcher: Watcher) -> None:
        _train(self.store, run_id, self.owner, self.datasets, partial(watcher.stored, run_id))
        self._finish(run_id, watcher)

    def _finish(self, run_id: int, watcher: Watcher) -> None:
        self._under_way.remove(run_id)
        watcher.ended(run_id)

    def _stop_workers(self) -> None:
        """Stop any process that was started for training."""

    def _end(self, run_id: int, status: Status, cause: str | None = None) -> None:
        """Store the run's final status, unless it has one."""
        if (run := _read(self.store, run_id)).owner == self.owner:
            ending = (Status.CANCELLED, None) if run.cancel_asked_at else (status, cause)
            Recorder(self.store, run_id, self.owner).end(*ending)


class InWorkers(InProcess):
    """Trains `workers` runs at a time in other processes, so that a crash loses only one run.

    A worker is reused until it dies. A run that names no threads gets its share of the cores.
    """

    def __init__(self, store: Store, owner: str, datasets: Datasets, workers: int = 1) -> None:
        super().__init__(store, owner, datasets)
        self._most = workers
        alone = torch.get_num_threads()
        self._threads = min(alone, max(alone, usable_cores()) // workers) or 1
        self._workers: dict[Worker, int | None] = {}
        """Each worker's run, or None while it is idle."""

    def pid(self) -> int | None:
        """Return the process id of the worker that gets the next run."""
        return self._idle()[0].pid

    def _train_each(self, runs: Sequence[Run], watcher: Watcher) -> None:
        super()._train_each(runs, watcher)
        while self._under_way:
            self._follow(watcher)

    def _make_room(self, watcher: Watcher) -> None:
        while len(self._under_way) == self._most:
            self._follow(watcher)
        for worker in self._idle():
            if worker.wait(0):
                self._drop(worker)
        if not self._idle():
            arguments = self.store.home, self.owner, self._threads
            self._workers[Worker(_serve, *arguments, beside=self._workers)] = None

    def _start(self, run_id: int, watcher: Watcher) -> None:
        self._workers[worker := self._idle()[0]] = run_id
        worker.oom_kills_before = oom_kills()
        worker.send(run_id)

    def _follow(self, watcher: Watcher) -> None:
        """Wait for a message from any worker that is training, and act on it."""
        busy: dict[Any, tuple[Worker, int]] = {
            worker.pipe: (worker, run_id) for worker, run_id in self._workers.items() if run_id
        }
        worker, run_id = busy[wait(busy)[0]]
        # Move it to the back, so that no worker waits while others are served again and again.
        self._workers[worker] = self._workers.pop(worker)
        try:
            message = worker.pipe.recv()
        except (EOFError, OSError):
            self._end(run_id, Status.LOST, worker.wait())
            message = None
        if isinstance(message, StoreError):
            raise message
        if message:
            watcher.stored(run_id, message)
            worker.send(None)
        else:
            self._workers[worker] = None
            self._finish(run_id, watcher)

    def _idle(self) -> list[Worker]:
        return [worker for worker, run_id in self._workers.items() if run_id is None]

    def _drop(self, worker: Worker) -> None:
        worker.close()
        del self._workers[worker]

    def _stop_workers(self) -> None:
        """Stop the workers and wait for them. A second Ctrl-C kills them."""
        try:
            for worker in self._workers:
                worker.signal(signal.SIGTERM)
            for worker in self._workers:
                worker.wait()
        finally:
            for worker in list(self._workers):
                self._drop(worker)


def _serve(pipe: Connection, home: Path, owner: str, threads: int) -> None:
    """In a worker, train the run of each id that arrives, until SIGTERM cancels it.

    It sends each event and waits for an answer, so that the run does not change while it is shown.
    When the run has ended it sends None, or the `StoreError` that kept it from storing that.
    """

    def show(event: Event) -> None:
        try:
            pipe.send(replace(event, checkpoint=b"") if isinstance(event, TaskFinished) else event)
            pipe.recv()
        except (EOFError, ConnectionError):
            os._exit(1)  # The caller has died, so the run is lost and has not failed.

    with suppress(KeyboardInterrupt, EOFError, ConnectionError), termination_as_interrupt():
        torch.set_num_threads(threads)
        store, datasets = Store(home), Datasets(lambda text: show(Logged(text)))
        while True:
            try:
                _train(store, pipe.recv(), owner, datasets, show)
            except StoreError as error:
                pipe.send(error)
            else:
                release_gpu_memory()
                pipe.send(None)


def _train(store: Store, run_id: int, owner: str, datasets: Datasets, show: Emit) -> None:
    recorder = Recorder(store, run_id, owner, lambda text: show(Logged(text)))
    execute(recorder, _read(store, run_id), datasets, show)


def _read(store: Store, run_id: int) -> Run:
    with store.reading() as session:
        return session.get_one(Run, run_id)


def _needed_by(session: Session, run: Run) -> list[int]:
    """Return the ids of the stored runs that `run` needs to begin: its own, or its parent's."""
    if run.id is not None:
        return [run.id]
    return [parent.id for parent in find(session, filter(None, [run.config.get("parent")]))]
