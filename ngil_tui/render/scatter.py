"""Lettered points over a logarithmic x axis, in plain characters."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from ngil_tui.common.text import score

_MARGIN = 7


@dataclass(frozen=True)
class Scatter:
    """A scatter plot that is `height` lines high. `x_text` formats the ends of the x axis."""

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
            # Marks with the same position are drawn side by side.
            for column, mark in sorted(rows[row], key=lambda placed: placed[0]):
                line.append(" " * (_MARGIN + column - len(line))).append(mark)
            yield line
        yield Text(f"{'└':>7}┬{'─' * (width - 5)}┬", "dim", no_wrap=True)
        first, last = self.x_text(left), self.x_text(left * math.exp(across))
        name = f" {self.x_name} ".center(width - len(first) - len(last) - 2)
        yield Text(f"{'':>7}{first}{name}{last}", "dim", no_wrap=True)
