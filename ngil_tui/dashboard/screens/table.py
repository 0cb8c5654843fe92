"""The base of the screens that have a table, with the whole of the cursor's row below it."""

from typing import ClassVar

from rich.console import RenderableType
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from ngil_tui.dashboard.screens.base import BACK, LiveScreen
from ngil_tui.dashboard.widgets.basic import pane
from ngil_tui.dashboard.widgets.run_table import RunTable
from ngil_tui.render.columns import Cells


class TableScreen(LiveScreen):
    """An introduction, a table, and the details of one row. Rows are numbered from 0."""

    AUTO_FOCUS = "RunTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        Binding("tab", "app.focus_next", "Pane", tooltip="Go to the next pane, to scroll it"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.table, self.intro, self.details = RunTable(), Static(), Static()

    def body(self) -> ComposeResult:
        yield pane("intro", "", self.intro)
        yield self.table
        yield pane("row", "", self.details)

    def cells_of(self, row: int) -> Cells:
        """Return the cells of `row`."""
        raise NotImplementedError

    def details_of(self, row: int) -> RenderableType:
        """Return all that there is to say of `row`."""
        raise NotImplementedError

    def show_rows(self, count: int) -> None:
        """Draw the table again, with `count` rows."""
        self.table.show(list(range(count)), self.cells_of)
        self.on_run_table_moved()

    def on_run_table_moved(self) -> None:
        row = self.table.current
        self.details.update("" if row is None else self.details_of(row))
        self.query_one("#row").display = row is not None
