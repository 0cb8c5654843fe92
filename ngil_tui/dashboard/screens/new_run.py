"""The form for new runs. The helper process `jobs.planner` lists its fields and checks them."""

import re
import shlex
from typing import Any, ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Static

from ngil_tui.common.text import KEY_FLAGS, counted
from ngil_tui.dashboard.screens.base import BACK, LiveScreen
from ngil_tui.dashboard.widgets.basic import next_after, pane, show_texts
from ngil_tui.dashboard.widgets.form_field import FormField
from ngil_tui.render.runs import tasks_table
from ngil_tui.render.text import plain

_FIRST_FIELDS = ("method", "dataset", "protocol", "seed")
_GRID_HINT = "Commas make a grid; seeds take ranges, as in 0-4."


def command_line(values: dict[str, str], name: str) -> str:
    """Return the `ngil queue add` command that queues the same runs as the form."""
    words = ["ngil", "queue", "add"]
    for key, text in values.items():
        flag = "--seeds" if key == "seed" else f"--{key}"
        words += [flag, text] if key in KEY_FLAGS else ["--set", f"{key}={text}"]
    return shlex.join([*words, "--name", name] if name else words)


class NewRunScreen(LiveScreen):
    """The form for new runs, filled in with `values`."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "queue", "Queue", priority=True, tooltip="Queue these runs"),
        Binding("ctrl+n", "next_choice", "Next choice", tooltip="Step through a field's choices"),
        Binding("ctrl+y", "copy", "Copy command", tooltip="Copy the equivalent command"),
        Binding("up,shift+tab", "app.focus_previous", show=False, priority=True),
        Binding("down,tab", "app.focus_next", show=False, priority=True),
        Binding("f1", "app.help", "Help", tooltip="List the keys of this screen"),
        BACK,
    ]

    def __init__(self, values: dict[str, str] | None = None) -> None:
        super().__init__("new")
        values = {"method": "regnn"} | (values or {})
        self.fields = {key: FormField(key, values.pop(key, "")) for key in _FIRST_FIELDS}
        self.name_field = FormField(
            "name", help_="Optional. In a grid, the varying values are appended."
        )
        self._remembered = values
        """The values of hidden fields. They are restored when their method is chosen again."""
        self._layout: list[str] = []
        self._checking = self._queueing = False

    def body(self) -> ComposeResult:
        verdict, tasks = Static("Loading the options…", id="verdict"), Static(id="tasks")
        with Horizontal():
            yield pane("form", "New run", *self.fields.values(), self.name_field, can_focus=False)
            with Vertical(id="side"):
                yield pane("about", "Option", can_focus=False)
                yield pane("plan", "Preview", verdict, tasks, can_focus=False)
        yield pane("command-pane", "Command", Static(id="command"), can_focus=False)

    @property
    def values(self) -> dict[str, str]:
        """The text of each filled field. Until the form has loaded, it includes initial values."""
        typed = {key: field.value for key, field in self.fields.items() if field.value}
        return typed if self._layout else typed | self._remembered

    def on_mount(self) -> None:
        self.check()

    def on_input_changed(self) -> None:
        self.check()

    def on_descendant_focus(self) -> None:
        if field := self._focused_field():
            choices = f" One of {', '.join(field.choices)}." if field.choices else ""
            about = plain(field.help) + plain(
                f"{choices} {_GRID_HINT * (field.key in _FIRST_FIELDS)}", "dim"
            )
            self.query_one("#about Static", Static).update(about)

    def _focused_field(self) -> FormField | None:
        parent = self.focused and self.focused.parent
        return parent if isinstance(parent, FormField) else None

    @work
    async def check(self) -> None:
        """Check the form in the background, and repeat if it was edited in the meantime."""
        self._show_command()
        if self._checking:
            return
        self._checking = True
        asked = None
        while asked != (asked := self._remembered | self.values):
            reply = await self.app.planner.ask("check", values=asked)
            if "fields" in reply:
                await self._show_fields(reply["fields"])
            self._show_verdict(reply)
        self._checking = False

    async def _show_fields(self, described: dict[str, dict[str, Any]]) -> None:
        if list(described) != self._layout:
            form = self.query_one("#form")
            others = [key for key in self.fields if key not in _FIRST_FIELDS]
            self._remembered |= {key: value for key, value in self.values.items() if key in others}
            self._layout = list(described)
            gone = [*form.query(".section"), *(self.fields.pop(key) for key in others)]
            added: list[Static | FormField] = []
            section = None
            for key in sorted(described, key=lambda key: described[key]["section"] == "Run"):
                if key not in self.fields:
                    if section != (section := described[key]["section"]):
                        added.append(Static(section, classes="section"))
                    self.fields[key] = FormField(key, self._remembered.pop(key, ""))
                    added.append(self.fields[key])
            async with form.batch():
                await form.remove_children(gone)
                await form.mount_all(added)
        for key, field in self.fields.items():
            field.describe(described[key])
        self.on_descendant_focus()

    def _show_verdict(self, reply: dict[str, Any]) -> None:
        error, tasks = reply.get("error", ""), reply.get("tasks", [])
        for key, field in self.fields.items():
            named = re.search(rf"\b{re.escape(key)} =|{re.escape(repr(field.value))}", error)
            field.set_class(bool(field.value and named), "-failed")
        if error:
            verdict = plain(error, lines=True)
        else:
            verdict = Text(counted(reply["runs"], "run"), "bold")
            whose = "the first has " if reply["runs"] > 1 else ""
            about = whose + counted(len(tasks), "task") if tasks else "queueing fetches the graph"
            verdict.append(f" · {about}", "not bold")
        self.query_one("#verdict", Static).set_class(bool(error), "-failed").update(verdict)
        parts: list[RenderableType] = [tasks_table(tasks)] if tasks else []
        if reply.get("leftover"):
            parts.append(plain(f"Leftover: {', '.join(reply['leftover'])}", "dim"))
        self.query_one("#tasks", Static).update(Group(*parts))
        self._show_command()

    def _show_command(self) -> None:
        show_texts(self, command=plain(command_line(self.values, self.name_field.value)))

    def action_next_choice(self) -> None:
        """Fill the focused field with its next choice."""
        if (field := self._focused_field()) and (choices := field.choices):
            field.input.value = next_after(choices, field.value or field.input.placeholder)
            field.input.action_end()

    def action_copy(self) -> None:
        """Copy the equivalent command to the clipboard."""
        self.app.copy_to_clipboard(command_line(self.values, self.name_field.value))
        self.app.tell("Copied the command, if the terminal allows it.")

    @work
    async def action_queue(self) -> None:
        """Queue the runs and show them, or show why they were refused."""
        if self._queueing:
            return
        self._queueing = True
        self.query_one("#verdict", Static).update("Queueing…")
        reply = await self.app.queue_runs(self.values, self.name_field.value or None)
        self._queueing = False
        if "error" in reply:
            self._show_verdict(reply)
        elif self.is_active:
            self.app.show_queued(reply["new"] + reply["existing"])
