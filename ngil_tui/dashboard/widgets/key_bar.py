"""The last line of every screen, with as many of its keys as fit."""

from textual.binding import ActiveBinding
from textual.content import Content
from textual.widget import Widget

_GAP = 2
# These apply only to some runs, so they must not be the first to be left out.
_FIRST = ("cancel", "resume")
_LAST = ("Jobs", "Help")


class KeyBar(Widget):
    """Lists the shown keys. Those for jobs and help always fit, and the help lists all."""

    ALLOW_SELECT = False

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def render(self) -> Content:
        shown = {
            each.binding.description: each
            for each in self.screen.active_bindings.values()
            if each.binding.show and each.enabled
        }
        last = [self._entry(shown.pop(name)) for name in _LAST if name in shown]
        ordered = sorted(shown.values(), key=lambda each: each.binding.action not in _FIRST)
        entries = list(map(self._entry, ordered))
        while (
            entries and sum(e.cell_length + _GAP for e in entries + last) - _GAP > self.size.width
        ):
            entries.pop()
        return Content(" " * _GAP).join(entries + last)

    def _entry(self, active: ActiveBinding) -> Content:
        binding = active.binding
        key = self.app.get_key_display(binding)
        entry = Content.assemble((key, "bold $primary"), " ", binding.description)
        return entry.stylize(f"@click=app.simulate_key({binding.key!r})")
