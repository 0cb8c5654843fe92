"""Give waiting runs to a scheduler's workers as they have room, and follow each to its end.

A run is handed to Dask only when it can start. Until then it waits in ngil's queue, where it can
be moved or cancelled, and where a failure of the cluster does not affect it.
"""

import asyncio
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from sqlmodel import Session

from ngil_tui.jobs.cluster import ClusterError, worker_agent
from ngil_tui.jobs.cluster.link import Link, WorkerLost, WorkerUnfit, connect, refusal, survey
from ngil_tui.jobs.cluster.placement import Capacity, Claim, next_placement
from ngil_tui.jobs.cluster.remote_run import Dropped, RemoteRun, Worker
from ngil_tui.jobs.control import MAX_WORKERS
from ngil_tui.jobs.recorder import Recorder
from store import lifecycle, queue
from store.database import Store
from store.errors import Superseded
from store.tables import Run, Status

_POLL_SECONDS = 0.2
_REFRESH_SECONDS = 1.0
_REFUSALS_SHOWN = 10


async def serve(store: Store, address: str) -> None:
    """Dispatch runs to the scheduler at `address`. Raise `ClusterError` if it is lost."""
    async with connect(address) as link:
        with lifecycle.ownership(store) as owner, ThreadPoolExecutor(1) as writer:
            failure = await Dispatcher(store, link, owner, writer).serve()
    if failure:
        # If the scheduler was only restarted, the supervisor connects again.
        try:
            await survey(address)
        except ClusterError:
            raise failure from None


class Dispatcher:
    """Tracks one scheduler's workers, and the runs on them. `writer` makes all store calls."""

    def __init__(self, store: Store, link: Link, owner: str, writer: ThreadPoolExecutor) -> None:
        self.store, self.link, self.owner, self._writer = store, link, owner, writer
        self.workers: dict[str, Worker] = {}
        self.runs: set[RemoteRun] = set()
        self._failure: ClusterError | None = None
        self._is_closing = False
        self._changed = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._background: set[asyncio.Task[None]] = set()

    async def serve(self) -> ClusterError | None:
        """Dispatch until no run is left for this scheduler. Return the error if it is lost."""
        async with self._tasks:
            await self._refresh_workers()
            self._in_background(self._keep_refreshing())
            while not self._failure and await self._step():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _POLL_SECONDS)
                self._changed.clear()
                if not self.link.is_up:
                    self._failure = self.link.lost_error()
            self._is_closing = True
            for remote in self.runs:
                remote.abort(WorkerLost())
            for task in self._background:
                task.cancel()
        return self._failure

    def _in_background(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Start a task that is cancelled when the dispatcher stops."""
        self._background.add(task := self._tasks.create_task(coroutine))
        task.add_done_callback(self._background.discard)

    async def _in_store(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(self._writer.submit(function, *arguments))

    async def _keep_refreshing(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            await self._refresh_workers()

    async def _refresh_workers(self) -> None:
        """Prepare the workers that have joined, and abort the runs of those that have left."""
        if self._failure:
            return
        try:
            present = {info.address: info for info in await self.link.workers()}
        except ClusterError as error:
            self._failure = error
            return
        if self._is_closing:
            return
        for address in self.workers.keys() - present.keys():
            self._forget(self.workers[address])
        for address in present.keys() - self.workers.keys():
            self.workers[address] = Worker(present[address])
            self._in_background(self._prepare(self.workers[address]))

    def _forget(self, worker: Worker) -> None:
        """Abort a worker's runs. If it is still listed, the next refresh prepares it again."""
        if self.workers.get(worker.info.address) is worker:
            del self.workers[worker.info.address]
        for remote in self.runs:
            if remote.worker is worker:
                remote.abort(WorkerLost())

    async def _prepare(self, worker: Worker) -> None:
        while self.workers.get(worker.info.address) is worker:
            try:
                await self.link.check_version(worker.info)
                about = await self.link.call(worker.info, worker_agent.prepare)
            except WorkerLost:
                await asyncio.sleep(2 * _REFRESH_SECONDS)
                worker.refusal = f"The scheduler cannot reach the worker {worker.info.name}."
            except WorkerUnfit as reason:
                worker.refusal = refusal(worker.info, reason)
                return
            else:
                worker.host, worker.refusal = about["host"], None
                worker.capacity = Capacity(worker.info.threads, about["gpus"])
                self._changed.set()
                return

    async def _step(self) -> bool:
        """Stop cancelled runs and start waiting ones. Return whether any work remains."""
        workers = list(self.workers.values())
        is_due, to_stop = await self._in_store(self._sync_queue, workers)
        for remote in self.runs:
            if remote.run.id in to_stop:
                remote.stop(to_stop[remote.run.id])
        while is_due and not self._failure and len(self.runs) < MAX_WORKERS:
            # These are copies, because runs may end while the store's thread reads them.
            ready = {
                Capacity(own.threads, own.gpus, dict(own.claims)): worker
                for worker in self.workers.values()
                if (own := worker.capacity) and not worker.refusal
            }
            if not (placed := await self._in_store(self._claim, ready)):
                break
            self._start(*placed)
        return is_due or bool(self.runs)

    def _sync_queue(self, workers: list[Worker]) -> tuple[bool, dict[int, float]]:
        """Store the workers' state, and read the queue's.

        Return whether runs wait for this scheduler, and when each cancelled run was told to stop.
        """
        with self.store.reading() as session:
            settings, state = queue.settings(session), _state(session, workers)
            is_due = queue.due_scheduler(session) == self.link.address
            to_stop = queue.asked_to_stop(session, self.owner)
        is_ours = settings.scheduler == self.link.address
        if is_ours and (settings.cluster_workers, settings.notices) != state:
            with self.store.writing() as session:
                if (settings := queue.settings(session)).scheduler == self.link.address:
                    settings.cluster_workers, settings.notices = state
        return is_due, to_stop

    def _claim(self, ready: dict[Capacity, Worker]) -> tuple[Run, Worker, Claim] | None:
        with self.store.reading() as session:
            if not next_placement(session, ready):
                return None
        with self.store.writing() as session:
            is_due = queue.due_scheduler(session) == self.link.address
            if not is_due or not (placement := next_placement(session, ready)):
                return None
            run, capacity, claim = placement
            worker = ready[capacity]
            lifecycle.take(run, self.owner, worker.info.name)
            run.host, run.pid = worker.host, None
        return run, worker, claim

    def _start(self, run: Run, worker: Worker, claim: Claim) -> None:
        assert worker.capacity
        recorder = Recorder(self.store, run.id, self.owner)
        remote = RemoteRun(self.link, worker, run, claim, recorder, self._in_store)
        if self.workers.get(worker.info.address) is not worker:
            remote.abort(WorkerLost())
        worker.capacity.claims[id(remote)] = claim
        self.runs.add(remote)
        self._tasks.create_task(self._run_to_end(remote, worker.capacity))

    async def _run_to_end(self, remote: RemoteRun, capacity: Capacity) -> None:
        with suppress(Superseded):
            await self._in_store(await self._outcome(remote))
        del capacity.claims[id(remote)]
        self.runs.remove(remote)
        self._changed.set()

    async def _outcome(self, remote: RemoteRun) -> Callable[[], None]:
        """Train the run, and return a function that stores its end."""
        recorder, worker = remote.recorder, remote.worker
        try:
            ended = await remote.train()
            return partial(recorder.end, Status(ended.status), ended.error)
        except Dropped as reason:
            cause = str(reason)
        except WorkerUnfit as reason:
            cause = worker.refusal = refusal(worker.info, reason)
        except WorkerLost:
            self._forget(worker)
            cause = f"The worker {worker.info.name} died or went out of reach."
        except Exception as error:
            await self._in_store(recorder.log, traceback.format_exc().rstrip())
            return partial(recorder.end, Status.FAILED, f"{type(error).__name__}: {error}")
        # A dead scheduler looks like a lost worker, so find out which it was.
        await self._refresh_workers()
        return partial(recorder.interrupt, str(self._failure or cause), counts=not self._failure)


def _state(session: Session, workers: list[Worker]) -> tuple[int, list[str]]:
    """Return how many workers take runs, and the notices to show with the queue."""
    fit = [worker for worker in workers if not worker.refusal]
    notices = sorted(worker.refusal for worker in workers if worker.refusal)
    if (more := len(notices) - _REFUSALS_SHOWN) > 0:
        notices[_REFUSALS_SHOWN:] = [f"Further refused workers: {more:,}."]
    if not fit:
        if queue.first_waiting(session):
            notices.append("The runs wait for a worker to join the scheduler.")
    elif all(worker.capacity and not worker.capacity.gpus for worker in fit) and (
        queue.first_waiting(session, needs_gpu=True)
    ):
        notices.append(
            f"Runs with --device cuda wait for a worker with --resources {worker_agent.GPU}=1."
        )
    return len(fit), notices
