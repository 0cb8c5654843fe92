"""Plots for the terminal: curves, and lettered points over a logarithmic axis."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

from rich.color import Color
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.text import Text

from ngil_tui.common.text import score
from ngil_tui.render.text import heading, legend, markers

if TYPE_CHECKING:
    from engine.studies.findings import Curves

_PRINTED_LINES, _FRAME_LINES, _WIDEST = 15, 2, 84
_MARGIN, _MOST_MARKERS = 7, 20
_ROUND_STEPS = (1, 2, 2.5, 3, 4, 5, 10, 15, 20, 25, 30, 40, 50, 100)

Point = tuple[float, float]


def _even_axis(low: float, high: float, rows: int) -> tuple[Point, list[float]]:
    """Return the tightest limits around `low` and `high` whose round ticks are evenly spaced.

    Each tick is in the middle of one of the `rows`, and none lies beyond the values.
    """
    power, options = 10.0 ** math.floor(math.log10((high - low) / rows)), []
    for step, apart in product(_ROUND_STEPS, range(1 if rows < 6 else 2, max(rows // 3, 3) + 1)):
        row = step * power / apart
        bottom, top = round(low / row), round(high / row)
        ticks = [round(n * row, 9) for n in range(bottom, top + 1) if n % apart == 0]
        if (spare := rows - 1 - (top - bottom)) >= 0:
            # One row more is not worth a step that is less round.
            cost = row * (1 if step in (1, 2, 5, 10, 20, 50, 100) else 1.15)
            edge = (bottom - spare // 2 - 0.5) * row
            options.append((len(ticks) < 2, cost, (edge, edge + rows * row), ticks))
    return min(options)[2:]


def line_plot(
    curves: Sequence[tuple[Text, Sequence[Point]]],
    x_ticks: Mapping[int, str],
    x_limits: Point,
    size: tuple[int, int],
    y_text: Callable[[float], str] = "{:z.8g}".format,
    least_range: float = 1,
) -> list[Text]:
    """Return the lines of a plot of `curves`, each a coloured marker with its (x, y) points.

    `size` is its columns and lines. The y axis covers at least `least_range`.
    """
    # plotext is slow to import, and few commands draw curves.
    import plotext

    values = [y for _, points in curves for _, y in points]
    low, high, rows = min(values), max(values), max(size[1] - _FRAME_LINES, 3)
    # A narrow range grows downwards, so that a score's axis ends at 100, but not past 0.
    low = min(low, high - least_range if low < 0 else max(high - least_range, 0))
    y_limits, levels = _even_axis(low, max(high, low + least_range), rows)

    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.theme("colorless")
    figure.axes(False, axis="x", side="upper")
    figure.axes(False, axis="y", side="right")
    figure.plot_size(size[0], rows + _FRAME_LINES)
    figure.ruler("x").ticks(list(x_ticks), list(x_ticks.values())).lim(*x_limits)
    y_axis = figure.ruler("y").ticks(levels, [f"{y_text(level)} " for level in levels])
    y_axis.lim(*y_limits).alignment(lim="edge")
    # Markers are drawn over all lines, and the first curve last, so that none hides it.
    for is_line in (True, False):
        for place, (marker, points) in reversed(list(enumerate(curves))):
            every = 1 if is_line or len(points) <= _MOST_MARKERS else len(points) // 5
            colour = plotext.pixel(tuple(Color.parse(str(marker.style)).get_truecolor()))
            symbol = plotext.marker("braille" if is_line else marker.plain, colour)
            x, y = zip(*points[every * place // len(curves) :: every], strict=True)
            figure.draw(figure.signal(list(x), list(y), marker=symbol).lines(is_line))
    return list(Text.from_ansi(figure.build().string()).split())


def curves_plot(curves: "Curves", width: int) -> Group:
    """Return a plot of a study's mean curves, at most `width` columns wide, without error bars."""
    places = {tick: place for place, tick in enumerate(curves.ticks)}
    marked = list(zip(markers(), curves.rows, strict=False))
    drawn = [
        (marker, points)
        for (marker, _), row in zip(marked, curves.rows.values(), strict=True)
        if (points := [(places[t], cell.mean) for t, cell in row.items() if cell.mean is not None])
    ]
    if not drawn:
        return Group()
    size, limits = (min(width, _WIDEST), _PRINTED_LINES), (-0.5, len(places) - 0.5)
    lines = line_plot(drawn, dict(enumerate(places)), limits, size, least_range=0.1)
    title = heading(curves.title, f"{curves.y_label} by {curves.x_label}")
    return Group(title, *lines, legend(marked))


@dataclass(frozen=True)
class Scatter:
    """A scatter plot that is `height` lines high. `x_text` formats the ends of the x axis.

    Marks with the same position are drawn side by side, where a library would hide all but one.
    """

    points: Sequence[tuple[Text, float, float]]
    """Each point's mark, its x, which must be positive, and its score."""
    x_name: str
    x_text: Callable[[float], str]
    height: int = 8
    in_percent: bool = True

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if not self.points:
            return
        width = max(options.max_width - _MARGIN, 12)
        _, xs, ys = zip(*self.points, strict=True)
        left, right, low, high = min(xs), max(xs), min(ys), max(ys)
        # Each axis has a minimum range, so that a tiny difference does not look large.
        least = 1.0 if self.in_percent else abs(high) / 100 or 1.0
        y_text = score if self.in_percent else "{:.3g}".format
        across, up = max(math.log(right / left), 0.1), max(high - low, least)
        rows = defaultdict(list)
        for mark, x, y in self.points:
            column = round(math.log(x / left) / across * (width - 4)) + 1
            rows[round((high - y) / up * (self.height - 1))].append((column, mark))
        ticks = {0: high, self.height - 1: high - up}
        for row in range(self.height):
            line = Text(no_wrap=True)
            line.append(f"{y_text(ticks[row]):>6}┤" if row in ticks else f"{'│':>7}", "dim")
            for column, mark in sorted(rows[row], key=lambda placed: placed[0]):
                line.append(" " * (_MARGIN + column - len(line))).append(mark)
            yield line
        yield Text(f"{'└':>7}┬{'─' * (width - 5)}┬", "dim", no_wrap=True)
        first, last = self.x_text(left), self.x_text(left * math.exp(across))
        name = f" {self.x_name} ".center(width - len(first) - len(last) - 2)
        yield Text(f"{'':>7}{first}{name}{last}", "dim", no_wrap=True)
