"""The screen of data sets."""

from collections.abc import Iterable
from typing import Any, ClassVar

from textual.binding import Binding, BindingType
from textual.widgets.option_list import Option

from ngil_tui.dashboard.screens.browse import BrowseScreen
from ngil_tui.dashboard.widgets.basic import next_after
from ngil_tui.render.data import info_report, unprepared_report
from ngil_tui.render.text import plain


class DataScreen(BrowseScreen):
    """Lists the data sets, and shows the tasks that a protocol makes of the chosen one."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("p", "next_protocol", "Protocol", tooltip="Show the tasks of the next protocol"),
        Binding("I", "app.job('import')", "Import", tooltip="Import a graph of your own"),
        Binding("U", "app.job('update')", "Update", tooltip="Make this graph's next version"),
        Binding("V", "app.job('versions')", "Versions", tooltip="List this graph's versions"),
    ]

    def __init__(self) -> None:
        super().__init__("data", "Data sets")
        self.protocol = "default"

    def options(self) -> Iterable[Option]:
        entries = self.catalogue["datasets"]
        return (Option(plain(each["name"], "" if each["ready"] else "dim")) for each in entries)

    @property
    def entry(self) -> dict[str, Any]:
        """The highlighted data set, as `ngil datasets --json` lists it."""
        return self.catalogue["datasets"][self.names.highlighted or 0]

    @property
    def chosen(self) -> dict[str, str]:
        return {"dataset": self.entry["name"], "protocol": self.protocol}

    def job_values(self) -> dict[str, str]:
        if not self.catalogue:
            return {}
        return dict.fromkeys(["dataset", *["graph"] * self.entry["imported"]], self.entry["name"])

    def on_option_list_option_selected(self) -> None:
        if not (self.entry["ready"] or self.entry["imported"]):
            name = self.entry["name"]
            self.app.jobs.start("Prepare", ["data", "fetch", name], dataset=name)

    async def describe(self) -> None:
        if not (entry := self.entry)["ready"]:
            self.info.update(unprepared_report(entry))
            return
        self.info.update(plain(f"Reading {entry['name']}…", "dim"))
        reply = await self.app.planner.ask("describe", values=self.chosen)
        if "error" in reply:
            self.info.update(plain(f"Under {self.protocol}: {reply['error']}", lines=True))
        else:
            self.info.update(info_report(reply, tasks_first=True))

    def action_next_protocol(self) -> None:
        """Show the tasks of the next protocol."""
        if self.catalogue:
            self.protocol = next_after(self.catalogue["protocols"], self.protocol)
            self.describe_again()
