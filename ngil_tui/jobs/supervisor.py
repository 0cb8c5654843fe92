"""The background process that starts queued runs, here or on a cluster, and exits when idle."""

import asyncio
import os
import signal
import socket
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from threading import Thread

from ngil_tui.jobs.cluster import ClusterError, require_dask
from ngil_tui.jobs.control import ensure_supervisor, is_overdue
from ngil_tui.jobs.inputs import environment_of
from ngil_tui.jobs.workers import Worker, usable_cores
from store import lifecycle, locks, queue
from store.database import Store
from store.errors import Superseded
from store.tables import Run, Status

_POLL_SECONDS = 0.2
_MAX_THREADS_PER_RUN = 8


class Supervisor:
    """Starts the queued runs of the store in `home`, and records why their processes die.

    Each run has a worker of its own, which goes on if the supervisor dies.
    """

    def __init__(self, home: Path) -> None:
        self.store = Store(home)
        self.workers: dict[Worker, int] = {}
        """The id of each worker's run."""
        self.dispatchers: dict[str, Thread] = {}
        """By scheduler address. After the queue changes scheduler, the old one's runs finish."""

    def serve(self) -> None:
        """Start and watch runs until the queue has no more work for this process."""
        with lifecycle.ownership(self.store) as owner:
            while self._is_needed():
                self._reap_workers(owner)
                lifecycle.mark_lost(self.store)
                self._kill_overdue()
                self._start_dispatcher()
                if not self._start_next(owner):
                    wait([worker.sentinel for worker in self.workers], _POLL_SECONDS)

    def _is_needed(self) -> bool:
        if self.workers or any(thread.is_alive() for thread in self.dispatchers.values()):
            return True
        with self.store.reading() as session:
            return queue.has_work(session)

    def _start_dispatcher(self) -> None:
        # A dispatcher that gives up pauses the queue, so read the settings only after this line.
        self.dispatchers = {key: each for key, each in self.dispatchers.items() if each.is_alive()}
        with self.store.reading() as session:
            address = queue.due_scheduler(session)
        if address and address not in self.dispatchers:
            thread = Thread(target=dispatch, args=(self.store, address), daemon=True)
            self.dispatchers[address] = thread
            thread.start()

    def _start_next(self, owner: str) -> bool:
        """Start the next queued run if a worker is free, and return whether there was one."""
        with self.store.reading() as session:
            if not queue.next_due(session):
                return False
        with self.store.writing() as session:
            if not (run := queue.claim(session, owner)):
                return False
            share = (usable_cores() // queue.settings(session).workers) or 1
        threads = run.config["threads"] or min(share, _MAX_THREADS_PER_RUN)
        arguments = self.store.home, run.id, owner, threads
        try:
            with self.store.log_path(run.id).open("a") as log:
                output = log.fileno(), log.fileno()
                worker = Worker(
                    _train, *arguments, output=output, detached=True, beside=self.workers
                )
                self.workers[worker] = run.id
        except OSError as error:
            with lifecycle.owned(self.store, run.id, owner) as (_, unstarted):
                lifecycle.end_by_death(unstarted, f"Its process could not start. {error}.")
        return True

    def _reap_workers(self, owner: str) -> None:
        """Record the cause of death of each run whose process ended before the run did."""
        for worker, run_id in list(self.workers.items()):
            if not (cause := worker.wait(0)):
                continue
            worker.close()
            del self.workers[worker]
            lifecycle.mark_lost(self.store)
            with self.store.writing() as session:
                run = session.get_one(Run, run_id)
                never_taken_over = run.owner == owner
                if never_taken_over or (run.status, run.pid) == (Status.LOST, worker.pid):
                    lifecycle.end_by_death(run, cause)

    def _kill_overdue(self) -> None:
        """Kill the cancelled runs that have not stopped within `GRACE_SECONDS`."""
        with self.store.reading() as session:
            local = queue.working(session, here=True)
        runs = [run for run in local if is_overdue(run.cancel_asked_at)]
        for run in runs:
            is_ours = run.host == socket.gethostname() and run.pid != os.getpid()
            # While the lock is held, the pid cannot have been reused by another program.
            if is_ours and run.pid and locks.is_held(self.store.lock_path(str(run.owner))):
                with suppress(ProcessLookupError):
                    os.kill(run.pid, signal.SIGKILL)


def dispatch(store: Store, address: str) -> None:
    """Send runs to the scheduler until none is left. If that fails, pause the queue."""
    failure = None
    try:
        require_dask()
        from ngil_tui.jobs.cluster.dispatcher import serve

        asyncio.run(serve(store, address))
    except ClusterError as error:
        failure = str(error)
    except Exception as error:
        traceback.print_exc()
        failure = f"Sending runs to {address} failed: {error!r}. See logs/supervisor.log."
    with store.writing() as session:
        settings = queue.settings(session)
        if settings.scheduler == address:
            settings.cluster_workers = None
            if failure:
                settings.paused, settings.notices = True, [f"{failure} The runs stay queued."]


def _train(_: Connection, home: Path, run_id: int, supervisor: str, threads: int) -> None:
    """In a worker, take over a run from the supervisor, and train it with `threads` threads.

    `supervisor` is the owner token under which the run was claimed.
    """
    # Imported here so that the supervisor does not load torch.
    from engine.training.inputs import Datasets
    from ngil_tui.jobs.execute import execute, termination_as_interrupt
    from ngil_tui.jobs.recorder import Recorder

    store = Store(home)
    with lifecycle.ownership(store) as owner, suppress(Superseded, KeyboardInterrupt):
        with lifecycle.owned(store, run_id, supervisor) as (_session, run):
            lifecycle.take(run, owner)
            run.config = run.config | {"threads": threads}
        os.environ.update(environment_of(run))
        recorder = Recorder(store, run_id, owner)
        with termination_as_interrupt():
            execute(recorder, run, Datasets(recorder.log))
    ensure_supervisor(store)
