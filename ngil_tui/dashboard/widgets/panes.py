"""The panes of a screen, the pages that arrange them, and helpers to fill them."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from rich.console import RenderableType
from rich.segment import Segment, SegmentLines
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, VerticalScroll
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Static

Item = TypeVar("Item")
_INDENT = 4
_ROOM_FOR_ALL = 140, 42


def pane(name: str, title: str, *children: Widget, **arguments: Any) -> Widget:
    """Return a scrolling pane with a titled border. Without `children` it holds one `Static`."""
    made = VerticalScroll(*children or [Static()], id=name, classes="pane", **arguments)
    made.border_title = title
    return made


def show_texts(parent: Widget, **texts: Text) -> None:
    """Show each text in the `Static` with that id.

    An empty one is hidden, unless it has the CSS class `line`.
    """
    for name, text in texts.items():
        label = parent.query_one(f"#{name}", Static)
        # The class `line` has a fixed height, so the slow layout step can be skipped.
        if text != label.content:
            label.update(text, layout=not label.has_class("line"))
        label.display = bool(text) or label.has_class("line")


def next_after(items: Sequence[Item], item: Item) -> Item:
    """Return the item after `item`, or the first one if `item` is the last or is absent."""
    return items[(items.index(item) + 1) % len(items)] if item in items else items[0]


class Lines(ScrollView, can_focus=True):
    """A pane that scrolls through lines and tables, which it draws once for each width."""

    def __init__(self, title: str = "", **arguments: Any) -> None:
        super().__init__(classes="pane", **arguments)
        self.border_title = title
        self._given: Sequence[RenderableType] = ()
        self._lines: list[Text | list[Segment]] = []
        self._width = 0

    def show(self, parts: Sequence[RenderableType]) -> None:
        """Replace what is shown."""
        self._given, self._width = parts, 0
        self.on_resize()

    def on_resize(self) -> None:
        # The last column is kept for the scroll bar.
        if (width := self.size.width - 1) < 1 or width == self._width:
            return
        console, self._width, self._lines = self.app.console, width, []
        for part in self._given:
            if isinstance(part, Text):
                self._lines += self._wrapped(part, width)
            else:
                self._lines += console.render_lines(part, console.options.update_width(width))
        self.virtual_size = Size(0, len(self._lines))
        self.refresh()

    def _wrapped(self, line: Text, width: int) -> list[Text]:
        """Wrap `line`. If it is indented, the rest is indented further."""
        if line.cell_len <= width and "\n" not in line.plain:
            return [line]
        indent = _INDENT if line.plain.startswith(" ") and width > 4 * _INDENT else 0
        first, *rest = line.wrap(self.app.console, width - indent)
        return [first, *(Text(" " * indent) + each for each in rest)]

    def render_lines(self, crop: Region) -> list[Strip]:
        self._style = self.rich_style
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        [line] = self._lines[self.scroll_offset.y + y :][:1] or [[]]
        segments = Text().append(line).render(self.app.console) if isinstance(line, Text) else line
        return (
            Strip(segments)
            .apply_style(self._style)
            .adjust_cell_length(self._width + 1, self._style)
        )


class Drawing(Widget):
    """A pane with a legend, and below it a plot that fills the rest."""

    def __init__(self, title: str = "", **arguments: Any) -> None:
        super().__init__(classes="pane", **arguments)
        self.border_title = title
        self._key: RenderableType = ""
        self._plot: Callable[[Size], RenderableType] = lambda _: ""
        self._drawn: dict[Size, SegmentLines] = {}

    def draw(self, key: RenderableType, plot: Callable[[Size], RenderableType]) -> None:
        """Show the legend `key`, and what `plot` returns for the size that is left."""
        self._key, self._plot, self._drawn = key, plot, {}
        self.refresh()

    def render(self) -> RenderableType:
        if (size := self.size) not in self._drawn:
            console = self.app.console
            options = console.options.update_width(size.width)
            key = console.render_lines(self._key, options)[: max(size.height // 4, 1)]
            plot = console.render_lines(self._plot(size - (0, len(key))), options)
            self._drawn = {size: SegmentLines(key + plot, new_lines=True)}
        return self._drawn[size]


class Links(Widget):
    """A line of captions that can be clicked, and that keep their own styles."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.auto_links = False

    def link(self, caption: str, action: str, *, is_here: bool) -> Content:
        """Return `caption`, which runs `action` when it is clicked."""
        style = "bold underline $primary" if is_here else ""
        return Content.assemble(" ", (caption, style), " ").stylize(f"@click={action}")


class PageTabs(Links):
    """Links to the pages of its parent."""

    def render(self) -> Content:
        pages = self.query_ancestor(Pages)
        return Content().join(
            self.link(name.capitalize(), f"turn_to({name!r})", is_here=name == pages.current)
            for name in pages.pages
        )

    def action_turn_to(self, name: str) -> None:
        """Show the page `name`."""
        self.query_ancestor(Pages).turn_to(name)


class Pages(Widget, can_focus=True):
    """Holds the panes, or pages, of a screen. A page's id is also its tab's caption."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "turn(1)", "Pane", tooltip="Go to the next pane"),
        Binding("shift+tab", "turn(-1)", show=False),
    ]

    class Turned(Message):
        """The pages that are shown have changed."""

    def __init__(self, *pages: Widget) -> None:
        super().__init__()
        self.pages = {str(page.id): page for page in pages}
        self.current = next(iter(self.pages))

    def compose(self) -> ComposeResult:
        self.set_class(self._has_room(), "-all", update=False)
        self._show_pages()
        yield PageTabs()
        yield Container(*self.pages.values(), id="sheets")

    def _has_room(self) -> bool:
        width, height = self.app.size
        return width >= _ROOM_FOR_ALL[0] and height >= _ROOM_FOR_ALL[1]

    def _show_pages(self) -> None:
        for name, page in self.pages.items():
            page.display = self.is_shown(name)

    def on_resize(self) -> None:
        if self._has_room() != self.has_class("-all"):
            self.toggle_class("-all").turn_to(self.current)

    def is_shown(self, name: str) -> bool:
        """Return whether the page `name` is visible."""
        return name == self.current or (self.has_class("-all") and name in self.pages)

    def turn_to(self, name: str) -> None:
        """Show the page `name` and focus it."""
        self.current = name
        self.query_one(PageTabs).refresh()
        self._show_pages()
        page = self.pages[name]
        (page if page.can_focus else self).focus(scroll_visible=False)
        self.post_message(self.Turned())

    def action_turn(self, step: int) -> None:
        """Go to the next page if `step` is 1, or to the previous one if it is -1."""
        self.screen.minimize()
        names = [
            n for n, page in self.pages.items() if page.can_focus or not self.has_class("-all")
        ]
        place = names.index(self.current) if self.current in names else 0
        self.turn_to(names[(place + step) % len(names)])
