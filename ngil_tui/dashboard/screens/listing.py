"""The base of the screens that list runs, with a preview of the one under the cursor."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.widgets import Static

from ngil_tui.dashboard.screens.base import ActsOnRuns
from ngil_tui.dashboard.widgets.preview import Preview
from ngil_tui.dashboard.widgets.run_table import RunTable

_MOST_AVERAGED = 20


class ListingScreen(ActsOnRuns):
    """A table of runs with a preview. `EMPTY` is shown instead when there are no rows."""

    AUTO_FOCUS = "RunTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", tooltip="Open the run under the cursor"),
        Binding("space", "mark", "Mark", tooltip="Mark a row; keys then act on all marked rows"),
        Binding("a", "mark_all", "Mark all", show=False, tooltip="Mark all rows, or none"),
    ]
    EMPTY = ""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.table, self.status = RunTable(), Static(id="status", classes="line")

    def body(self) -> ComposeResult:
        yield Static(self.EMPTY, id="empty")
        with Container(id="body"):
            yield Vertical(*self.above_table(), self.table, self.status, id="listing")
            yield Preview()

    def above_table(self) -> ComposeResult:
        """Yield the widgets to put above the table."""
        yield from ()

    def runs_of(self, key: int) -> list[int]:
        """Return the ids of the runs in the row `key`."""
        return [key]

    def previewed(self, key: int) -> list[int]:
        """Return the run to preview for the row `key`, or the seeds to average."""
        return [key]

    def targets(self) -> list[int]:
        """Return the runs of the marked rows, or else those of the row under the cursor."""
        keys = self.table.marked or ([] if self.table.current is None else [self.table.current])
        return [run_id for key in keys for run_id in self.runs_of(key)]

    def main_target(self) -> list[int]:
        return [] if self.table.current is None else [self.table.current]

    def set_empty(self, empty: bool) -> None:
        """Show the `EMPTY` message, or else the table."""
        body = self.query_one("#body")
        self.query_one("#empty").display = empty
        if body.display == empty:
            body.display = not empty
            self.set_focus(None if empty else self.table)

    def follow_cursor(self) -> None:
        """Update the preview and the footer for the row under the cursor."""
        run_ids = [] if self.table.current is None else self.previewed(self.table.current)
        reports = self.app.index.reports(run_ids[:_MOST_AVERAGED])
        self.query_one(Preview).show(reports, len(run_ids))
        self.update_footer()

    def on_run_table_moved(self) -> None:
        self.follow_cursor()

    def on_run_table_opened(self) -> None:
        self.action_open()

    def action_open(self) -> None:
        """Open the run under the cursor."""
        if self.table.current is not None:
            self.app.open("run:RunScreen", self.table.current)

    def action_mark(self) -> None:
        """Mark or unmark the row under the cursor, and move down."""
        self.table.toggle_mark(1)

    def action_mark_all(self) -> None:
        """Mark all rows, or clear the marks if there are any."""
        self.table.marked = {} if self.table.marked else dict.fromkeys(self.table.keys)
        self.table.refresh()
        self.table.action_step(0)
