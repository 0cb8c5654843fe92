"""A scrolling text that draws only its visible lines, so that a long one stays quick."""

from collections.abc import Sequence
from typing import Any

from rich.text import Text
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

_INDENT = 4


class Lines(ScrollView, can_focus=True):
    """Shows lines, and wraps those that are too long."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(classes="pane", **arguments)
        self._given: Sequence[Text] = ()
        self._lines: list[Text] = []

    def show(self, lines: Sequence[Text]) -> None:
        """Replace the lines."""
        self._given = lines
        self.on_resize()

    def on_resize(self) -> None:
        width, self._lines = max(self.size.width - 1, 1), []
        for line in self._given:
            self._lines += [line] if line.cell_len <= width else self._wrapped(line, width)
        self.virtual_size = Size(0, len(self._lines))
        self.refresh()

    def _wrapped(self, line: Text, width: int) -> list[Text]:
        """Wrap `line`. If it is indented, the rest is indented further."""
        indent = _INDENT if line.plain.startswith(" ") and width > 4 * _INDENT else 0
        first, *rest = line.wrap(self.app.console, width - indent)
        return [first, *(Text(" " * indent) + each for each in rest)]

    def render_line(self, y: int) -> Strip:
        line = self._lines[self.scroll_offset.y + y :][:1]
        strip = Strip(line[0].render(self.app.console) if line else [])
        return strip.apply_style(self.rich_style).adjust_cell_length(
            self.size.width, self.rich_style
        )
