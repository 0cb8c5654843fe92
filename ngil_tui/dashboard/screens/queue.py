"""The keys that steer the queue."""

from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType

from ngil_tui.dashboard.screens.base import ActsOnRuns
from ngil_tui.jobs import control
from ngil_tui.jobs.cluster import SlurmOptions
from store import queue
from store.tables import SLURM, Status


class ActsOnQueue(ActsOnRuns):
    """A screen that can pause the queue, reorder it, and change its number of workers."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("p", "pause", "Pause", show=False, tooltip="Pause the queue, or start it"),
        Binding("K", "shift(-1)", "Earlier", show=False, tooltip="Train a waiting run earlier"),
        Binding("J", "shift(1)", "Later", show=False, tooltip="Train a waiting run later"),
        Binding("f", "front", "To front", show=False, tooltip="Train these waiting runs next"),
        Binding("plus", "workers(1)", "More workers", show=False, tooltip="Add a worker"),
        Binding("minus", "workers(-1)", "Fewer workers", show=False, tooltip="Remove a worker"),
    ]

    def action_pause(self) -> None:
        """Pause the queue, or start it if it is paused."""
        paused = not self.app.index.settings.paused
        configure = partial(control.configure, self.app.store, paused=paused)
        self.change("pausing…" if paused else "starting…", configure)

    def action_workers(self, more: int) -> None:
        """Change the number of local workers, or the most SLURM jobs, by `more`."""
        settings = self.app.index.settings
        with self.app.changing():
            if settings.scheduler == SLURM:
                jobs = min(max(settings.slurm["max_jobs"] + more, 1), control.MAX_WORKERS)
                control.set_slurm(
                    self.app.store, SlurmOptions.pick(settings.slurm | {"max_jobs": jobs})
                )
            elif settings.scheduler:
                self.app.tell("The runs go to a cluster. Start or stop workers there.")
            else:
                control.configure(self.app.store, workers=settings.workers + more)

    def move_in_queue(self, run_ids: list[int], place: int) -> None:
        """Move the waiting runs among `run_ids` to `place`. The front is 1."""
        with self.app.changing(), self.app.store.writing() as session:
            queue.move(session, run_ids, place)

    def action_shift(self, places: int) -> None:
        """Move the waiting run under the cursor later by `places`, or earlier if negative."""
        waiting = [run.id for run in self.app.index.in_turn() if run.status == Status.QUEUED]
        if (run_ids := self.main_target()) and run_ids[0] in waiting:
            self.move_in_queue(run_ids, waiting.index(run_ids[0]) + 1 + places)

    def action_front(self) -> None:
        """Move the waiting targets to the front of the queue."""
        self.move_in_queue(self.targets(), 1)
