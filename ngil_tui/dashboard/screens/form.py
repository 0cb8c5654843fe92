"""Forms: searchable fields, a preview and the command that they stand for. One queues runs."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Input, Static

from engine.errors import UsageError
from engine.methods.catalog import FAMILIES
from ngil_tui.common.text import KEY_FLAGS, TRACK_HELP, counted
from ngil_tui.dashboard.live_app import QUEUE_JOB
from ngil_tui.dashboard.screens.base import LiveScreen
from ngil_tui.dashboard.screens.choose import Choose, Pick
from ngil_tui.dashboard.widgets.form_field import FormField
from ngil_tui.dashboard.widgets.panes import next_after, pane, show_texts
from ngil_tui.jobs.trackers import TRACKERS
from ngil_tui.render.catalog import method_summary
from ngil_tui.render.runs import tasks_table
from ngil_tui.render.text import plain

Described = Mapping[str, Mapping[str, Any]]
NEW_RUN = "New run"
_FIRST_FIELDS = ("method", "dataset", "protocol", "seed", "recipe")
_NOT_OPTIONS = _NAME, _TRACK = "name ", "track "
"""The keys of the fields that are not options. A plugin may have an option that is called name."""
_TRACK_FIELD = {"section": "Run", "help": TRACK_HELP, "choices": list(TRACKERS), "default": ""}
_GRID_HINT = "Commas make a grid; seeds take ranges, as in 0-4."
_MOST_SPELT_OUT = 8
_SWITCHES = ({"yes", "no"}, {"true", "false"})
_METHODS = {
    name: f"{family.partition(':')[0]}: {phrase}"
    for family, own in FAMILIES.items()
    for name, phrase in own.items()
}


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
        Binding(
            "ctrl+n",
            "next_choice",
            "Next choice",
            show=False,
            tooltip="Step through a field's choices",
        ),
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

    why_no_match = "no field matches"

    def __init__(self, heading: str, values: Mapping[str, str]) -> None:
        super().__init__("form")
        self.heading = heading
        self.fields: dict[str, FormField] = {}
        """The fields, in the order in which they are shown."""
        self.remembered = dict(values)
        """The values that have no field at present. They return when their field does."""
        self.search = Input(placeholder="search the fields", id="search", compact=True)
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
        if len(field.choices) > _MOST_SPELT_OUT:
            return "Space lists the choices."
        return f"One of {', '.join(field.choices)}." if field.choices else ""

    def described_choices(self, field: FormField) -> dict[str, str]:
        """Return the choices of `field`, each with what is known of it."""
        known = _METHODS if field.key == "method" else {}
        return {name: known.get(name, "") for name in field.choices}

    def takes_several(self, field: FormField) -> bool:
        """Return whether `field` takes several choices, with commas."""
        return field.key == "method"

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
            field.input.value = text or field.input.value
            field.input.action_end()

        current = field.value or field.input.placeholder
        if set(field.choices) in _SWITCHES:
            is_on = current in ("yes", "true")
            fill(next(each for each in field.choices if (each in ("yes", "true")) != is_on))
        else:
            dialog = Pick if self.takes_several(field) else Choose
            self.app.push_screen(dialog(field.key, self.described_choices(field), current), fill)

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

    def on_mount(self) -> None:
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
            about = self.query_one("#about", Static)
            about.border_title = Content(field.key)
            default = field.whose and f"Default: {field.whose}."
            notes = " ".join(filter(None, (default, self.hint_for(field))))
            about.update(Text(" ").join(filter(None, (plain(field.help), plain(notes, "dim")))))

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
        for heading in self.query(".section"):
            heading.display = not typed
        found = [field for field in fields if field.display]
        self.query_one("#form").border_subtitle = "" if found else self.why_no_match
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

    def action_next_choice(self) -> None:
        """Fill the focused field with its next choice."""
        if (field := self._focused_field()) and (choices := field.choices):
            field.input.value = next_after(choices, field.value or field.input.placeholder)
            field.input.action_end()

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


class NewRunScreen(FormScreen):
    """The form for new runs, filled in with `values` and the rest of the options of `cloned`.

    The planner lists its fields and checks them.
    """

    @dataclass
    class Checked(Message):
        """The planner has answered."""

        reply: dict[str, Any]

    why_no_match = "the options are still loading"

    def __init__(self, values: dict[str, str] | None = None, cloned: int | None = None) -> None:
        super().__init__(NEW_RUN, {"method": "regnn"} | (values or {}))
        self._cloned, self._keys, self._queueing = cloned, list[str](), False

    def first_widgets(self) -> list[Widget]:
        self.verdict.update("Loading the options…")
        blank = {"section": "", "help": "", "choices": [], "default": ""}
        name = blank | {"help": "Optional. In a grid, the varying values are appended."}
        first = self.widgets_for(dict.fromkeys(_FIRST_FIELDS, blank) | {_NAME: name})
        return [field.add_class("-roomy") for field in first]

    @property
    def options(self) -> dict[str, str]:
        """The options that are filled in. Until the form has loaded, they include initial ones."""
        typed = self.values if self._keys else self.remembered | self.values
        return {key: value for key, value in typed.items() if key not in _NOT_OPTIONS}

    @property
    def extras(self) -> dict[str, str]:
        """The fields that are filled in and are not options, by the name of their flag."""
        typed = self.remembered | self.values
        return {key.strip(): value for key, value in typed.items() if key in _NOT_OPTIONS}

    def words(self) -> list[str]:
        words = ["queue", "add"]
        for key, text in self.options.items():
            flag = "--seeds" if key == "seed" else f"--{key}"
            words += [flag, text] if key in KEY_FLAGS else ["--set", f"{key}={text}"]
        return words + [word for key, text in self.extras.items() for word in (f"--{key}", text)]

    def takes_several(self, field: FormField) -> bool:
        return True

    def hint_for(self, field: FormField) -> str:
        hint = super().hint_for(field)
        return f"{hint} {_GRID_HINT}".strip() if field.key in _FIRST_FIELDS else hint

    def edited(self) -> None:
        self.check()

    async def _complete_clone(self) -> None:
        """Add the options of the cloned run that its stored changes lack, such as `threads`."""
        if self._cloned is not None:
            reply = await self.app.planner.ask("clone", run_id=self._cloned)
            if self._cloned is not None:
                own = {k: v for k, v in reply.get("values", {}).items() if k not in _FIRST_FIELDS}
                self._cloned, self.remembered = None, self.remembered | own

    @work(exclusive=True, group="check")
    async def check(self) -> None:
        """Check the form in the background. A later edit cancels that."""
        await self._complete_clone()
        values = self.remembered | self.options
        self.post_message(self.Checked(await self.app.planner.ask("check", values=values)))

    async def on_new_run_screen_checked(self, checked: Checked) -> None:
        if "fields" in checked.reply:
            await self._show_fields(checked.reply["fields"])
        self._show_reply(checked.reply)

    async def _show_fields(self, described: Described) -> None:
        for key in self.fields.keys() & described.keys():
            self.fields[key].describe(described[key])
        if list(described) != self._keys:
            self._keys, self.why_no_match = list(described), FormScreen.why_no_match
            ordered = sorted(described.items(), key=lambda pair: pair[1]["section"] == "Run")
            options = {k: v for k, v in ordered if k not in _FIRST_FIELDS}
            await self._replace_options(options | {_TRACK: _TRACK_FIELD})
        self.show_help()

    async def _replace_options(self, options: Described) -> None:
        """Show `options` below the first fields. Those that stay keep their text and focus."""
        form = self.query_one("#form")
        unknown = self.fields.keys() - {*_FIRST_FIELDS, _NAME, *options}
        self.remembered |= {key: value for key, value in self.values.items() if key in unknown}
        gone = [*form.query(".section"), *map(self.fields.pop, unknown)]
        places = {widget: place for place, widget in enumerate(self.widgets_for(options))}
        async with form.batch():
            await form.remove_children(gone)
            await form.mount_all([widget for widget in places if widget.parent is None])
            form.sort_children(key=lambda widget: places.get(widget, -1))
        self.narrow()

    def _show_reply(self, reply: dict[str, Any]) -> None:
        error, tasks = reply.get("error", ""), reply.get("tasks", [])
        for key, field in self.fields.items():
            named = re.search(rf"\b{re.escape(key)} =|{re.escape(repr(field.value))}", error)
            field.set_class(bool(field.value and named), "-failed")
        if error:
            verdict = plain(error, lines=True)
        else:
            verdict = Text(counted(reply["runs"], "run"), "bold")
            whose = "the first has " if reply["runs"] > 1 else ""
            about = whose + counted(len(tasks), "task") if tasks else "queueing prepares the graph"
            verdict.append(f" · {about}", "not bold")
        self.show_verdict(verdict, failed=bool(error))
        parts: list[RenderableType] = list(map(method_summary, reply.get("methods", ())))
        if tasks:
            parts += ["", tasks_table(tasks)]
        if reply.get("leftover"):
            parts.append(plain(f"Leftover: {', '.join(reply['leftover'])}", "dim"))
        self.preview.update(Group(*parts))
        self.show_command()

    def submit(self) -> None:
        if not self._queueing:
            self._queueing = True
            self.queue()

    @work
    async def queue(self) -> None:
        """Queue the runs and show them, or show why they were refused."""
        self.show_verdict(Text("Queueing…"))
        await self._complete_clone()
        reply = await self.app.queue_runs(values=self.options, **self.extras)
        self._queueing = False
        if "error" in reply:
            self._show_reply(reply)
        elif "needs_job" in reply:
            form = partial(NewRunScreen, self.values)
            self.app.start_job(QUEUE_JOB, self.words(), form, replace=self.is_active)
        elif self.is_active:
            self._show_queued(reply["new"] + reply["existing"])

    def _show_queued(self, run_ids: list[int]) -> None:
        """Leave the form and show the run that it queued, or a list if there are several."""
        if len(run_ids) == 1:
            self.app.show_runs(run_ids, replace=True)
        else:
            self.app.call_later(self.app.show_training)
