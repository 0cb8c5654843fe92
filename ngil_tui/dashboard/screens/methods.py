"""The screen of methods and protocols, with their papers and options."""

from collections.abc import Iterable

from textual.widgets.option_list import Option

from ngil_tui.dashboard.screens.browse import BrowseScreen
from ngil_tui.render.catalog import method_details, preset_details
from ngil_tui.render.text import plain


class MethodsScreen(BrowseScreen):
    """Lists the methods and then the protocols, and describes the chosen one."""

    def __init__(self) -> None:
        super().__init__("methods", "")

    def options(self) -> Iterable[Option]:
        for key in ("method", "protocol"):
            yield Option(plain(f"{key.capitalize()}s", "bold"), disabled=True)
            for name in self.catalogue[f"{key}s"]:
                yield Option(plain(f" {name}"), id=f"{key} {name}")

    @property
    def chosen(self) -> dict[str, str]:
        option = self.names.highlighted_option
        key, _, name = str(option and option.id).partition(" ")
        return {key: name}

    def job_values(self) -> dict[str, str]:
        return self.chosen if self.catalogue else {}

    async def describe(self) -> None:
        [(key, name)] = self.chosen.items()
        reply = await self.app.planner.ask(key, name=name)
        if "error" in reply:
            self.info.update(plain(reply["error"], lines=True))
        else:
            self.info.update(method_details(reply) if key == "method" else preset_details(**reply))
