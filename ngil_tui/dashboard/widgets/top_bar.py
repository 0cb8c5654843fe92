"""The first line of every screen."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Static

from ngil_tui.dashboard.widgets.basic import show_texts

_DESTINATIONS = {
    "runs": ("1 Runs", "go('runs')"),
    "queue": ("2 Queue", "go('queue')"),
    "data": ("3 Data", "go('data')"),
    "methods": ("4 Methods", "go('methods')"),
    "jobs": ("5 Jobs", "go('jobs')"),
}


class Destination(Static):
    """A caption that opens its screen when it is clicked."""

    ALLOW_SELECT = False

    async def on_click(self) -> None:
        await self.app.run_action(_DESTINATIONS[str(self.name)][1])


class TopBar(Horizontal):
    """Links to the main screens, with the current one highlighted, and the queue's state."""

    def compose(self) -> ComposeResult:
        yield Static("ngil", id="brand")
        for name, (caption, _) in _DESTINATIONS.items():
            yield Destination(
                caption, name=name, classes="-here" if name == self.screen.name else ""
            )
        yield Static(id="queue-state", classes="line")

    def show(self, queue_state: Text) -> None:
        """Show the queue's state. If it is long, the other screens show only their key."""
        captions = {name: caption for name, (caption, _) in _DESTINATIONS.items()}
        needed = sum(len(each) + 2 for each in ("ngil ", *captions.values(), queue_state.plain))
        for link in self.query(Destination):
            is_whole = needed <= self.app.size.width or link.name == self.screen.name
            if link.content != (caption := captions[str(link.name)][: None if is_whole else 1]):
                link.update(caption)
        show_texts(self, **{"queue-state": queue_state})
