"""The base of the screens with a list of names, and a description of the highlighted one."""

from collections.abc import Iterable
from typing import Any, ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from ngil_tui.dashboard.screens.base import LiveScreen
from ngil_tui.dashboard.widgets.basic import pane
from ngil_tui.render.text import plain


class BrowseScreen(LiveScreen):
    """Lists a part of the planner's catalogue. `name` is the screen's mode."""

    AUTO_FOCUS = "OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("e", "use", "Run with it", tooltip="Open the form with what is chosen here"),
        Binding("tab", "app.focus_next", "Pane", tooltip="Go to the other pane, to scroll it"),
        Binding("j", "step(1)", show=False),
        Binding("k", "step(-1)", show=False),
    ]

    def __init__(self, name: str, title: str) -> None:
        super().__init__(name)
        self.names = OptionList(id="names", classes="pane")
        self.names.border_title = title
        self.info = Static("Loading…")
        self.catalogue: dict[str, Any] = {}

    def body(self) -> ComposeResult:
        yield Horizontal(self.names, pane("info", "About", self.info))

    def options(self) -> Iterable[Option]:
        """Return the lines of the list, from `catalogue`."""
        raise NotImplementedError

    @property
    def chosen(self) -> dict[str, str]:
        """What is highlighted, as options of a run."""
        raise NotImplementedError

    async def describe(self) -> None:
        """Show the description of what is highlighted."""
        raise NotImplementedError

    def on_screen_resume(self) -> None:
        self.list_names()

    @work(exclusive=True, group="names")
    async def list_names(self) -> None:
        """Ask the planner for its catalogue, and update the list."""
        reply = await self.app.planner.ask("catalogue")
        if "error" in reply:
            self.info.update(plain(reply["error"], lines=True))
        elif reply != self.catalogue:
            place, self.catalogue = self.names.highlighted, reply
            self.names.set_options(self.options())
            if place is None:
                self.names.action_first()
            else:
                self.names.highlighted = place

    def on_option_list_option_highlighted(self) -> None:
        self.describe_again()

    def describe_again(self) -> None:
        """Describe what is highlighted, and cancel the description that is under way."""
        self.query_one("#info").scroll_home(animate=False)
        self.run_worker(self.describe, exclusive=True)  # type: ignore[arg-type]

    def action_step(self, rows: int) -> None:
        """Move the highlight down if `rows` is positive, or else up."""
        (self.names.action_cursor_down if rows > 0 else self.names.action_cursor_up)()

    def action_use(self) -> None:
        """Open the form for new runs with what is highlighted."""
        if self.catalogue:
            self.app.open("new_run:NewRunScreen", self.chosen)
