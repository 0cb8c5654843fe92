"""The background process that starts queued runs, here or on a cluster, and exits when idle."""

import multiprocessing
import os
import signal
import socket
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Thread

from ngil_tui.jobs import cluster, worker
from ngil_tui.jobs.control import is_overdue
from ngil_tui.jobs.deaths import cause_of_death, oom_kills
from store import lifecycle, locks, queue
from store.database import Store
from store.tables import Run, Status

POLL_SECONDS = 0.2
_MAX_THREADS_PER_RUN = 8


class Supervisor:
    """Starts the queued runs of the store in `home`, and records why their processes die.

    Runs are forked from a server process that has imported torch once. They go on if the supervisor
    dies.
    """

    def __init__(self, home: Path) -> None:
        self.store = Store(home)
        self.children: dict[BaseProcess, tuple[int, int]] = {}
        """Each run's id, and the value of `oom_kills` when its process started."""
        self.dispatchers: dict[str, Thread] = {}
        """By scheduler address. After the queue changes scheduler, the old one's runs finish."""
        self.processes = multiprocessing.get_context("forkserver")
        self.processes.set_forkserver_preload(["ngil_tui.jobs.execute"])
        self._has_forked = self._cannot_fork = False

    def serve(self) -> None:
        """Start and watch runs until the queue has no more work for this process."""
        with lifecycle.ownership(self.store) as owner:
            while self._is_needed(owner):
                self._reap_children(owner)
                lifecycle.mark_lost(self.store)
                self._kill_overdue()
                self._start_dispatcher()
                if self._cannot_fork or not self._start_next(owner):
                    wait([child.sentinel for child in self.children], POLL_SECONDS)

    def _is_needed(self, owner: str) -> bool:
        if any(thread.is_alive() for thread in self.dispatchers.values()):
            return True
        with self.store.reading() as session:
            if self._cannot_fork:
                return any(run.owner == owner for run in queue.working(session))
            return bool(self.children) or queue.has_work(session)

    def _start_dispatcher(self) -> None:
        # A dispatcher that gives up pauses the queue, so read the settings only after this line.
        self.dispatchers = {key: each for key, each in self.dispatchers.items() if each.is_alive()}
        with self.store.reading() as session:
            address = queue.due_scheduler(session)
        if address and address not in self.dispatchers:
            thread = Thread(target=cluster.dispatch, args=(self.store, address), daemon=True)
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
        process = self.processes.Process(target=worker.work, args=arguments)
        try:
            process.start()
        except (OSError, EOFError) as error:
            with lifecycle.owned(self.store, run.id, owner) as (_, unstarted):
                if self._has_forked:
                    # The fork server's socket is in a temporary folder, which a logout can delete.
                    # Leave the run to a new supervisor, which starts a new server.
                    unstarted.status, unstarted.owner = Status.QUEUED, None
                    self._cannot_fork = True
                else:
                    lifecycle.end_by_death(unstarted, f"Its process could not start: {error}.")
        else:
            self._has_forked = True
            self.children[process] = run.id, oom_kills()
        return True

    def _reap_children(self, owner: str) -> None:
        """Record the cause of death of each run whose process ended before the run did."""
        for child in [child for child in self.children if not child.is_alive()]:
            run_id, oom_kills_before = self.children.pop(child)
            # Check the locks: if the fork server dies, `is_alive` is false for running children.
            lifecycle.mark_lost(self.store)
            with self.store.writing() as session:
                run = session.get_one(Run, run_id)
                never_taken_over = run.owner == owner
                if never_taken_over or (run.status, run.pid) == (Status.LOST, child.pid):
                    cause = cause_of_death(child.exitcode or 0, oom_kills_before)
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


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
