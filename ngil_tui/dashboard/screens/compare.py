"""The screen that compares single runs, and the base that it shares with the one for groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Static

from engine.evaluation.metrics import FAF, FAP
from ngil_tui.analysis.report import Comparison, Report
from ngil_tui.common.text import score
from ngil_tui.dashboard.screens.base import BACK, LiveScreen
from ngil_tui.dashboard.widgets.basic import next_after, pane, show_texts
from ngil_tui.dashboard.widgets.chart import Chart, metric_series
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow
from ngil_tui.dashboard.widgets.pages import Pages
from ngil_tui.render import compare as render
from ngil_tui.render.panels import Panel, difference_panel
from ngil_tui.render.text import plain

_MOST_PANELS, _PANEL_WIDTH = 5, 48


class ComparisonScreen(LiveScreen):
    """What the two comparison screens share: the runs, the view, and what the heatmaps show."""

    def __init__(self, run_ids: list[int]) -> None:
        super().__init__()
        self.run_ids, self.kind = run_ids, "accuracy"
        self.view: str | None = None
        """None stands for each run's headline view."""

    def switch_view(self, reports: Sequence[Report]) -> None:
        """Switch to the next view that all of `reports` have."""
        shared = [each for each in reports[0].views if all(each in r.views for r in reports)]
        headline_is_shared = len({report.headline_view for report in reports}) == 1
        self.view = next_after([None, *(shared[1:] if headline_is_shared else shared)], self.view)

    def draw(self) -> None:
        """Draw the screen again after a key changed what it shows."""
        self.redraw()

    def action_flip(self) -> None:
        """Switch the heatmaps between accuracy and forgetting."""
        self.kind = next_after(("accuracy", "forgetting"), self.kind)
        self.draw()


class CompareScreen(ComparisonScreen):
    """Compares two or more runs with the first of them."""

    AUTO_FOCUS = "HeatmapRow"
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        Binding("f", "flip", "Accuracy/forgetting", tooltip="Switch what the heatmaps show"),
        Binding("v", "next_view", "View", tooltip="Show the next view that all the runs have"),
        Binding("o", "next_other", "Other run", tooltip="Compare the next run with the first"),
        Binding("g", "as_groups", "Groups", tooltip="Compare as groups of seeds"),
    ]

    _drawn: object = None

    def body(self) -> ComposeResult:
        yield Static(id="verdict", classes="line")
        yield Static(id="warnings", classes="notes")
        yield Pages(
            HeatmapRow(_MOST_PANELS, cursor=True, id="heatmaps"),
            Horizontal(*(Chart(m.heading, id=m.name) for m in (FAP, FAF)), id="curves"),
            pane("options", "Scores, and the options that differ"),
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "next_other" or len(self.run_ids) > 2

    def on_pages_turned(self) -> None:
        self.redraw()

    def action_next_view(self) -> None:
        """Show the next view that all the runs have."""
        self.switch_view(self._comparison().reports)
        self.redraw()

    def action_as_groups(self) -> None:
        """Compare the same runs as groups of seeds."""
        self.app.pop_screen()
        self.app.open("compare_groups:GroupsScreen", self.run_ids)

    def action_next_other(self) -> None:
        """Compare the next run with the first."""
        first, second, *rest = self.run_ids
        self.run_ids = [first, *rest, second]
        self.redraw()

    def _comparison(self) -> Comparison:
        return Comparison([self.app.index.report(run_id) for run_id in self.run_ids], self.view)

    def redraw(self) -> None:
        comparison = self._comparison()
        progress = [(r.run.id, r.run.tasks_done, r.run.status) for r in comparison.reports]
        if self._drawn == (state := (progress, self.view, self.kind, self.size)):
            return
        self._drawn, (first, second, *_) = state, comparison.reports

        change = comparison.differences()[0]
        verdict = plain(f"{render.caption(second)} against {render.caption(first)}:")
        for m in (FAP, FAF):
            verdict.append(f"  {m.label} ", "dim")
            verdict.append(score(change[m.name], signed=True), "bold")
        notes = [*comparison.warnings(), *render.shown_caveats(comparison)]
        show_texts(self, verdict=verdict, warnings=plain(" ".join(notes)))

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
        """Return a panel for as many runs as fit, and one of the second run minus the first."""
        panels, reports = render.comparison_panels(comparison, self.kind), comparison.reports
        shown = min(max(self.size.width // _PANEL_WIDTH, 3), _MOST_PANELS) - 1
        with_views = (
            replace(panel, subtitle=f"{panel.subtitle}, {self.view or report.headline_view}")
            for panel, report in zip(panels[:shown], reports, strict=False)
        )
        title = f"Δ {reports[1].label} − {reports[0].label}"
        return [*with_views, difference_panel(title, *panels[:2])]
