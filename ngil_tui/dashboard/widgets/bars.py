"""The first and the last line of every screen: the links to the main screens, and the keys."""

from rich.text import Text
from textual.binding import ActiveBinding
from textual.content import Content

from ngil_tui.dashboard.live_app import LiveApp
from ngil_tui.dashboard.widgets.panes import Links
from ngil_tui.render.listing import queue_state

_GAP = 2
# These apply only to some runs, so they must not be the first to be left out.
_FIRST = ("cancel", "resume")
_LAST = ("Start…", "Help")


class TopBar(Links):
    """Links to the main screens, and as many parts of the queue's state as fit."""

    app: LiveApp

    def render(self) -> Content:
        line = Content.assemble((" ngil ", "bold $background on $primary"), " ")
        for number, mode in enumerate(self.app.MODES, 1):
            caption = f"{number} {mode.capitalize()}"
            line += self.link(caption, f"app.go({mode!r})", is_here=mode == self.screen.name)
        index, room = self.app.index, self.size.width - line.cell_length - 1
        state = queue_state(index.settings, list(index.active.values()))
        if self.app.doing:
            state = Text(self.app.doing, "bold")
        while state.cell_len > room and " · " in state.plain:
            state = state[: state.plain.rindex(" · ")]
        return line + Content.from_rich_text(state).pad_left(max(room - state.cell_len, 0))


class KeyBar(Links):
    """Lists the shown keys. Those for jobs and help always fit, and the help lists all."""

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
