"""Modal dialogs: help, confirmation, choosing from a list, and editing a run's labels."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from rich.table import Column, Table
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.dom import DOMNode
from textual.screen import ModalScreen, Screen
from textual.widgets import Button, Input, OptionList, Static

from engine.evaluation.metrics import METRICS, Metric
from engine.scenario.protocol import explain_view
from ngil_tui.analysis.wording import explained
from ngil_tui.common.text import printable
from ngil_tui.dashboard.widgets.form_field import FormField
from ngil_tui.render.tables import table
from ngil_tui.render.text import plain
from store.references import label
from store.tables import Run

Result = TypeVar("Result")
_LEGEND = (
    "In a heatmap, row i is the model after task i, and column j is the task scored. "
    "Filters look like: method=regnn,bare fap>70 tag=best words @named",
    *(explained([metric]) for metric in METRICS),
    " ".join(map(explain_view, ("full", "detached", "3-hop", "local"))),
)
_WIDEST_NAME = 24


class Dialog(ModalScreen[Result]):
    """A modal window that the escape key closes."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", show=False)]

    def close(self, result: Result) -> None:
        """Close with `result`, unless a repeated key or click has closed the dialog already."""
        if self.is_active:
            self.dismiss(result)

    async def action_dismiss(self, result: Any = None) -> None:
        self.close(result)


def _titled(box: Vertical | VerticalScroll, title: str, keys: str) -> Vertical | VerticalScroll:
    box.border_title, box.border_subtitle = title, keys
    return box


def described_bindings(screen: Screen[Any]) -> Iterator[tuple[DOMNode, Binding]]:
    """Yield the active keys that have a tooltip, for the help and the command palette."""
    for active in screen.active_bindings.values():
        if active.binding.tooltip and not active.binding.system:
            yield active.node, active.binding


class Help(Dialog[None]):
    """Lists the keys of a screen, and explains heatmaps, filters, metrics and views."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,q,f1", "dismiss", show=False)]

    def __init__(self, about: Screen[Any]) -> None:
        super().__init__()
        self._described = [binding for _, binding in described_bindings(about)]

    def compose(self) -> ComposeResult:
        keys = table("key", "")
        keys.show_header = False
        keys.add_row(
            plain("↑ ↓ ← →", "bold"),
            "Move, or scroll a table's columns; also h j k l, or the mouse",
        )
        for binding in self._described:
            keys.add_row(plain(self.app.get_key_display(binding), "bold"), plain(binding.tooltip))
        keys.add_row(plain("^p", "bold"), "Search these commands")
        legend = plain("".join(f"\n{each}\n" for each in _LEGEND).rstrip(), "dim", lines=True)
        box = VerticalScroll(Static(keys), Static(legend), id="box")
        yield _titled(box, "Keys, metrics and views", "↑ ↓ scroll · esc closes")


class Confirm(Dialog[bool]):
    """Asks a yes-or-no question. Its result is True for yes."""

    AUTO_FOCUS = "#no"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", show=False),
        Binding("n", "dismiss(False)", show=False),
    ]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        yes = Button("Yes", "error", id="yes", compact=True)
        no = Button("No", id="no", compact=True)
        box = Vertical(Static(plain(self._question)), Horizontal(yes, no, id="buttons"), id="box")
        yield _titled(box, "Confirm", "y or n")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.close(event.button.id == "yes")


class Choose(Dialog[str]):
    """Lists `choices`, each a name with its description. Typing narrows them, and enter chooses."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move('cursor_up')", show=False),
        Binding("down", "move('cursor_down')", show=False),
        Binding("pageup", "move('page_up')", show=False, priority=True),
        Binding("pagedown", "move('page_down')", show=False, priority=True),
        Binding("home", "move('first')", show=False, priority=True),
        Binding("end", "move('last')", show=False, priority=True),
    ]
    KEYS = "type to search · enter chooses · esc cancels"

    def __init__(self, title: str, choices: Mapping[str, str], current: str | None = None) -> None:
        super().__init__()
        self._title, self.choices, self._current = title, choices, current
        self.search = Input(placeholder="search", compact=True)
        self.search.cursor_blink = False
        self.options = OptionList(compact=True)
        self.options.can_focus = False
        self._shown: list[str] = []

    def compose(self) -> ComposeResult:
        yield _titled(Vertical(self.search, self.options, id="box"), self._title, self.KEYS)

    def on_mount(self) -> None:
        self.list_choices(self._current)

    def label(self, name: str) -> str:
        """Return how the choice `name` is written."""
        return name

    def _line(self, name: str, width: int) -> Table:
        line = Table.grid(Column(width=width, overflow="fold"), Column(), padding=(0, 2, 0, 0))
        line.add_row(plain(self.label(name)), plain(self.choices[name], "dim"))
        return line

    def list_choices(self, current: str | None = None) -> None:
        """List the choices that match the search, those that start with it first."""
        typed = self.search.value.strip().casefold()
        shown = [n for n, about in self.choices.items() if typed in f"{n} {about}".casefold()]
        self._shown = sorted(shown, key=lambda name: not name.casefold().startswith(typed))
        width = min(max(map(len, map(self.label, self.choices)), default=0), _WIDEST_NAME) + 2
        self.options.set_options(self._line(name, width) for name in self._shown)
        if self._shown:
            self.options.highlighted = self._shown.index(current) if current in shown else 0

    @property
    def highlighted(self) -> str | None:
        """The name under the cursor, if any choice matches the search."""
        place = self.options.highlighted
        return self._shown[place] if self._shown and place is not None else None

    def on_input_changed(self) -> None:
        self.list_choices(None if self.search.value else self.highlighted)

    async def action_move(self, action: str) -> None:
        """Move the cursor with an action of the list."""
        await self.options.run_action(action)

    def on_input_submitted(self) -> None:
        self.choose()

    def on_option_list_option_selected(self) -> None:
        self.choose()

    def choose(self) -> None:
        """Act on the choice under the cursor."""
        if self.highlighted is not None:
            self.close(self.highlighted)


def metric_choices(metrics: Iterable[Metric]) -> dict[str, str]:
    """Return the explanation of each metric by name, for `Choose`."""
    # A method's own numbers come first, as they would be off the screen at the end.
    ordered = sorted(metrics, key=lambda metric: metric.unit != "number")
    return {metric.name: f"{metric.full_name}. {metric.explanation}" for metric in ordered}


class ChooseSeveral(Choose):
    """Lets enter add a choice to `chosen` or remove it, and tells `changed` each time."""

    KEYS = "type to search · enter shows or hides · esc closes"

    def __init__(
        self,
        title: str,
        choices: Mapping[str, str],
        chosen: list[str],
        changed: Callable[[list[str]], object],
    ) -> None:
        super().__init__(title, choices)
        self._chosen, self._changed = chosen, changed

    def label(self, name: str) -> str:
        return f"{'●' if name in self._chosen else ' '} {name}"

    def choose(self) -> None:
        if (name := self.highlighted) is not None:
            (self._chosen.remove if name in self._chosen else self._chosen.append)(name)
            self._changed(self._chosen)
            self.search.select_all()
            self.list_choices(name)


class NamedFilters(Choose):
    """Lists the named filters. Its result is the one to apply. `save` is `save_filter`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "save", show=False),
        Binding("ctrl+d", "forget", show=False, priority=True),
    ]
    KEYS = "enter applies · ^s keeps the present filter under the typed name · ^d deletes"

    def __init__(self, named: Mapping[str, str], text: str, save: Callable[[str, str], bool]):
        super().__init__("Named filters", named)
        self._text, self._save = text, save
        self.search.placeholder = printable(f"a name for {text}" if text else "search")

    def action_save(self) -> None:
        """Keep the present filter under the typed name."""
        if not self._text:
            self.notify("There is no filter to keep. Press esc, and then / to type one.")
        elif self._save(self.search.value.strip(), self._text):
            self.close(self.search.value.strip().removeprefix("@"))

    def action_forget(self) -> None:
        """Delete the filter under the cursor."""
        if (name := self.highlighted) is not None and self._save(name, ""):
            self.choices = {other: text for other, text in self.choices.items() if other != name}
            self.list_choices()


class EditLabels(Dialog[None]):
    """Edits a run's labels. It stays open until `save(name, tags, note)` returns True."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "app.focus_previous", show=False, priority=True),
        Binding("down,tab", "app.focus_next", show=False, priority=True),
    ]

    def __init__(self, run: Run, save: Callable[[str, list[str], str], bool]) -> None:
        super().__init__()
        self._run, self._save = run, save
        given = {"name": run.name or "", "tags": ", ".join(run.tags), "note": run.note}
        self._fields = [FormField(key, value) for key, value in given.items()]

    def compose(self) -> ComposeResult:
        keys = "commas separate tags · enter saves · esc cancels"
        yield _titled(Vertical(*self._fields, id="box"), label(self._run.id), keys)

    def on_input_submitted(self) -> None:
        name, typed, note = (field.value for field in self._fields)
        # A tag given on the command line may hold a comma.
        unchanged = typed == ", ".join(self._run.tags)
        tags = self._run.tags if unchanged else [tag for tag in typed.split(",") if tag.strip()]
        if self._save(name, tags, note):
            self.close(None)
