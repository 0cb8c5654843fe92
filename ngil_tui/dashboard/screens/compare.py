"""Runs against the first of them."""

from collections.abc import Sequence
from typing import ClassVar

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Static

from engine.evaluation.metrics import FAF, FAP, difference, forgetting
from ngil_tui.analysis.report import Comparison, Report
from ngil_tui.common.text import score
from ngil_tui.dashboard.screens.base import BACK, LiveScreen
from ngil_tui.dashboard.widgets.chart import Chart, metric_series
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow, Panel, task_names
from ngil_tui.dashboard.widgets.pages import Pages
from ngil_tui.dashboard.widgets.preview import update
from ngil_tui.render import compare as render
from ngil_tui.render.scales import ACCURACY, Scale
from ngil_tui.render.text import plain

MOST_RUNS = 50
_MOST_PANELS, _PANEL_WIDTH = 5, 48


def next_view(reports: Sequence[Report], view: str | None) -> str | None:
    """Of those that all the runs have. None stands for each run's headline view."""
    shared = [each for each in reports[0].views if all(each in r.views for r in reports)]
    headline_is_shared = len({report.headline_view for report in reports}) == 1
    views = [None, *(shared[1:] if headline_is_shared else shared)]
    return views[(views.index(view) + 1) % len(views)] if view in views else None


class CompareScreen(LiveScreen):
    AUTO_FOCUS = "HeatmapRow"
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        Binding("f", "flip", "Accuracy/forgetting", tooltip="Switch what the heatmaps show"),
        Binding("v", "next_view", "View", tooltip="Show the next view that all the runs have"),
        Binding("o", "next_other", "Other run", tooltip="Set the next run against the first"),
        Binding("g", "as_groups", "Groups", tooltip="Compare as groups of seeds"),
    ]

    def __init__(self, run_ids: list[int]) -> None:
        super().__init__()
        self.run_ids, self.shows_forgetting = run_ids, False
        self.view: str | None = None
        self._drawn: object = None

    def body(self) -> ComposeResult:
        options = VerticalScroll(Static(), id="options", classes="pane")
        options.border_title = "Scores, and the options that differ"
        yield Static(id="verdict", classes="line")
        yield Static(id="warnings", classes="notes")
        yield Pages(
            HeatmapRow(_MOST_PANELS, cursor=True, id="heatmaps"),
            Horizontal(*(Chart(m.heading, id=m.name) for m in (FAP, FAF)), id="curves"),
            options,
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "next_other" or len(self.run_ids) > 2

    def on_pages_turned(self) -> None:
        self.redraw()

    def action_flip(self) -> None:
        self.shows_forgetting = not self.shows_forgetting
        self.redraw()

    def action_next_view(self) -> None:
        self.view = next_view(self._comparison().reports, self.view)
        self.redraw()

    def action_as_groups(self) -> None:
        self.app.pop_screen()
        self.app.open("compare_groups:GroupsScreen", self.run_ids)

    def action_next_other(self) -> None:
        first, second, *rest = self.run_ids
        self.run_ids = [first, *rest, second]
        self.redraw()

    def _comparison(self) -> Comparison:
        return Comparison([self.app.index.report(run_id) for run_id in self.run_ids], self.view)

    def redraw(self) -> None:
        comparison = self._comparison()
        progress = [(r.run.id, r.run.tasks_done, r.run.status) for r in comparison.reports]
        if self._drawn == (state := (progress, self.view, self.shows_forgetting, self.size)):
            return
        self._drawn, (first, second, *_) = state, comparison.reports

        change = comparison.differences()[0]
        verdict = plain(f"{render.caption(second)} against {render.caption(first)}:")
        for m in (FAP, FAF):
            verdict.append(f"  {m.label} ", "dim").append(
                score(change[m.name], signed=True), "bold"
            )
        update(self.query_one("#verdict", Static), verdict)
        notes = [*comparison.warnings(), *render.shown_caveats(comparison)]
        update(self.query_one("#warnings", Static), plain(" ".join(notes)))

        self.query_one(HeatmapRow).show(self._panels(comparison))
        tasks = max(len(report.run.tasks) for report in comparison.reports)
        for m in (FAP, FAF):
            series = [
                metric_series(render.caption(r), m.history(r.results, self.view or r.headline_view))
                for r in comparison.reports
            ]
            self.query_one(f"#{m.name}", Chart).show(series, tasks)
        tables = render.scores_table(comparison, 14), Text(), render.options_table(comparison)
        all_notes = (plain(note, "dim") for note in notes)
        self.query_one("#options Static", Static).update(Group(*tables, Text(), *all_notes))

    def _panels(self, comparison: Comparison) -> list[Panel]:
        """As many runs as fit, on one scale, and then the second minus the first."""
        matrices = [metrics.matrix for metrics in comparison.metrics()]
        kind, scale = "accuracy", ACCURACY
        if self.shows_forgetting:
            matrices = [forgetting(matrix) for matrix in matrices]
            kind, scale = "forgetting", Scale.centred(matrices)
        shown = min(max(self.size.width // _PANEL_WIDTH, 3), _MOST_PANELS) - 1
        panels = [
            Panel(
                render.caption(r),
                m,
                len(r.run.tasks),
                scale,
                f"{kind}, {self.view or r.headline_view}",
                task_names(r),
            )
            for r, m in zip(comparison.reports[:shown], matrices, strict=False)
        ]
        first, second, *_ = comparison.reports
        change = [
            [difference(new, old) for old, new in zip(*rows, strict=True)]
            for rows in zip(*matrices[:2], strict=False)
        ]
        tasks = min(len(first.run.tasks), len(second.run.tasks))
        title = f"Δ {second.label} − {first.label}"
        return [*panels, Panel(title, change, tasks, Scale.centred([change]))]
