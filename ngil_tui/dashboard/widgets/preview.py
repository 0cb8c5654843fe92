"""A run's heading, and the preview that is shown beside a list of runs."""

from collections.abc import Sequence

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from engine.evaluation.metrics import summary_metrics
from ngil_tui.analysis.groups import Group
from ngil_tui.analysis.report import Report
from ngil_tui.common.text import counted
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow
from ngil_tui.dashboard.widgets.panes import show_texts
from ngil_tui.render import runs as render
from ngil_tui.render.listing import mean_and_sd
from ngil_tui.render.panels import group_panels
from ngil_tui.render.text import plain
from store.tables import Status


class RunHeading(Vertical):
    """The title, the scores or the progress, and any error or caveat."""

    DEFAULT_CSS = "RunHeading { height: auto; }"

    def compose(self) -> ComposeResult:
        yield Static(id="title", classes="line")
        yield Static(id="scores", classes="line")
        yield Static(id="error", classes="notes")
        yield Static(id="caveats", classes="notes")

    def show(self, report: Report, view: str) -> None:
        """Show a run, with its scores in `view`."""
        run = report.run
        scores = render.headline(report, view, parts=run.status != Status.RUNNING)
        scores = Text() if report.is_fit else scores
        if run.status == Status.RUNNING:
            progress = render.progress(run, len(run.tasks), 12)
            scores = Text.assemble(scores, "   ", progress) if scores else progress
        show_texts(
            self,
            title=render.title(run),
            scores=scores,
            error=plain(run.error or "", lines=True),
            caveats=self._notes(report, view),
        )

    def show_mean(self, group: Group, seeds: int) -> None:
        """Show the means of `group`, which holds all or some of an experiment's `seeds`."""
        run, scores = group.first.run, Text()
        for metric in summary_metrics(run.config):
            scores += Text(f"{metric.label} ", "dim") + mean_and_sd(group.sample(metric), "bold")
            scores += "   "
        some = f"{len(group.by_seed)} of " if len(group.by_seed) < seeds else ""
        title = Text(f"Mean of {some}{counted(seeds, 'seed')}  ", "bold") + render.experiment(run)
        notes = self._notes(group.first, group.view)
        show_texts(self, title=title, scores=scores, error=Text(), caveats=notes)

    def _notes(self, report: Report, view: str) -> Text:
        """Return as many whole notes as there is room for, and a pointer to any others."""
        box, notes = self.query_one("#caveats"), render.run_notes(report, view)
        if box.set_class(report.is_fit, "-answer").has_class("-answer"):
            return Text("\n").join(map(plain, notes))
        most = box.styles.max_height
        text, width = plain(" ".join(notes), "dim"), (self.size.width or self.app.size.width) - 2
        while most and notes and len(text.wrap(self.app.console, max(width, 1))) > most.value:
            notes.pop()
            text = plain(" ".join([*notes, "The run's Details say more."]), "dim")
        return text


class Preview(Vertical):
    """A run's heading, its two heatmaps and, where there is room, what it forgot."""

    def compose(self) -> ComposeResult:
        yield RunHeading()
        yield HeatmapRow()
        yield Static(id="why")

    def show(self, reports: Sequence[Report], seeds: int = 1) -> None:
        """Show a run in its headline view, or the mean of several seeds, or nothing."""
        self.visible, said, why = bool(reports), [], self.query_one("#why", Static)
        if reports:
            group = Group(dict(enumerate(reports)), reports[0].headline_view)
            self.query_one(HeatmapRow).show(group_panels(group))
            self.query_one(HeatmapRow).display = not group.first.is_fit
            if len(reports) > 1:
                self.query_one(RunHeading).show_mean(group, seeds)
            else:
                self.query_one(RunHeading).show(group.first, group.view)
                said = group.first.diagnosis().sentences if why.display else []
        if why.content != (text := plain(" ".join(said))):
            why.update(text, layout=False)
