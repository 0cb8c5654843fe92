"""A lower-triangular heatmap, drawn with numbers, blocks or half blocks as space allows."""

import math
from dataclasses import dataclass, field

from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.segment import Segment
from rich.style import Style

from engine.evaluation.metrics import Matrix, Score
from ngil_tui.common.text import MISSING
from ngil_tui.render.scales import Scale

Line = list[Segment]
Cell = tuple[int, int]

_DIM = Style(dim=True)
_CURSOR = Style(color="#ffffff", bgcolor="#000000", bold=True)
_FRAME_LINES = 2
"""The column labels and the legend."""
_NUMBER_WIDTH, _DECIMAL_WIDTH = 4, 6
_LEGEND_WIDTH = 24


@dataclass(frozen=True)
class Layout:
    """The size of a heatmap: `cells` × `cells` cells, each `width` columns by `height` lines.

    A drawn cell is the mean of `tasks` × `tasks` cells of the matrix. A `height` of 0 is half a
    line.
    """

    tasks: int
    cells: int
    width: int
    height: int

    @classmethod
    def fit(cls, tasks: int, width: int, height: int, *, colour: bool, tallest: int) -> "Layout":
        """Return the largest layout that fits. No cell is more than `tallest` lines high."""
        width, height = max(width, 1), max(height, 1)
        block = math.ceil(tasks / min(width, height * (2 if colour else 1)))
        cells = math.ceil(tasks / block)
        lines = min(height // cells, tallest, max(1, width // cells // 3))
        if lines > 2 and lines % 2 == 0:
            lines -= 1  # so that the number has a middle line
        # Characters are twice as tall as wide; a half-line cell is square at one column.
        widest = max(7, 4 * lines) if lines else 2
        return cls(block, cells, min(width // cells, widest), lines)

    @property
    def lines(self) -> int:
        """The number of lines that the cells take."""
        return self.cells * self.height or math.ceil(self.cells / 2)


@dataclass
class Heatmap:
    """Row i is the model after task i, and column j the task scored. Later rows may be absent."""

    matrix: Matrix
    tasks: int
    scale: Scale
    cursor: Cell | None = None
    width: int = 80
    height: int = 40
    colour: bool = True
    tallest: int = 1
    layout: Layout = field(init=False)

    def __post_init__(self) -> None:
        self.tasks = max(self.tasks, len(self.matrix), 1)
        self.gutter = len(str(self.tasks)) + 1
        room = self.width - self.gutter, self.height - _FRAME_LINES
        self.layout = Layout.fit(self.tasks, *room, colour=self.colour, tallest=self.tallest)

    @property
    def drawn_width(self) -> int:
        """The number of columns that are drawn, including the row labels."""
        return min(
            self.width, self.gutter + max(self.layout.cells * self.layout.width, _LEGEND_WIDTH)
        )

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(self.drawn_width, self.drawn_width)

    @property
    def drawn_height(self) -> int:
        """The number of lines that are drawn, including the column labels and the legend."""
        return self.layout.lines + _FRAME_LINES

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for y in range(self.drawn_height):
            yield from self.line(y)
            yield Segment.line()

    def line(self, y: int) -> Line:
        """Return the segments of line `y`, counted from 0 at the top."""
        if y >= self.layout.lines:
            return self._column_labels() if y == self.layout.lines else self._legend()
        return self._full_line(y) if self.layout.height else self._half_line(2 * y)

    def cursor_line(self) -> int | None:
        """Return the line that the cursor is drawn on, or None if there is no cursor."""
        if not self.cursor:
            return None
        row, height = self.cursor[0] // self.layout.tasks, self.layout.height
        return row * height + (height - 1) // 2 if height else row // 2

    def cell_at(self, x: int, y: int) -> Cell | None:
        """Return the (row, column) of the matrix that is drawn at `x`, `y`, if any."""
        layout = self.layout
        row = (y // layout.height if layout.height else 2 * y) * layout.tasks
        column = (x - self.gutter) // layout.width * layout.tasks
        return (row, column) if 0 <= column <= row < len(self.matrix) else None

    def _value(self, row: int, column: int) -> Score:
        block = self.layout.tasks
        values = [
            value
            for scores in self.matrix[row * block : (row + 1) * block]
            for value in scores[column * block : (column + 1) * block]
            if value is not None
        ]
        return sum(values) / len(values) if values else None

    def _has_cursor(self, row: int, column: int) -> bool:
        cursor, block = self.cursor, self.layout.tasks
        return cursor is not None and [i // block for i in cursor] == [row, column]

    def _row_label(self, row: int, shown: bool) -> Segment:
        number = row * self.layout.tasks + 1 if shown else ""
        return Segment(f"{number:>{self.gutter - 1}} ", _DIM)

    def _full_line(self, y: int) -> Line:
        row, line = divmod(y, self.layout.height)
        middle = line == (self.layout.height - 1) // 2
        return [
            self._row_label(row, middle),
            *(self._full_cell(row, j, middle) for j in range(row + 1)),
        ]

    def _full_cell(self, row: int, column: int, middle: bool) -> Segment:
        width, value = self.layout.width, self._value(row, column)
        if value is None:
            mark = MISSING if row * self.layout.tasks < len(self.matrix) else "·"
            return Segment((mark if middle else "").center(width), _DIM)

        numbered, text = width >= _NUMBER_WIDTH, ""
        if numbered and middle:
            text = self.scale.text(value, 1)
            text = text if len(text) < width >= _DECIMAL_WIDTH else self.scale.text(value, 0)
        style = self.scale.style(value)
        if middle and self._has_cursor(row, column):
            text = f"[{text}]" if text and len(text) + 2 <= width else text or "◆"
            style += Style(bold=True, underline=numbered and not text.startswith("["))
        elif not self.colour and not numbered:
            text = self.scale.shade(value) * width
        if not self.colour:
            style = style.without_color
        return Segment(text.center(width) if self.colour else text.rjust(width), style)

    def _half_line(self, row: int) -> Line:
        columns = range(min(row + 2, self.layout.cells))
        return [self._row_label(row, row % 4 == 0), *(self._half_cell(row, j) for j in columns)]

    def _half_cell(self, row: int, column: int) -> Segment:
        width = self.layout.width
        if self._has_cursor(row, column) or self._has_cursor(row + 1, column):
            return Segment("◆".center(width), _CURSOR)
        upper, lower = (
            None if (value := self._value(i, column)) is None else self.scale.colour(value)
            for i in (row, row + 1)
        )
        if upper:
            return Segment("▀" * width, Style(color=upper, bgcolor=lower))
        if lower:
            return Segment("▄" * width, Style(color=lower))
        return Segment("·".center(width), _DIM)

    def _column_labels(self) -> Line:
        layout = self.layout
        every = math.ceil(self.gutter / layout.width)
        numbers = (str(j * layout.tasks + 1) for j in range(0, layout.cells, every))
        align = "<" if every > 1 else "^" if self.colour else ">"
        labels = "".join(f"{number:{align}{every * layout.width}}" for number in numbers)
        text = (" " * self.gutter + labels).rstrip()
        return [Segment(text if len(text) <= self.drawn_width else text.rpartition(" ")[0], _DIM)]

    def _legend(self) -> Line:
        scale, block = self.scale, self.layout.tasks
        left, right = f"{scale.text(scale.low, 0)} ", f" {scale.text(scale.high, 0)}"
        right += f" avg {block}×{block}" if block > 1 else ""
        indent = self.gutter if block == 1 else 0
        steps = max(3, min(self.drawn_width - indent - len(left + right), 21))
        values = [scale.low + (scale.high - scale.low) * i / (steps - 1) for i in range(steps)]
        if self.colour:
            swatches = [Segment("▄", Style(color=scale.colour(value))) for value in values]
        elif self.layout.width < _NUMBER_WIDTH:
            swatches = [Segment(scale.shade(value)) for value in values]
        else:
            return []
        return [Segment(" " * indent + left, _DIM), *swatches, Segment(right, _DIM)]
