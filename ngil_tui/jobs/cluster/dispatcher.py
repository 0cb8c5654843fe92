"""Give waiting runs to a scheduler's workers as they have room, and see each to its end.

A run is handed to Dask only when it can start. Until then it waits in our queue, where it can
be moved or cancelled, and where no failure of the cluster touches it.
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
_ROLL_CALL_SECONDS = 1.0
_REFUSALS_SHOWN = 10


async def serve(store: Store, address: str) -> None:
    async with connect(address) as link:
        with lifecycle.ownership(store) as owner, ThreadPoolExecutor(1) as writer:
            trouble = await Dispatcher(store, link, owner, writer).serve()
    if trouble:
        # If it was only restarted, the supervisor starts over with it.
        try:
            await survey(address)
        except ClusterError:
            raise trouble from None


class Dispatcher:
    def __init__(self, store: Store, link: Link, owner: str, writer: ThreadPoolExecutor) -> None:
        self.store, self.link, self.owner, self._writer = store, link, owner, writer
        self.workers: dict[str, Worker] = {}
        self.runs: set[RemoteRun] = set()
        self._trouble: ClusterError | None = None
        self._is_closing = False
        self._changed = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._errands: set[asyncio.Task[None]] = set()

    async def serve(self) -> ClusterError | None:
        """Until no run is left for this scheduler, or it has gone."""
        async with self._tasks:
            await self._call_roll()
            self._errand(self._keep_calling_roll())
            while not self._trouble and await self._step():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _POLL_SECONDS)
                self._changed.clear()
                if not self.link.is_up:
                    self._trouble = self.link.gone()
            self._is_closing = True
            for remote in self.runs:
                remote.cut_off(WorkerLost())
            for errand in self._errands:
                errand.cancel()
        return self._trouble

    def _errand(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """A task that need not be finished."""
        self._errands.add(task := self._tasks.create_task(coroutine))
        task.add_done_callback(self._errands.discard)

    async def _in_store(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(self._writer.submit(function, *arguments))

    async def _keep_calling_roll(self) -> None:
        while True:
            await asyncio.sleep(_ROLL_CALL_SECONDS)
            await self._call_roll()

    async def _call_roll(self) -> None:
        """Greet the workers that have joined, and take their runs from those that have left."""
        if self._trouble:
            return
        try:
            present = {listed.address: listed for listed in await self.link.workers()}
        except ClusterError as error:
            self._trouble = error
            return
        if self._is_closing:
            return
        for address in self.workers.keys() - present.keys():
            self._forget(self.workers[address])
        for address in present.keys() - self.workers.keys():
            self.workers[address] = Worker(present[address])
            self._errand(self._greet(self.workers[address]))

    def _forget(self, worker: Worker) -> None:
        """If it is still there, the next roll call greets it anew."""
        if self.workers.get(worker.listed.address) is worker:
            del self.workers[worker.listed.address]
        for remote in self.runs:
            if remote.worker is worker:
                remote.cut_off(WorkerLost())

    async def _greet(self, worker: Worker) -> None:
        while self.workers.get(worker.listed.address) is worker:
            try:
                await self.link.check_version(worker.listed)
                about = await self.link.call(worker.listed, worker_agent.greet)
            except WorkerLost:
                await asyncio.sleep(2 * _ROLL_CALL_SECONDS)
                worker.refusal = f"The scheduler cannot reach the worker {worker.listed.name}."
            except WorkerUnfit as reason:
                worker.refusal = refusal(worker.listed, reason)
                return
            else:
                worker.host, worker.refusal = about["host"], None
                worker.capacity = Capacity(worker.listed.threads, about["gpus"])
                self._changed.set()
                return

    async def _step(self) -> bool:
        """Whether there is still something to do."""
        workers = list(self.workers.values())
        is_due, to_stop = await self._in_store(self._look, workers)
        for remote in self.runs:
            if remote.run.id in to_stop:
                remote.stop(to_stop[remote.run.id])
        while is_due and not self._trouble and len(self.runs) < MAX_WORKERS:
            # Copies, as runs end while the store's thread reads them.
            ready = {
                Capacity(own.threads, own.gpus, dict(own.claims)): worker
                for worker in self.workers.values()
                if (own := worker.capacity) and not worker.refusal
            }
            if not (placed := await self._in_store(self._claim, ready)):
                break
            self._start(*placed)
        return is_due or bool(self.runs)

    def _look(self, workers: list[Worker]) -> tuple[bool, dict[int, float]]:
        """Whether runs wait for this scheduler, and which of ours are to stop."""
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
            lifecycle.take(run, self.owner, worker.listed.name)
            run.host, run.pid = worker.host, None
        return run, worker, claim

    def _start(self, run: Run, worker: Worker, claim: Claim) -> None:
        assert worker.capacity
        recorder = Recorder(self.store, run.id, self.owner)
        remote = RemoteRun(self.link, worker, run, claim, recorder, self._in_store)
        if self.workers.get(worker.listed.address) is not worker:
            remote.cut_off(WorkerLost())
        worker.capacity.claims[id(remote)] = claim
        self.runs.add(remote)
        self._tasks.create_task(self._see_through(remote, worker.capacity))

    async def _see_through(self, remote: RemoteRun, capacity: Capacity) -> None:
        with suppress(Superseded):
            await self._in_store(await self._outcome(remote))
        del capacity.claims[id(remote)]
        self.runs.remove(remote)
        self._changed.set()

    async def _outcome(self, remote: RemoteRun) -> Callable[[], None]:
        """Train the run, and return what stores its end."""
        recorder, worker = remote.recorder, remote.worker
        try:
            ended = await remote.train()
            return partial(recorder.end, Status(ended.status), ended.error)
        except Dropped as reason:
            cause = str(reason)
        except WorkerUnfit as reason:
            cause = worker.refusal = refusal(worker.listed, reason)
        except WorkerLost:
            self._forget(worker)
            cause = f"The worker {worker.listed.name} died or went out of reach."
        except Exception as error:
            await self._in_store(recorder.log, traceback.format_exc().rstrip())
            return partial(recorder.end, Status.FAILED, f"{type(error).__name__}: {error}")
        # When the scheduler goes, all that a run sees is that its worker does not answer.
        await self._call_roll()
        return partial(recorder.interrupt, str(self._trouble or cause), counts=not self._trouble)


def _state(session: Session, workers: list[Worker]) -> tuple[int, list[str]]:
    """How many workers take runs, and what a user who waits should know."""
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
