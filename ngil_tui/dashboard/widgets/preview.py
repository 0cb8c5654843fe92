"""A run at a glance, beside a list."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from ngil_tui.analysis.report import Report, caveats
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow, run_panels
from ngil_tui.render import runs as render
from ngil_tui.render.text import plain
from store.tables import Status


def update(label: Static, text: Text) -> None:
    """Show `text`, or hide the label if there is none, laying out again only where needed."""
    if text != label.content:
        label.update(text, layout=not label.has_class("line"))
    label.display = bool(text) or label.has_class("line")


def scores_line(report: Report, view: str) -> Text:
    run, metrics = report.run, report.metrics(view)
    if run.status == Status.RUNNING:
        return Text("   ").join(
            [render.headline(metrics, parts=False), render.progress(run, len(run.tasks), 12)]
        )
    return render.headline(metrics)


class RunHeading(Vertical):
    """The title, the scores or the progress, and any error or caveat."""

    DEFAULT_CSS = "RunHeading { height: auto; }"

    def compose(self) -> ComposeResult:
        yield Static(id="title", classes="line")
        yield Static(id="scores", classes="line")
        yield Static(id="error", classes="notes")
        yield Static(id="caveats", classes="notes")

    def show(self, report: Report, view: str) -> None:
        lineage = render.lineage_notes(report.run, report.metrics(view))
        lines = {
            "title": render.title(report.run),
            "scores": scores_line(report, view),
            "error": plain(report.run.error or "", lines=True),
            "caveats": plain(" ".join([*lineage, *caveats([report.run], [view])]), "dim"),
        }
        for name, text in lines.items():
            update(self.query_one(f"#{name}", Static), text)


class Preview(Vertical):
    def compose(self) -> ComposeResult:
        yield RunHeading()
        yield HeatmapRow()

    def show(self, report: Report | None) -> None:
        self.visible = report is not None
        if report:
            view = report.headline_view
            self.query_one(RunHeading).show(report, view)
            self.query_one(HeatmapRow).show(run_panels(report, view))
