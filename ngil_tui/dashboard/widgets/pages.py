"""Panes that are all shown in a large terminal, and one at a time in a small one."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Static

_ROOM_FOR_ALL = 140, 42


class PageTab(Static):
    """A caption that shows its page when it is clicked."""

    ALLOW_SELECT = False

    def on_click(self) -> None:
        self.query_ancestor(Pages).turn_to(str(self.name))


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
        yield Horizontal(*(PageTab(name.capitalize(), name=name) for name in self.pages), id="tabs")
        yield Container(*self.pages.values(), id="sheets")

    def on_resize(self) -> None:
        width, height = self.app.size
        self.set_class(width >= _ROOM_FOR_ALL[0] and height >= _ROOM_FOR_ALL[1], "-all")
        self.turn_to(self.current)

    def is_shown(self, name: str) -> bool:
        """Return whether the page `name` is visible."""
        return self.has_class("-all") or name == self.current

    def turn_to(self, name: str) -> None:
        """Show the page `name` and focus it."""
        self.current = name
        for tab in self.query(PageTab):
            tab.set_class(tab.name == name, "-here")
            self.pages[str(tab.name)].display = self.is_shown(str(tab.name))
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
