"""The first line of every screen."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Static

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
        yield Static(id="queue-state")

    def show(self, queue_state: Text) -> None:
        """Show the queue's state."""
        self.query_one("#queue-state", Static).update(queue_state, layout=False)
