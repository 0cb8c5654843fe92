"""A scrolling text that draws only its visible lines, so that a long one stays quick."""

from collections.abc import Sequence
from typing import Any

from rich.text import Text
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip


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
            fits = len(line) <= width // 2 or line.cell_len <= width
            self._lines += [line] if fits else line.wrap(self.app.console, width)
        self.virtual_size = Size(0, len(self._lines))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        line = self._lines[self.scroll_offset.y + y :][:1]
        strip = Strip(line[0].render(self.app.console) if line else [])
        return strip.apply_style(self.rich_style).adjust_cell_length(
            self.size.width, self.rich_style
        )
