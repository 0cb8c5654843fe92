"""The screen of jobs, with the output of the one under the cursor."""

import time
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from ngil_tui.common.text import duration
from ngil_tui.dashboard.commands.started import StartedJob
from ngil_tui.dashboard.screens.base import LiveScreen
from ngil_tui.dashboard.widgets.lines import Lines
from ngil_tui.dashboard.widgets.run_table import RunTable
from ngil_tui.render.columns import Cells
from ngil_tui.render.text import plain, status_text
from store.tables import Status

_REDRAW_SECONDS = 0.25
_MOST_ROWS = 4
_EMPTY = (
    "[b]No jobs yet[/]\n\n"
    "[b $primary]:[/]  export, import, search, reproduce, study, predict or continue"
)


class JobsScreen(LiveScreen):
    """Lists the jobs of this dashboard, the newest first."""

    AUTO_FOCUS = "RunTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "Back", tooltip="Go back; the job goes on"),
        Binding("x", "cancel", "Cancel", tooltip="Stop the job, and the runs that it queued"),
        Binding("enter", "open_runs", "Its runs", tooltip="Show the job's runs"),
        Binding("n", "use", "Run on it", tooltip="Open the form with the job's data set"),
        Binding("e", "edit", "Edit", tooltip="Open the job's form again"),
        Binding("pagedown", "scroll(1)", "Scroll", priority=True, tooltip="Scroll the output"),
        Binding("pageup", "scroll(-1)", show=False, priority=True),
    ]

    def __init__(self) -> None:
        super().__init__("jobs")
        self.table, self.output = RunTable(), Lines(id="output")
        self._drawn: object = None

    @property
    def job(self) -> StartedJob | None:
        """The job under the cursor."""
        return None if self.table.current is None else self.app.jobs.started[self.table.current]

    def body(self) -> ComposeResult:
        yield from (Static(_EMPTY, id="empty"), self.table, self.output)

    def on_mount(self) -> None:
        self.set_interval(_REDRAW_SECONDS, self._follow)

    def targets(self) -> list[int]:
        used = dict.fromkeys(self.job.process.run_ids if self.job else ())
        return [run_id for run_id in used if run_id in self.app.index.runs]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        job = self.job
        applies = {
            "cancel": job and job.is_running,
            "open_runs": self.targets(),
            "use": job and job.dataset and job.process.status == Status.DONE,
            "edit": job and job.form,
            "scroll": job,
            "back": len(self.app.screen_stack) > 1,
        }
        return bool(applies.get(action, True))

    def redraw(self) -> None:
        jobs, known = self.app.jobs.started, len(self.table.keys)
        self.query_one("#empty").display = not jobs
        self.table.display = self.output.display = bool(jobs)
        if known != len(jobs) or self._drawn != self._state() or any(j.is_running for j in jobs):
            self.table.show(list(reversed(range(len(jobs)))), self._cells)
        if known != len(jobs):
            self.table.styles.height = min(len(jobs), _MOST_ROWS) + 1
            self.table.move_to(0)
            self.set_focus(self.table)
        if (job := self.job) and self._drawn != (state := self._state()):
            self._drawn = state
            self.output.show([plain(f"$ {job.process.command_line}", "dim"), *job.process.lines])
            self.refresh_bindings()

    def _state(self) -> object:
        statuses = [job.process.status for job in self.app.jobs.started]
        return self.job and (self.job, self.job.process.revision, statuses, len(self.targets()))

    def _cells(self, key: int) -> Cells:
        job = self.app.jobs.started[key]
        end = time.monotonic() if job.is_running else job.process.ended
        return {
            "job": plain(job.title),
            "status": status_text(job.process.status),
            "time": Text(duration(end - job.process.started), justify="right"),
            "command": plain(job.process.command_line),
        }

    def on_run_table_moved(self) -> None:
        self.output.scroll_home(animate=False)
        self.redraw()

    def action_back(self) -> None:
        """Return to the screen from which the job was started."""
        self.app.pop_screen()

    def action_scroll(self, pages: int) -> None:
        """Scroll the output down by `pages`, or up if it is negative."""
        self.output.scroll_relative(y=pages * (self.output.size.height - 1), animate=False)

    def action_cancel(self) -> None:
        """Stop the job under the cursor, and the runs that it queued."""
        if self.job:
            self.app.run_worker(self.app.jobs.cancel(self.job))

    def action_edit(self) -> None:
        """Open the form of the job under the cursor, as it was filled in."""
        if self.job:
            self.app.open(*self.job.form, replace=len(self.app.screen_stack) > 1)

    def action_use(self) -> None:
        """Open the form for new runs with the data set that the job made."""
        if self.job:
            self.app.open("new_run:NewRunScreen", {"method": "ridge", "dataset": self.job.dataset})

    def action_open_runs(self) -> None:
        """Show the job's run, or compare its runs."""
        first, *others = run_ids = self.targets()
        if others:
            self.app.open("compare_groups:GroupsScreen", run_ids)
        else:
            self.app.open("run:RunScreen", first)
