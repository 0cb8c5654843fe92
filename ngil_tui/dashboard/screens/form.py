"""Forms: searchable fields, a preview and the command that they stand for."""

import shlex
from collections.abc import Mapping
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Input, Static

from engine.errors import UsageError
from ngil_tui.dashboard.screens.base import LiveScreen
from ngil_tui.dashboard.screens.choose import Choose, Pick
from ngil_tui.dashboard.widgets.form_field import FormField
from ngil_tui.dashboard.widgets.panes import pane, show_texts
from ngil_tui.render.text import plain

Described = Mapping[str, dict[str, Any]]
_SWITCHES = ({"yes", "no"}, {"true", "false"})


class FormScreen(LiveScreen):
    """A form named `heading`. What is typed is kept under that name when the form is left."""

    AUTO_FOCUS = "FormField Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "enter", "Start", priority=True, tooltip="Run the command"),
        Binding("escape", "leave", "Back", tooltip="Go back; what is typed is kept"),
        Binding(
            "space", "pick", "Pick", priority=True, tooltip="List the choices, or flip a switch"
        ),
        Binding("ctrl+f", "search", "Find", priority=True, tooltip="Search the fields"),
        Binding("ctrl+y", "copy", "Copy", tooltip="Copy the command"),
        Binding("ctrl+r", "reset", "Clear", tooltip="Clear all fields"),
        Binding(
            "pagedown",
            "scroll_side(1)",
            "Scroll",
            show=False,
            priority=True,
            tooltip="Scroll the preview",
        ),
        Binding("pageup", "scroll_side(-1)", show=False, priority=True),
        Binding("up,shift+tab", "step(-1)", show=False, priority=True),
        Binding("down,tab", "step(1)", show=False, priority=True),
        Binding("f1", "app.help", "Help", tooltip="List the keys of this screen"),
    ]

    is_built = False
    why_no_match = "no field matches"

    def __init__(self, heading: str, values: Mapping[str, str]) -> None:
        super().__init__("form")
        self.heading = heading
        self.fields: dict[str, FormField] = {}
        """The fields, in the order in which they are shown."""
        self.remembered = dict(values)
        """The values that have no field at present. They return when their field does."""
        self.search = Input(placeholder="search the fields", id="search")
        self.search.cursor_blink = False
        self.verdict, self.preview = Static(id="verdict"), Static(id="preview")

    def body(self) -> ComposeResult:
        with Horizontal():
            with Vertical(id="left"):
                yield self.search
                yield pane("form", self.heading, *self.first_widgets(), can_focus=False)
            with VerticalScroll(id="side", can_focus=False):
                yield Static(id="about", classes="pane")
                preview = Vertical(self.verdict, self.preview, id="plan", classes="pane")
                preview.border_title = "Preview"
                yield preview
        yield pane("command-pane", "Command", Static(id="command"), can_focus=False)

    def first_widgets(self) -> list[Widget]:
        """Return the widgets that the form opens with."""
        raise NotImplementedError

    def words(self) -> list[str]:
        """Return the words after `ngil` that the form stands for, or raise a `UsageError`."""
        raise NotImplementedError

    def edited(self) -> None:
        """Update the preview. Called when the form opens, and after each edit."""

    def submit(self) -> None:
        """Do what the form stands for."""
        raise NotImplementedError

    def hint_for(self, field: FormField) -> str:
        """Return what to add to the help of `field`."""
        if set(field.choices) in _SWITCHES:
            return "Space flips it."
        return "Space lists the choices." if field.choices else ""

    def takes_several(self, field: FormField) -> bool:
        """Return whether `field` takes several choices, with commas."""
        return field.is_list

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action != "pick":
            return True
        # In other text, such as a path, a space is typed.
        field = self._focused_field()
        return bool(field and field.choices and {*field.value.split(",")} <= {"", *field.choices})

    def action_pick(self) -> None:
        """Flip the focused field if it is a switch, or else list its choices."""
        if not (field := self._focused_field()):
            return

        def fill(text: str | None) -> None:
            if text:
                field.input.value = text
                self.action_step(1)

        current = field.value or field.input.placeholder
        if set(field.choices) in _SWITCHES:
            is_on = current in ("yes", "true")
            field.input.value = next(c for c in field.choices if (c in ("yes", "true")) != is_on)
        else:
            dialog = Pick if self.takes_several(field) else Choose
            self.app.push_screen(dialog(field.key, field.choices, current), fill)

    def widgets_for(self, described: Described) -> list[Widget]:
        """Return the fields of `described`, new where needed, with a heading for each section."""
        widgets: list[Widget] = []
        section = ""
        for key, field in described.items():
            if field["section"] != section:
                section = field["section"]
                widgets.append(Static(plain(section), classes="section"))
            widget = self.fields.pop(key, None) or FormField(key, self.remembered.pop(key, ""))
            widget.describe(field)
            self.fields[key] = widget
            widgets.append(widget)
        return widgets

    @property
    def values(self) -> dict[str, str]:
        """The text of each filled field."""
        return {key: field.value for key, field in self.fields.items() if field.value}

    def opened(self) -> None:
        self._after_edit()

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self.search:
            self.narrow()
        else:
            self._after_edit()

    def _after_edit(self) -> None:
        self.app.drafts[self.heading] = self.remembered | self.values
        self.show_command()
        self.show_help()
        self.edited()

    def show_command(self) -> None:
        """Show the command that the form stands for, or why there is none."""
        try:
            show_texts(self, command=plain(shlex.join(["ngil", *self.words()])))
        except UsageError as error:
            show_texts(self, command=plain(str(error), "bold"))

    def show_verdict(self, text: Text, *, failed: bool = False) -> None:
        """Show the first lines of the preview."""
        self.verdict.set_class(failed, "-failed").update(text)
        self.verdict.display = bool(text)

    def on_descendant_focus(self) -> None:
        self.show_help()

    def show_help(self) -> None:
        """Explain the focused field, and say whose its default is."""
        self.refresh_bindings()
        if field := self._focused_field():
            self.query_one("#about").border_title = Content(field.key)
            default = field.whose and f"Default: {field.whose}."
            notes = " ".join(filter(None, (default, self.hint_for(field))))
            text = Text(" ").join(filter(None, (plain(field.help), plain(notes, "dim"))))
            if (about := self.query_one("#about", Static)).content != text:
                about.update(text)

    def _focused_field(self) -> FormField | None:
        parent = self.focused and self.focused.parent
        return parent if isinstance(parent, FormField) else None

    def action_step(self, by: int) -> None:
        """Focus the input that is `by` places further down."""
        # Textual orders widgets by their place on the screen, which new fields do not have yet.
        chain = set(self.focus_chain)
        listed = self.search, *(field.input for field in self.fields.values())
        inputs = [each for each in listed if each in chain]
        here = inputs.index(self.focused) if self.focused in inputs else -by
        self.set_focus(inputs[(here + by) % len(inputs)])

    def action_search(self) -> None:
        """Show the search's input and focus it."""
        self.set_focus(self.search.add_class("-in-use"))

    def narrow(self) -> list[FormField]:
        """Show only the fields that match the search, and return them with the best first."""
        typed = self.search.value.strip().casefold()
        fields = list(self.fields.values())
        for field in fields:
            field.display = typed in f"{field.key} {field.help}".casefold()
        form, found = self.query_one("#form"), [field for field in fields if field.display]
        for heading in form.query_children(".section"):
            heading.display = not typed
        if (subtitle := None if found else self.why_no_match) != form.border_subtitle:
            form.border_subtitle = subtitle
        return sorted(found, key=lambda f: (f.key != typed, typed not in f.key))

    def _end_search(self, field: FormField | None) -> None:
        self.search.value = ""
        self.narrow()
        self.set_focus((field or next(iter(self.fields.values()))).input)
        self.search.remove_class("-in-use")
        self.call_after_refresh(self.focused.scroll_visible if self.focused else lambda: None)

    def action_enter(self) -> None:
        """Go to the field that the search found, or else run the command."""
        if self.focused is not self.search:
            self.submit()
        elif found := self.narrow():
            self._end_search(found[0])

    def action_leave(self) -> None:
        """End the search, or else leave the form."""
        if self.search.has_class("-in-use"):
            self._end_search(self._focused_field())
        else:
            self.app.pop_screen()

    def action_reset(self) -> None:
        """Clear all fields."""
        self.remembered.clear()
        for field in self.fields.values():
            field.input.value = ""

    def action_scroll_side(self, pages: int) -> None:
        """Scroll the help and the preview down by `pages`, or up if it is negative."""
        side = self.query_one("#side")
        side.scroll_relative(y=pages * (side.size.height - 2), animate=False)

    def action_copy(self) -> None:
        """Copy the command to the clipboard."""
        try:
            self.app.copy_to_clipboard(shlex.join(["ngil", *self.words()]))
            self.app.tell("Copied the command, if the terminal allows it.")
        except UsageError as error:
            self.app.tell(str(error), failed=True)
