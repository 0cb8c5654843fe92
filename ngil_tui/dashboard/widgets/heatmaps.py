"""Heatmaps in a row, with one cursor for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Static

from ngil_tui.common.text import MISSING, printable
from ngil_tui.render.heatmap import ACCURACY, Cell, Heatmap
from ngil_tui.render.panels import Panel
from ngil_tui.render.text import plain

_TALLEST_CELL = 7
_AXES = "↓ after task  → task"


class HeatmapView(Widget):
    """Draws one panel, centred and as large as fits."""

    ALLOW_SELECT = False

    @dataclass
    class Picked(Message):
        """A cell was clicked."""

        cell: Cell

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self.panel: Panel | None = None
        self.heatmap = Heatmap([], 0, ACCURACY)
        self._left = self._top = 0
        self._style, self._fitted = Style(), Size()
        self._titles: tuple[str, str] | None = None
        self._lines: list[list[Segment]] = []

    def show(self, panel: Panel, cursor: Cell | None) -> None:
        """Draw `panel` with the cursor. If only the cursor moved, redraw only its lines."""
        if panel != self.panel:
            self.panel, self.heatmap.cursor = panel, cursor
            if (panel.title, panel.subtitle) != self._titles:
                self._titles = panel.title, panel.subtitle
                self.border_title = Content(printable(panel.title))
                self.border_subtitle = Content(printable(panel.subtitle or _AXES))
            for y in self._lay_out():
                self.refresh(Region(0, y, self.size.width, 1))
        elif cursor != self.heatmap.cursor:
            before = self.heatmap.cursor_line()
            self.heatmap.cursor = cursor
            for line in {before, self.heatmap.cursor_line()} - {None}:
                if (y := self._top + (line or 0)) < len(self._lines):
                    self._lines[y] = self._segments(y)
                    self.refresh(Region(0, y, self.size.width, 1))

    def _lay_out(self) -> list[int]:
        """Fit the heatmap to the pane, and return the lines that changed."""
        width, height = self._fitted = self.size
        if not (panel := self.panel):
            return []
        self.heatmap = Heatmap(
            *(panel.matrix, panel.tasks, panel.scale, self.heatmap.cursor, width, height),
            colour=not self.app.no_color,
            tallest=_TALLEST_CELL,
            names=panel.axis_names,
        )
        self._left = (width - self.heatmap.drawn_width) // 2
        self._top = max(height - self.heatmap.drawn_height, 0) // 2
        # Most lines stay the same from one run to the next, and drawing them is the slow part.
        before, self._lines = self._lines, [self._segments(y) for y in range(height)]
        return [y for y, line in enumerate(self._lines) if before[y : y + 1] != [line]]

    def _segments(self, y: int) -> list[Segment]:
        is_drawn = (
            self.panel and self.panel.tasks and 0 <= y - self._top < self.heatmap.drawn_height
        )
        return [Segment(" " * self._left), *self.heatmap.line(y - self._top)] if is_drawn else []

    def on_click(self, event: events.Click) -> None:
        place = event.get_content_offset(self)
        if place and (cell := self.heatmap.cell_at(place.x - self._left, place.y - self._top)):
            self.post_message(self.Picked(cell))

    def render_lines(self, crop: Region) -> list[Strip]:
        self._style = self.rich_style
        # The event of a resize comes after the next frame, which would be drawn twice.
        if self.size != self._fitted:
            self._lay_out()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        line = Strip(self._lines[y] if y < len(self._lines) else [])
        return line.apply_style(self._style).adjust_cell_length(self._fitted.width, self._style)


class HeatmapRow(Widget):
    """Up to `most` heatmaps. With `cursor`, arrows choose a cell, whose values are shown below."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1, 0)", show=False),
        Binding("down,j", "move(1, 0)", show=False),
        Binding("left,h", "move(0, -1)", show=False),
        Binding("right,l", "move(0, 1)", show=False),
        Binding("enter", "open", "Why", tooltip="Show the classes of the cell's task"),
        Binding("z", "zoom", "Zoom", tooltip="Maximise the heatmaps, or restore their size"),
    ]

    @dataclass
    class Opened(Message):
        """The cell under the cursor was chosen. Tasks count from 1."""

        task: int
        after: int

    def __init__(self, most: int = 2, *, cursor: bool = False, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.can_focus = cursor
        self.views = [HeatmapView() for _ in range(most)]
        self.cursor: Cell | None = None
        self._panels: Sequence[Panel] = ()
        self._readout = Static(id="readout", classes="line")

    def compose(self) -> ComposeResult:
        yield Horizontal(*self.views, id="maps")
        if self.can_focus:
            yield self._readout

    def show(self, panels: Sequence[Panel]) -> None:
        """Draw `panels`, and keep the cursor inside their triangle."""
        self._panels = panels
        rows = max(len(panel.matrix) for panel in panels)
        if self.can_focus and rows:
            row, column = self.cursor or (rows - 1, 0)
            row = min(max(row, 0), rows - 1)
            self.cursor = row, min(max(column, 0), row)
            self._readout.update(self._read_out(*self.cursor), layout=False)
        for index, view in enumerate(self.views):
            view.display = index < len(panels)
            if view.display:
                view.show(panels[index], self.cursor)

    def _read_out(self, row: int, column: int) -> Text:
        line = Text(f"Task {column + 1} after task {row + 1}:", "dim")
        for panel in self._panels:
            value = panel.matrix[row][column] if row < len(panel.matrix) else None
            line.append(f"  {printable(panel.title.split()[0])} ")
            line.append(MISSING if value is None else panel.scale.text(value, 1), "not dim bold")
        names = (p.task_names[column] for p in self._panels if column < len(p.task_names))
        return line.append("  Classes ") + plain(" | ".join(dict.fromkeys(names)), "not dim")

    def action_move(self, down: int, right: int) -> None:
        """Move the cursor by `down` rows and `right` columns."""
        if self.cursor:
            self.cursor = self.cursor[0] + down, self.cursor[1] + right
            self.show(self._panels)

    def action_open(self) -> None:
        """Ask the screen for the classes of the cell under the cursor."""
        if self.cursor:
            self.post_message(self.Opened(self.cursor[1] + 1, self.cursor[0] + 1))

    def action_zoom(self) -> None:
        """Maximise the heatmaps, or restore their size."""
        if self.is_maximized:
            self.screen.minimize()
        else:
            self.screen.maximize(self, container=False)

    def on_heatmap_view_picked(self, picked: HeatmapView.Picked) -> None:
        if self.can_focus:
            self.cursor = picked.cell
            self.show(self._panels)
