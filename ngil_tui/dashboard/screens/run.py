"""The screen of one run."""

from collections import deque
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from engine.evaluation.metrics import FAF, FAP, PARAMETERS, STRUCTURE
from engine.scenario.protocol import explain_view
from ngil_tui.analysis.report import Report
from ngil_tui.dashboard.screens.base import BACK, RUN_KEYS, ActsOnRuns
from ngil_tui.dashboard.screens.classes import ClassesScreen
from ngil_tui.dashboard.widgets.chart import Chart, loss_series, metric_series
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow
from ngil_tui.dashboard.widgets.panes import Lines, Pages, next_after
from ngil_tui.dashboard.widgets.preview import RunHeading
from ngil_tui.render import runs as render
from ngil_tui.render.panels import run_panels
from ngil_tui.render.text import plain
from store import queries
from store.logs import LogReader
from store.tables import ACTIVE

_LOG_LINES, _LOG_BYTES = 500, 2**16
_CHARTS = {FAP: [FAP], FAF: [FAF, STRUCTURE, PARAMETERS]}


class RunScreen(ActsOnRuns):
    """Shows a run's heatmaps, details, curves, losses and log, and updates them as it trains."""

    AUTO_FOCUS, is_built = "HeatmapRow, #details", False
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        Binding("v", "next_view", "View", tooltip="Show the scores of the next view"),
        Binding("c", "classes", "Classes", tooltip="Show which classes were forgotten"),
        *RUN_KEYS,
    ]

    def __init__(self, run_id: int) -> None:
        super().__init__()
        self.run_id = run_id
        self.view: str | None = None
        self._log_lines: deque[str] = deque(maxlen=_LOG_LINES)
        self._drawn: dict[str, object] = {}

    def targets(self) -> list[int]:
        return [self.run_id]

    def body(self) -> ComposeResult:
        self._log_reader = LogReader(self.app.store, self.run_id, _LOG_BYTES)
        yield RunHeading()
        details, log = Lines("Details", id="details"), Lines("Log", id="log")
        if self.app.index.report(self.run_id).is_fit:
            yield Pages(details, log).add_class("-fit")
            return
        yield Pages(
            HeatmapRow(cursor=True, id="heatmaps"),
            details,
            Horizontal(*(Chart(m.spelt_out, id=m.name) for m in _CHARTS), id="curves"),
            Chart("Losses", logarithmic=True, id="losses"),
            log,
        )

    def on_pages_turned(self) -> None:
        self.redraw()

    def action_next_view(self) -> None:
        """Show the scores of the next stored view."""
        views = self.app.index.report(self.run_id).views
        self.view = next_after(views, self.view or views[0])
        self.app.explain(explain_view(self.view))
        self.redraw()

    def action_classes(self) -> None:
        """Open the table of the run's classes, in the view that is shown."""
        self.app.open(ClassesScreen(self.run_id, self.view))

    def on_heatmap_row_opened(self, cell: HeatmapRow.Opened) -> None:
        self.app.open(ClassesScreen(self.run_id, self.view, cell.task, cell.after))

    def job_values(self) -> dict[str, str]:
        return {"view": self.view} if self.view else {}

    def redraw(self) -> None:
        report = self.app.index.report(self.run_id)
        run, view = report.run, self.view or report.headline_view
        self.query_one(RunHeading).show(report, view)
        self.update_footer()
        finished = (view, len(run.tasks), run.tasks_done)
        # Each page is drawn only while it is shown, and only when what it shows has changed.
        pages = {
            "heatmaps": (self._draw_heatmaps, finished),
            "details": (self._draw_details, (*finished, run.status, run.tags, run.note)),
            "curves": (self._draw_curves, finished),
            "losses": (self._draw_losses, run.revision),
            "log": (self._draw_log, run.revision),
        }

        def draw_page(name: str) -> None:
            draw, self._drawn[name] = pages[name]
            draw(report, view)

        shown = filter(self.query_one(Pages).is_shown, pages)
        stale = (name for name in shown if self._drawn.get(name) != pages[name][1])
        self.draw_in_turn(*(partial(draw_page, name) for name in stale))

    def _draw_heatmaps(self, report: Report, view: str) -> None:
        self.query_one(HeatmapRow).show(run_panels(report, view))

    def _draw_details(self, report: Report, view: str) -> None:
        # The heading has all of the answer of `fit`.
        notes = (plain(note, "dim") for note in render.run_notes(report, view) if not report.is_fit)
        self.query_one("#details", Lines).show([*notes, *render.detail_parts(report, view)])

    def _draw_curves(self, report: Report, view: str) -> None:
        for chart, metrics in _CHARTS.items():
            series = [metric_series(m.label, m.history(report.results, view)) for m in metrics]
            self.query_one(f"#{chart.name}", Chart).show(series, len(report.run.tasks))

    def _draw_losses(self, report: Report, view: str) -> None:
        with self.app.store.reading() as session:
            losses = queries.losses(session, self.run_id)
        run = report.run
        share = run.task_progress if len(losses) > run.tasks_done else 1
        series = loss_series(losses if share else losses[:-1], share or 1)
        self.query_one("#losses", Chart).show(series, len(run.tasks))

    def _draw_log(self, report: Report, view: str) -> None:
        if lines := self._log_reader.new_lines(final=report.run.status not in ACTIVE):
            log = self.query_one("#log", Lines)
            following = log.is_vertical_scroll_end
            self._log_lines.extend(lines)
            log.show(list(map(plain, self._log_lines)))
            if following:
                log.scroll_end(animate=False)
