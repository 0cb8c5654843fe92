"""The screen of data sets."""

from typing import Any, ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import OptionList, Static

from ngil_tui.dashboard.screens.base import LiveScreen
from ngil_tui.dashboard.widgets.basic import pane
from ngil_tui.render.data import info_report
from ngil_tui.render.text import plain


class DataScreen(LiveScreen):
    """Lists the data sets, and shows the tasks that a protocol makes of the chosen one."""

    AUTO_FOCUS = "OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("p", "next_protocol", "Protocol", tooltip="Show the tasks of the next protocol"),
        Binding("e", "use", "Run on it", tooltip="Open the form with this data set and protocol"),
        Binding("j", "step(1)", show=False),
        Binding("k", "step(-1)", show=False),
    ]

    def __init__(self) -> None:
        super().__init__("data")
        self.names = OptionList(id="names", classes="pane")
        self.info = Static("Loading…")
        self._entries: list[dict[str, Any]] = []
        self._protocols = ["default"]

    def body(self) -> ComposeResult:
        self.names.border_title = "Data sets"
        yield Horizontal(self.names, pane("info", "About", self.info))

    def on_screen_resume(self) -> None:
        self.list_names()

    @work(exclusive=True, group="names")
    async def list_names(self) -> None:
        """Ask the planner for the data sets and protocols, and update the list."""
        reply = await self.app.planner.ask("catalogue")
        if "error" in reply:
            self.info.update(plain(reply["error"], lines=True))
        elif reply["datasets"] != self._entries:
            place, self._entries = self.names.highlighted or 0, reply["datasets"]
            self._protocols += [name for name in reply["protocols"] if name not in self._protocols]
            self.names.set_options(
                plain(e["name"], "" if e["ready"] else "dim") for e in self._entries
            )
            self.names.highlighted = place

    @property
    def chosen(self) -> dict[str, str]:
        """The highlighted data set and the current protocol, as options of a run."""
        name = self._entries[self.names.highlighted or 0]["name"]
        return {"dataset": name, "protocol": self._protocols[0]}

    def on_option_list_option_highlighted(self) -> None:
        self.describe(fetch=False)

    def on_option_list_option_selected(self) -> None:
        self.describe(fetch=True)

    @work(exclusive=True)
    async def describe(self, *, fetch: bool) -> None:
        """Show the highlighted data set. One that is not prepared is loaded only with `fetch`."""
        entry = self._entries[self.names.highlighted or 0]
        if not (entry["ready"] or fetch):
            about = f"{entry['summary']}\n\nIt is not prepared yet. Enter downloads or builds it."
            self.info.update(plain(about, lines=True))
            return
        self.info.update(plain(f"Reading {entry['name']}…", "dim"))
        reply = await self.app.planner.ask("describe", values=self.chosen)
        if "error" in reply:
            self.info.update(plain(f"Under {self._protocols[0]}: {reply['error']}", lines=True))
        else:
            self.info.update(info_report(reply))
            if not entry["ready"]:
                entry["ready"] = True
                place = self._entries.index(entry)
                self.names.replace_option_prompt_at_index(place, plain(entry["name"]))

    def action_step(self, rows: int) -> None:
        """Move the highlight down if `rows` is positive, or else up."""
        (self.names.action_cursor_down if rows > 0 else self.names.action_cursor_up)()

    def action_next_protocol(self) -> None:
        """Show the tasks of the next protocol."""
        if self._entries:
            self._protocols.append(self._protocols.pop(0))
            self.describe(fetch=False)

    def action_use(self) -> None:
        """Open the form for new runs with the chosen data set and protocol."""
        if self._entries:
            self.app.open("new_run:NewRunScreen", {"method": "regnn", **self.chosen})
