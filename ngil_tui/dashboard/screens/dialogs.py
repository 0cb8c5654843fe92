"""Modal dialogs: help, confirmation, and editing a run's labels."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, ClassVar, TypeVar

from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.color import Color
from textual.containers import Horizontal, Vertical
from textual.dom import DOMNode
from textual.geometry import Region
from textual.renderables.background_screen import BackgroundScreen
from textual.screen import ModalScreen, Screen
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Button, Static

from engine.evaluation.metrics import METRICS
from engine.scenario.protocol import explain_view
from ngil_tui.analysis.wording import explained
from ngil_tui.dashboard.screens.painted import PaintedOnce
from ngil_tui.dashboard.widgets.form_field import FormField
from ngil_tui.dashboard.widgets.panes import Lines
from ngil_tui.render.text import plain, table
from store.references import label
from store.tables import Run

Result = TypeVar("Result")
_LEGEND = (
    "In a heatmap, row i is the model after task i, and column j is the task scored. "
    "Filters look like: method=regnn,bare fap>70 tag=best words @named",
    *(explained([metric]) for metric in METRICS),
    " ".join(map(explain_view, ("full", "detached", "3-hop", "local"))),
)
_JOBS_OF_KEYS = {
    "Move": "open turn pop_screen back leave",
    "Look": "",
    "Choose": "mark mark_all filter named_filters clear",
    "Arrange": "sort_next reverse choose_metric choose_columns group",
    "Train": "new_run clone cancel resume",
    "Queue": "pause shift front workers",
    "Jobs": "choose_job job",
    "Manage": "label remove undo",
    "Screens": "go",
    "General": "toggle_theme help quit",
}
"""The help's headings, with their keys' actions. A screen's other keys stand under Look."""


class Dialog(ModalScreen[Result], PaintedOnce[Result]):
    """A modal window that the escape key closes."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", show=False)]
    _beneath: Sequence[Strip] = ()

    def paint_first(self) -> None:
        """Paint the box alone, as the terminal has the rest, and dim that in the next frame."""
        self._compositor._dirty_regions = {box.region for box in self.query("#box")}
        self._compositor_refresh()
        self.draw_in_turn(self.dim)

    def on_resize(self) -> None:
        self.draw_in_turn(self.dim)

    def dim(self) -> None:
        """Show the screen beneath, dimmed. Textual would draw it anew for each frame."""
        if self not in (stack := self.app.screen_stack):
            return
        beneath = next(s for s in stack[stack.index(self) :: -1] if not isinstance(s, Dialog))
        shade, (width, _) = self.styles.background, self.size
        self._beneath = [
            Strip(Segment(s.text, _dimmed(s.style, shade)) for s in line).adjust_cell_length(width)
            for line in beneath._compositor.render_strips(self.size)
        ]
        self.refresh()

    def render_lines(self, crop: Region) -> list[Strip]:
        lines = [*self._beneath, *[Strip.blank(crop.right)] * crop.bottom][crop.y : crop.bottom]
        return [line.crop_extend(crop.x, crop.right, None) for line in lines]

    def close(self, result: Result) -> None:
        """Close with `result`, unless a repeated key or click has closed the dialog already."""
        if self.is_active:
            self.dismiss(result)

    async def action_dismiss(self, result: Any = None) -> None:
        self.close(result)


@lru_cache(4096)
def _dimmed(style: Style | None, shade: Color) -> Style | None:
    [segment] = BackgroundScreen.process_segments([Segment("", style)], shade)
    return segment.style


def titled(box: Widget, title: str, keys: str) -> Widget:
    """Return `box` with `title` above it and `keys` below."""
    box.border_title, box.border_subtitle = title, keys
    return box


def described_bindings(screen: Screen[Any]) -> Iterator[tuple[DOMNode, Binding]]:
    """Yield the active keys that have a tooltip, for the help and the command palette."""
    for active in screen.active_bindings.values():
        if active.binding.tooltip and not active.binding.system:
            yield active.node, active.binding


class Help(Dialog[None]):
    """Lists the keys of a screen by job, and explains heatmaps, filters, metrics and views."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,q,f1", "dismiss", show=False)]

    def __init__(self, about: Screen[Any]) -> None:
        super().__init__()
        self._described = [binding for _, binding in described_bindings(about)]

    def compose(self) -> ComposeResult:
        keys = table("job", "key", "")
        keys.show_header = False
        rows: dict[str, list[tuple[str, str]]] = {job: [] for job in _JOBS_OF_KEYS}
        rows["Move"].append(
            ("↑ ↓ ← →", "Move, or scroll a table's columns; also h j k l, or the mouse")
        )
        for binding in self._described:
            action = binding.action.partition("(")[0].removeprefix("app.")
            job = next((job for job, own in _JOBS_OF_KEYS.items() if action in own.split()), "Look")
            rows[job].append((self.app.get_key_display(binding), binding.tooltip))
        rows["General"].append(("^p", "Search these commands"))
        for job, own in rows.items():
            for place, (key, about) in enumerate(own):
                keys.add_row(plain("" if place else job, "dim"), plain(key, "bold"), plain(about))
        box = Lines(id="box")
        box.show([keys, *(plain(f"\n{each}", "dim", lines=True) for each in _LEGEND)])
        yield titled(box, "Keys, metrics and views", "↑ ↓ scroll · esc closes")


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
        yield titled(box, "Confirm", "y or n")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.close(event.button.id == "yes")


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
        yield titled(Vertical(*self._fields, id="box"), label(self._run.id), keys)

    def on_input_submitted(self) -> None:
        name, typed, note = (field.value for field in self._fields)
        # A tag given on the command line may hold a comma.
        unchanged = typed == ", ".join(self._run.tags)
        tags = self._run.tags if unchanged else [tag for tag in typed.split(",") if tag.strip()]
        if self._save(name, tags, note):
            self.close(None)
