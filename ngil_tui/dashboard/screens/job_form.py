"""The form of any job, made from the flags of its command."""

import asyncio

from rich.text import Text
from textual import work
from textual.widget import Widget

from engine.errors import UsageError
from ngil_tui.dashboard.commands.catalog import JOBS
from ngil_tui.dashboard.commands.parameters import CommandFields
from ngil_tui.dashboard.commands.process import CommandProcess
from ngil_tui.dashboard.screens.form import FormScreen
from ngil_tui.dashboard.widgets.form_field import FormField
from ngil_tui.render.text import plain

_TYPING_SECONDS = 0.4
_STAND_IN = "unnamed"


class JobForm(FormScreen):
    """The form of `JOBS[name]`, filled in with `values`."""

    def __init__(self, name: str, values: dict[str, str]) -> None:
        self.job_name, self.job = name, JOBS[name]
        super().__init__(self.job.title, values)
        self._previewed: object = None

    def first_widgets(self) -> list[Widget]:
        self.command = CommandFields(self.app.command_tree, self.job)
        widgets = self.widgets_for(self.command.described())
        self.remembered.clear()
        return widgets

    def on_mount(self) -> None:
        if "dataset" in self.fields:
            self.offer_datasets()

    @work
    async def offer_datasets(self) -> None:
        """Add the names of the data sets to the choices of the field `dataset`."""
        names = [
            each["name"] for each in (await self.app.planner.ask("catalogue")).get("datasets", ())
        ]
        self.fields["dataset"].describe(self.command.described()["dataset"] | {"choices": names})

    def words(self) -> list[str]:
        return self.command.words(self.values)

    def hint_for(self, field: FormField) -> str:
        if field.key == "name" and self.job.named:
            return "^n steps through them."
        return super().hint_for(field)

    def edited(self) -> None:
        values = self.values
        self.show_verdict(Text())
        if values.keys() & set(self.job.preview):
            if self._previewed != values:
                self._previewed = values
                self.dry_run(dict.fromkeys(self.command.missing(values), _STAND_IN) | values)
            return
        self.workers.cancel_group(self, "preview")
        self._previewed, chosen = None, values.get("name")
        paragraphs = [" ".join(each.split()) for each in self.command.command.help.split("\n\n")]
        named = (
            plain(name, "bold" if name == chosen else "") + plain(f" {about}", "not bold dim")
            for name, about in self.job.named.items()
        )
        self.preview.update(Text("\n").join([*map(plain, paragraphs), *named]))

    @work(exclusive=True, group="preview")
    async def dry_run(self, values: dict[str, str]) -> None:
        """Show what the command prints with `--dry-run`, once the typing pauses."""
        await asyncio.sleep(_TYPING_SECONDS)
        try:
            words = self.command.words(values, "--dry-run")
        except UsageError as error:
            self.show_verdict(plain(str(error)), failed=True)
            return
        self.show_verdict(Text("Reading…", "dim"))
        process = CommandProcess(words, self.app.store.home, self.preview.size.width - 1)
        await process.run()
        self.show_verdict(Text())
        self.preview.update(Text("\n").join(process.lines))

    def submit(self) -> None:
        try:
            if missing := self.command.missing(self.values):
                self.set_focus(self.fields[missing[0]].input)
                raise UsageError(f"Fill in {' and '.join(missing)}.")
            words = self.words()
        except UsageError as error:
            self.show_verdict(plain(str(error)), failed=True)
            return
        form = "job_form:JobForm", self.job_name, self.values
        made = self.values["name"] if self.job.makes_graph else None
        self.app.jobs.start(self.job.title, words, form, replace=True, dataset=made)
