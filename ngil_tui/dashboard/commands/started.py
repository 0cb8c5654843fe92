"""Open, start and cancel the jobs of a dashboard."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ngil_tui.common.text import counted
from ngil_tui.dashboard.commands.catalog import JOBS
from ngil_tui.dashboard.commands.parameters import runs_text
from ngil_tui.dashboard.commands.process import CommandProcess
from ngil_tui.dashboard.screens.base import LiveScreen
from ngil_tui.dashboard.screens.choose import Choose
from ngil_tui.jobs import control
from store.tables import Status

if TYPE_CHECKING:
    from ngil_tui.dashboard.app import Dashboard

_FRAME_COLUMNS = 5
"""The border, the padding and the scroll bar of a job's output."""
_OF_SCREEN = ("view", "against")
"""The fields of a job that belong to the runs it was opened on, and so are not kept."""


@dataclass(eq=False)
class StartedJob:
    """A command under way or ended. `form` has the arguments that open its form again, if any."""

    title: str
    process: CommandProcess
    form: Sequence[Any] = ()
    dataset: str | None = None
    """The data set that it makes."""
    _task: "asyncio.Task[None] | None" = field(default=None, init=False)

    @property
    def is_running(self) -> bool:
        """Whether the command has not ended yet."""
        return self.process.status == Status.RUNNING

    def start(self, ended: Callable[["StartedJob"], object]) -> None:
        """Start the command, and call `ended` when it ends in any way."""
        self._task = asyncio.create_task(self.process.run())
        self._task.add_done_callback(lambda _: ended(self))

    async def stop(self) -> None:
        """Interrupt the command, and wait until it has ended."""
        if self._task and not self._task.done():
            if not self._task.cancelling():
                self._task.cancel()
            await asyncio.wait([self._task])
        if self.is_running:  # It was stopped before its process had started.
            self.process.status = Status.CANCELLED


class Jobs:
    """The jobs of `app`. `started` has them all, oldest first."""

    def __init__(self, app: "Dashboard") -> None:
        self._app, self.started = app, list[StartedJob]()

    @property
    def running(self) -> list[StartedJob]:
        """The jobs that have not ended."""
        return [job for job in self.started if job.is_running]

    def choose(self) -> None:
        """List the jobs, and open the form of the chosen one."""
        names = {job.title: name for name, job in JOBS.items()}
        choices = Choose("Jobs", {job.title: job.about for job in JOBS.values()})
        self._app.push_screen(
            choices, lambda title: self.open_form(names[title]) if title else None
        )

    def open_form(self, name: str) -> None:
        """Open the form of a job, with what was last typed there and the runs of this screen."""
        job, screen = JOBS[name], self._app.screen
        draft = self._app.drafts.get(job.title, {})
        values = {key: text for key, text in draft.items() if key not in _OF_SCREEN}
        if isinstance(screen, LiveScreen):
            values |= screen.job_values()
            if (graph := values.pop("graph", None)) and job.on_graph:
                values["name"] = graph
            run_ids = screen.main_target() if job.runs == "run" else screen.targets()
            if job.runs and run_ids:
                values[job.runs] = runs_text(run_ids)
        self._app.open("job_form:JobForm", name, values)

    def start(
        self,
        title: str,
        words: list[str],
        form: Sequence[Any] = (),
        *,
        replace: bool = False,
        dataset: str | None = None,
    ) -> None:
        """Start `ngil WORDS`, and show its output in place of the present screen if `replace`."""
        app = self._app
        process = CommandProcess(words, app.store.home, app.size.width - _FRAME_COLUMNS)
        self.started.append(job := StartedJob(title, process, form, dataset))
        job.start(self._ended)
        app.open("jobs:JobsScreen", replace=replace)

    def _ended(self, job: StartedJob) -> None:
        app, status = self._app, job.process.status
        if app.is_running and app.screen_stack and app.screen.name != "jobs":
            app.tell(f"{job.title}: {status}. Press 5 for its output.", failed=status == "failed")

    async def cancel(self, job: StartedJob) -> None:
        """Stop `job`, and cancel the runs that it queued."""
        await job.stop()
        self._app.poll()
        with self._app.changing():
            active = [run_id for run_id in job.process.new_ids if run_id in self._app.index.active]
            if stopped := control.cancel(self._app.store, active):
                self._app.tell(f"Cancelled the job and {counted(len(stopped), 'run')}.")
