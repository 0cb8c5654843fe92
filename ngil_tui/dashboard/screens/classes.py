"""The screen of one run's classes."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from ngil_tui.dashboard.screens.base import BACK, LiveScreen
from ngil_tui.dashboard.widgets.basic import next_after, pane
from ngil_tui.dashboard.widgets.preview import RunHeading
from ngil_tui.render.classes import classes_report


class ClassesScreen(LiveScreen):
    """Shows which of a run's classes were forgotten and where their nodes went, as it trains."""

    AUTO_FOCUS = "#classes"
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        Binding("v", "next_view", "View", tooltip="Show the classes in the next view"),
    ]

    def __init__(self, run_id: int, view: str | None) -> None:
        super().__init__()
        self.run_id, self.view = run_id, view
        self._drawn: object = None

    def body(self) -> ComposeResult:
        yield RunHeading()
        yield pane("classes", "Classes")

    def action_next_view(self) -> None:
        """Show the classes in the next stored view."""
        views = self.app.index.report(self.run_id).views
        self.view = next_after(views, self.view or views[0])
        self.redraw()

    def redraw(self) -> None:
        report = self.app.index.report(self.run_id)
        view = self.view or report.headline_view
        self.query_one(RunHeading).show(report, view)
        if self._drawn != (state := (view, report.run.tasks_done, report.run.status)):
            self._drawn, records = state, report.forgotten(self.app.store, view)
            self.query_one("#classes Static", Static).update(classes_report(report, records, view))
