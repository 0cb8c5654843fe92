"""A run's heading, and the preview that is shown beside a list of runs."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from ngil_tui.analysis.report import Report
from ngil_tui.dashboard.widgets.basic import show_texts
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow
from ngil_tui.render import runs as render
from ngil_tui.render.panels import run_panels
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
        if run.status == Status.RUNNING:
            progress = render.progress(run, len(run.tasks), 12)
            scores = Text.assemble(scores, "   ", progress)
        show_texts(
            self,
            title=render.title(run),
            scores=scores,
            error=plain(run.error or "", lines=True),
            caveats=plain(" ".join(render.run_notes(report, view)), "dim"),
        )


class Preview(Vertical):
    """A run's heading and its two heatmaps."""

    def compose(self) -> ComposeResult:
        yield RunHeading()
        yield HeatmapRow()

    def show(self, report: Report | None) -> None:
        """Show a run in its headline view, or hide the preview if there is none."""
        self.visible = report is not None
        if report:
            view = report.headline_view
            self.query_one(RunHeading).show(report, view)
            self.query_one(HeatmapRow).show(run_panels(report, view))
