"""The form that queues new runs."""

import asyncio
import re
from functools import partial
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text
from textual import work
from textual.widget import Widget

from ngil_tui.common.text import KEY_FLAGS, TRACK_HELP, counted, short_name
from ngil_tui.dashboard.commands import method_choices
from ngil_tui.dashboard.live_app import QUEUE_JOB
from ngil_tui.dashboard.screens.form import Described, FormScreen
from ngil_tui.dashboard.widgets.form_field import FormField
from ngil_tui.jobs.trackers import TRACKERS
from ngil_tui.render.runs import tasks_table
from ngil_tui.render.text import heading, plain

NEW_RUN = "New run"
_FIRST_FIELDS = ("method", "dataset", "seed", "protocol", "recipe")
_NOT_OPTIONS = _NAME, _TRACK = "name ", "track "
"""The keys of the fields that are not options. A plugin may have an option that is called name."""
_TRACK_FIELD = {"section": "Run", "help": TRACK_HELP, "choices": list(TRACKERS), "default": ""}
_GRID_HINT = "Commas make a grid."
_MOUNTED_AT_ONCE = 6
"""Textual takes 7 ms for each field, and keys should be answered in between."""
_SEEDS = {
    "0": "one run",
    "0-2": "three seeds, for a first ranking",
    "0-4": "five seeds",
    "0-9": "ten seeds, for a result to report",
}


class NewRunScreen(FormScreen):
    """The form for new runs, filled in with `values` and the rest of the options of `cloned`.

    The planner lists its fields and checks them.
    """

    why_no_match = "the options are still loading"

    def __init__(self, values: dict[str, str] | None = None, cloned: int | None = None) -> None:
        super().__init__(NEW_RUN, {"method": "regnn"} | (values or {}))
        self._cloned, self._keys, self._queueing = cloned, list[str](), False
        self._lacks_cloned_options, self._showing = cloned is not None, asyncio.Lock()
        # These can be picked before the planner has started.
        self._choices = {"method": {"choices": method_choices()}, "seed": {"choices": _SEEDS}}

    def first_widgets(self) -> list[Widget]:
        self.verdict.update("Loading the options…")
        blank = {"section": "", "help": "", "choices": [], "default": ""}
        name = blank | {"help": "Optional. In a grid, the varying values are appended."}
        known = {key: blank | own for key, own in self._choices.items()}
        first = self.widgets_for(dict.fromkeys(_FIRST_FIELDS, blank) | known | {_NAME: name})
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
        return field.key != "seed"

    def hint_for(self, field: FormField) -> str:
        hint = super().hint_for(field)
        return f"{hint} {_GRID_HINT}".strip() if field.key in _FIRST_FIELDS else hint

    def edited(self) -> None:
        self.check()

    async def _complete_clone(self) -> None:
        """Add the options of the cloned run that its stored changes lack, such as `threads`."""
        if self._lacks_cloned_options:
            reply = await self.app.planner.ask("clone", run_id=self._cloned)
            if self._lacks_cloned_options:
                own = {k: v for k, v in reply.get("values", {}).items() if k not in _FIRST_FIELDS}
                self._lacks_cloned_options, self.remembered = False, self.remembered | own

    @work(exclusive=True, group="check")
    async def check(self) -> None:
        """Check the form in the background. A later edit cancels that."""
        await self._complete_clone()
        values = self.remembered | self.options
        reply = await self.app.planner.ask("check", values=values, cloned=self._cloned)
        self.show_checked(reply)

    @work(group="fields", description="show the planner's reply")
    async def show_checked(self, reply: dict[str, Any]) -> None:
        """Show the planner's reply, after any earlier one."""
        async with self._showing:
            if "fields" in reply:
                await self._show_fields(reply["fields"])
            self._show_reply(reply)

    def is_behind(self, key: str) -> bool:
        goes_to_field = key == "enter" and self.focused is self.search
        return (goes_to_field and self.works_on("fields")) or super().is_behind(key)

    async def _show_fields(self, described: Described) -> None:
        for key in self.fields.keys() & described.keys():
            self.fields[key].describe(described[key] | self._choices.get(key, {}))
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
        await form.remove_children(gone)
        new = [widget for widget in places if widget.parent is None]
        for start in range(0, len(new), _MOUNTED_AT_ONCE):
            with self.one_frame():
                await form.mount_all(some := new[start : start + _MOUNTED_AT_ONCE])
                self.blank_containers(some)
                form.sort_children(key=lambda widget: places.get(widget, -1))
            await self.painted()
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
        parts: list[RenderableType] = [
            heading(short_name(each["name"]), each["summary"]) for each in reply.get("methods", ())
        ]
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
        reply = await self.app.queue_runs(values=self.options, cloned=self._cloned, **self.extras)
        self._queueing = False
        if "error" in reply:
            self._show_reply(reply)
        elif "needs_job" in reply:
            form = partial(NewRunScreen, self.values)
            self.app.start_job(QUEUE_JOB, self.words(), form, replace=self.is_active)
        elif self.is_active:
            self.app.call_later(self.app.show_queued, reply["new"] + reply["existing"])
