"""Choose which waiting run goes to which worker."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TypeVar

from sqlmodel import Session

from store import queue
from store.tables import Run


@dataclass(frozen=True)
class Claim:
    """The threads and the GPU that a run occupies on its worker."""

    threads: int
    gpu: bool


@dataclass(eq=False)
class Capacity:
    """A worker's threads and GPUs, and the claims on them. A Dask thread counts as one core."""

    threads: int
    gpus: int
    claims: dict[int, Claim] = field(default_factory=dict)

    @property
    def free_threads(self) -> int:
        """Return the number of threads that no run has claimed."""
        return self.threads - sum(claim.threads for claim in self.claims.values())

    def claim_for(self, run: Run, max_threads: int) -> Claim | None:
        """Return what `run` would occupy on this worker, or None if there is no room now.

        `max_threads` is the thread count of the largest worker that could take the run.
        """
        claim = Claim(run.config["threads"] or 1, self.gpus > 0 and run.config["device"] != "cpu")
        if claim.gpu and sum(other.gpu for other in self.claims.values()) >= self.gpus:
            return None
        # Results depend on the thread count, so an oversized run keeps it and gets a whole worker.
        return claim if self.free_threads >= min(claim.threads, max_threads) else None


W = TypeVar("W", bound=Capacity)


def next_placement(session: Session, workers: Collection[W]) -> tuple[Run, W, Claim] | None:
    """Return the next run to start, its worker and its claim, or None if no run fits now.

    Workers with GPUs and workers without each consider only the first waiting run that suits
    them. So runs that wait for a GPU block no others, and small runs cannot overtake a large one.
    """
    offers = []
    for has_gpus in (False, True):
        pool = [worker for worker in workers if bool(worker.gpus) == has_gpus]
        if all(worker.free_threads <= 0 for worker in pool):
            continue
        if run := queue.first_waiting(session, needs_gpu=None if has_gpus else False):
            max_threads = max(worker.threads for worker in pool)
            offers += [(run, w, claim) for w in pool if (claim := w.claim_for(run, max_threads))]
    return min(offers, key=_preference, default=None)


def _preference(offer: tuple[Run, Capacity, Claim]) -> tuple[int, bool, bool, int]:
    run, worker, claim = offer
    return run.position or 0, not claim.gpu, bool(worker.gpus), -worker.free_threads
