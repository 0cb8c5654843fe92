"""A table that builds only its visible rows, so that it stays quick with many runs."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import ClassVar

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from ngil_tui.render.listing import Cells, fit_widths, natural_widths, row_line
from ngil_tui.render.text import plain

_GUTTER = 2


class RunTable(ScrollView, can_focus=True):
    """A table whose rows have integer keys. When rows change, the cursor stays on its key."""

    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar = {"run-table--header", "run-table--cursor", "run-table--marked"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "step(-1)", show=False),
        Binding("down,j", "step(1)", show=False),
        Binding("left,h", "shift_columns(-1)", show=False),
        Binding("right,l", "shift_columns(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "jump(-1)", show=False),
        Binding("end", "jump(1)", show=False),
    ]

    class Moved(Message):
        """The cursor is on another row, or the marks or the table's size changed."""

    class Opened(Message):
        """A row was clicked twice."""

    @dataclass
    class HeaderClicked(Message):
        """A column's header was clicked."""

        column: str

    def __init__(self) -> None:
        super().__init__()
        self.keys: list[int] = []
        self.marked: dict[int, None] = {}
        self.cursor = 0
        self.is_led = False
        """Whether the screen moves the cursor, which ends once the user does."""
        self._cells_of: Callable[[int], Cells] = lambda _: {}
        self._cells: dict[int, Cells] = {}
        self._lines: dict[int, Strip] = {}
        self._natural: dict[str, int] = {}
        self._widths: dict[str, int] = {}
        self._arrows: dict[str, str] = {}
        self._scrolled, self._has_more = 0, False
        self._right_aligned: set[str] = set()

    @property
    def current(self) -> int | None:
        """The key of the row under the cursor, or None if there are no rows."""
        return self.keys[self.cursor] if self.keys else None

    @property
    def _visible_rows(self) -> int:
        return max(self.size.height - 1, 1)

    def show(
        self,
        keys: list[int],
        cells_of: Callable[[int], Cells],
        arrows: dict[str, str] | None = None,
        changed: Iterable[int] | None = None,
    ) -> None:
        """Show the rows `keys`, whose cells `cells_of` returns.

        `arrows` are symbols to put after column names. If `changed` is given, only those rows are
        rebuilt.
        """
        kept, line = self.current, self.cursor - self.scroll_offset.y
        is_steady = keys is self.keys and changed is not None and self._arrows == (arrows or {})
        self._cells_of, self._arrows = cells_of, arrows or {}
        stale = set(self._cells if changed is None else changed)
        for key in stale:
            self._cells.pop(key, None)
            self._lines.pop(key, None)
        if keys is not self.keys and keys != self.keys:
            self.keys = keys
            self.cursor = (
                keys.index(kept) if kept in keys else max(min(self.cursor, len(keys) - 1), 0)
            )
            self.virtual_size = Size(0, len(keys) + 1)
            # At the top of the list, new rows come into view. Elsewhere the cursor holds its line.
            top = self.cursor - (line if self.scroll_offset.y else self._visible_rows - 1)
            self.scroll_to(y=top, animate=False, immediate=True, force=True)
        if not is_steady:
            self._fit_columns()
        elif lines := [y for y, key in enumerate(self.keys_in_view(), 1) if key in stale]:
            self._fit_columns(lines)

    def keys_in_view(self) -> list[int]:
        """Return the keys of the rows that are on the screen."""
        top = self.scroll_offset.y
        return self.keys[top : top + self._visible_rows]

    def move_to(self, row: int, *, is_led: bool = False) -> None:
        """Put the cursor on the row at index `row`, and scroll to it."""
        self.is_led = is_led
        left, self.cursor = self.cursor, max(min(row, len(self.keys) - 1), 0)
        top = min(max(self.scroll_offset.y, self.cursor - self._visible_rows + 1), self.cursor)
        self.scroll_to(y=top, animate=False, immediate=True, force=True)
        for changed in (left, self.cursor):
            self.refresh_line(changed + 1)
        self.post_message(self.Moved())

    def keep_marks(self, existing: Container[int]) -> None:
        """Drop the marks of rows that are not in `existing`."""
        self.marked = {key: None for key in self.marked if key in existing}

    def toggle_mark(self, step: int = 0) -> None:
        """Mark or unmark the row under the cursor, and move down by `step`."""
        if (key := self.current) in self.marked:
            del self.marked[key]
        elif key is not None:
            self.marked[key] = None
        self.action_step(step)

    def action_step(self, rows: int) -> None:
        """Move the cursor down by `rows`, or up if it is negative."""
        self.move_to(self.cursor + rows)

    def action_page(self, direction: int) -> None:
        """Move the cursor a page down (1) or up (-1)."""
        self.action_step(direction * self._visible_rows)

    def action_jump(self, direction: int) -> None:
        """Move the cursor to the last row (1) or the first (-1)."""
        self.action_step(direction * len(self.keys))

    def action_shift_columns(self, step: int) -> None:
        """Scroll the columns after the first, to bring those that are cut or left out into view."""
        if step < 0 or self._has_more:
            self._scrolled = max(self._scrolled + step, 0)
            self._fit_columns()

    def on_click(self, event: events.Click) -> None:
        if event.y == 0:
            edge = _GUTTER
            for column, width in self._widths.items():
                if event.x < (edge := edge + width + 2):
                    self.post_message(self.HeaderClicked(column))
                    break
        elif (row := self.scroll_offset.y + event.y - 1) < len(self.keys):
            self.move_to(row)
            if event.ctrl or event.x < _GUTTER:
                self.toggle_mark()
            elif event.chain == 2:
                self.post_message(self.Opened())

    def on_resize(self) -> None:
        self._fit_columns()
        self.post_message(self.Moved())

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._fit_columns()

    def _row(self, key: int) -> Cells:
        if key not in self._cells:
            self._cells[key] = self._cells_of(key)
        return self._cells[key]

    def _line(self, key: int) -> Strip:
        if key not in self._lines:
            self._lines[key] = Strip(
                row_line(self._row(key), self._widths).render(self.app.console)
            )
        return self._lines[key]

    def _fit_columns(self, changed: Iterable[int] = ()) -> None:
        """Fit the columns to the visible rows, and redraw those, or only the lines `changed`.

        Columns never shrink, so scrolling is steady.
        """
        if rows := list(map(self._row, self.keys_in_view())):
            natural = natural_widths(rows)
            before = self._natural if natural.keys() == self._natural.keys() else {}
            self._natural = {c: max(width, before.get(c, 0)) for c, width in natural.items()}
            self._right_aligned = {column for column, cell in rows[0].items() if cell.justify}
        headed = {
            c: w and max(w, len(c + self._arrows.get(c, ""))) for c, w in self._natural.items()
        }
        widths = self._widths_within({column: width for column, width in headed.items() if width})
        if widths != self._widths:
            self._widths, self._lines, changed = widths, {}, ()
        self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))

    def _widths_within(self, whole: dict[str, int]) -> dict[str, int]:
        """Return the widths to draw. Once the columns are scrolled, only the first one is cut."""
        room, names = self.size.width - _GUTTER - 2, list(whole)
        self._scrolled = min(self._scrolled, max(len(names) - 1, 0))
        if self._scrolled:
            key = {names[0]: min(whole[names[0]], room // 3)}
            widths = whole = key | {column: whole[column] for column in names[self._scrolled :]}
        else:
            widths = fit_widths(whole, room)
        is_cut = widths != whole or sum(widths.values()) + 2 * (len(widths) - 1) > room
        self._has_more = is_cut and self._scrolled < len(names) - 1
        return widths

    def _header(self) -> Text:
        """Return the headings, with arrows towards the columns that are out of view."""
        names = {column: plain(column + self._arrows.get(column, "")) for column in self._widths}
        for column in self._right_aligned & names.keys():
            names[column].justify = "right"
        line = Text("← " if self._scrolled else "  ") + row_line(names, self._widths)
        line.truncate(max(self.scrollable_content_region.width - 1, 0), pad=True)
        return line + ("→" if self._has_more else "")

    def render_lines(self, crop: Region) -> list[Strip]:
        self._style = self.rich_style
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        row, part, line = self.scroll_offset.y + y - 1, None, Strip([])
        if y == 0:
            part, line = "header", Strip(self._header().render(self.app.console))
        elif row < len(self.keys):
            key, here = self.keys[row], row == self.cursor
            part = "cursor" if here else "marked" if key in self.marked else None
            signs = ("▌" if here else " ") + ("●" if key in self.marked else " ")
            line = Strip([Segment(signs), *self._line(key)])
        style = self.get_component_rich_style(f"run-table--{part}") if part else self._style
        return line.apply_style(style).adjust_cell_length(self.size.width, style)
