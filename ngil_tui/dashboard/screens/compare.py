"""The screen that compares single runs, and the base that it shares with the one for groups."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Static

from engine.evaluation.metrics import FAF, FAP
from engine.scenario.protocol import explain_view
from ngil_tui.analysis.comparison import Comparison
from ngil_tui.analysis.report import Report
from ngil_tui.common.text import score
from ngil_tui.dashboard.screens.base import BACK, LiveScreen
from ngil_tui.dashboard.widgets.basic import next_after, pane, show_texts
from ngil_tui.dashboard.widgets.chart import Chart, metric_series
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow
from ngil_tui.dashboard.widgets.lines import Lines
from ngil_tui.dashboard.widgets.pages import Pages
from ngil_tui.render import compare as render
from ngil_tui.render.classes import comparison_of_classes
from ngil_tui.render.compare import short_caption
from ngil_tui.render.panels import Panel, difference_panel
from ngil_tui.render.text import plain
from store.tables import Status

_MOST_PANELS, _PANEL_WIDTH = 5, 48
CLASSES = Binding("c", "classes", "Classes", tooltip="Compare the recall of each class")


class ComparisonScreen(LiveScreen):
    """What the two comparison screens share: the runs, the view, and what the heatmaps show."""

    def __init__(self, run_ids: list[int]) -> None:
        super().__init__()
        self.run_ids, self.kind = run_ids, "accuracy"
        self.view: str | None = None
        """None stands for each run's headline view."""
        self.cell: tuple[int, int] | None = None
        """The task whose classes are compared, and the task after which, or None for all."""

    def targets(self) -> list[int]:
        return self.run_ids

    def job_values(self) -> dict[str, str]:
        return {"view": self.view} if self.view else {}

    def on_heatmap_row_opened(self, cell: HeatmapRow.Opened) -> None:
        self._turn_to_classes((cell.task, cell.after))

    def action_classes(self) -> None:
        """Show the comparison of all classes."""
        self._turn_to_classes(None)

    def _turn_to_classes(self, cell: tuple[int, int] | None) -> None:
        self.cell = cell
        self.minimize()
        self.query_one(Pages).turn_to("classes")
        self.draw()

    def draw_classes(self, sides: Mapping[str, Sequence[Report]]) -> None:
        """Compare `sides` class by class, if that pane is shown."""
        if not self.query_one(Pages).is_shown("classes"):
            return
        task, after = self.cell or (0, None)
        tasks = (r.run.tasks[task - 1 : task] for reports in sides.values() for r in reports)
        only = [name for own in tasks for each in own for name in each["classes"]] if task else None
        box = self.query_one("#classes", Lines)
        box.border_title = f"Classes of task {task}, after task {after}" if task else "Classes"
        box.show(comparison_of_classes(sides, self.view, after, only))

    def switch_view(self, reports: Sequence[Report]) -> None:
        """Switch to the next view that all of `reports` have."""
        shared = [each for each in reports[0].views if all(each in r.views for r in reports)]
        headline_is_shared = len({report.headline_view for report in reports}) == 1
        self.view = next_after([None, *(shared[1:] if headline_is_shared else shared)], self.view)
        self.app.explain(explain_view(self.view or reports[0].headline_view))

    def draw(self) -> None:
        """Draw the screen again after a key changed what it shows."""
        self.redraw()

    def action_flip(self) -> None:
        """Switch the heatmaps between accuracy and forgetting."""
        self.kind = next_after(("accuracy", "forgetting"), self.kind)
        self.draw()


class CompareScreen(ComparisonScreen):
    """Compares two or more runs with a baseline, which is the first of them."""

    AUTO_FOCUS = "HeatmapRow"
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        CLASSES,
        Binding("b", "next_baseline", "Baseline", tooltip="Make the next run the baseline"),
        Binding("f", "flip", "Forgetting", tooltip="Switch what the heatmaps show"),
        Binding("v", "next_view", "View", tooltip="Show the next view that all the runs have"),
        Binding("o", "next_other", "Other run", tooltip="Compare the next run with the first"),
        Binding("g", "as_groups", "Groups", tooltip="Compare as groups of seeds"),
    ]

    _drawn: object = None

    def body(self) -> ComposeResult:
        # A run without scores would leave every difference blank, so finished runs go first.
        runs = self.app.index.runs
        self.run_ids = sorted(
            self.run_ids, key=lambda i: (runs[i].status != Status.DONE, not runs[i].tasks_done)
        )
        yield Static(id="verdict", classes="line")
        yield Static(id="warnings", classes="notes")
        yield Pages(
            HeatmapRow(_MOST_PANELS, cursor=True, id="heatmaps"),
            Lines(id="classes"),
            Horizontal(*(Chart(m.spelt_out, id=m.name) for m in (FAP, FAF)), id="curves"),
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

    def action_next_baseline(self) -> None:
        """Make the next run the baseline."""
        self.run_ids = [*self.run_ids[1:], self.run_ids[0]]
        self.redraw()

    def action_next_other(self) -> None:
        """Compare the next run with the first."""
        first, second, *rest = self.run_ids
        self.run_ids = [first, *rest, second]
        self.redraw()

    def _comparison(self) -> Comparison:
        return Comparison(self.app.index.reports(self.run_ids), self.view)

    def redraw(self) -> None:
        comparison = self._comparison()
        progress = [(r.run.id, r.run.tasks_done, r.run.status) for r in comparison.reports]
        classes = self.cell, self.query_one(Pages).is_shown("classes")
        if self._drawn == (state := (progress, self.view, self.kind, self.size, classes)):
            return
        self._drawn, (first, second, *_) = state, comparison.reports

        change = comparison.differences()[0]
        verdict = plain(f"{short_caption(second)} against {short_caption(first)}:")
        for m in (FAP, FAF):
            verdict.append(f"  {m.label} ", "dim")
            verdict.append(score(change[m.name], signed=True), "bold")
        notes = [*comparison.warnings(), *render.shown_caveats(comparison)]
        show_texts(self, verdict=verdict, warnings=plain(" ".join(notes)))

        self.query_one(HeatmapRow).show(self._panels(comparison))
        tasks = max(len(report.run.tasks) for report in comparison.reports)
        for m in (FAP, FAF):
            series = [
                metric_series(short_caption(r), m.history(r.results, self.view or r.headline_view))
                for r in comparison.reports
            ]
            self.query_one(f"#{m.name}", Chart).show(series, tasks)
        self.draw_classes({short_caption(report): [report] for report in (first, second)})
        tables = (
            render.scores_table(comparison, with_markers=True),
            Text(),
            render.options_table(comparison),
        )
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
