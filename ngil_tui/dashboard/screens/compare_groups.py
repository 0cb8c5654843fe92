"""The screen that compares groups of seeds."""

from typing import ClassVar

from rich.console import Group as Stack
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from engine.evaluation.metrics import FAP, headline_metrics
from ngil_tui.analysis.group_comparison import GroupComparison, Section, caveats_of
from ngil_tui.analysis.groups import Group
from ngil_tui.analysis.report import Report, load_reports, metrics_of
from ngil_tui.analysis.wording import explained
from ngil_tui.common.text import counted
from ngil_tui.dashboard.screens.base import BACK, MOST_COMPARED
from ngil_tui.dashboard.screens.choose import Choose, metric_choices
from ngil_tui.dashboard.screens.compare import CLASSES, ComparisonScreen
from ngil_tui.dashboard.widgets.basic import next_after, pane, show_texts
from ngil_tui.dashboard.widgets.chart import Chart, Series
from ngil_tui.dashboard.widgets.costs import Costs
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow
from ngil_tui.dashboard.widgets.lines import Lines
from ngil_tui.dashboard.widgets.pages import Pages
from ngil_tui.render import group_comparison as render
from ngil_tui.render.panels import (
    Panel,
    difference_panel,
    group_task_names,
    kind_name,
    on_one_scale,
)
from ngil_tui.render.text import plain

_MOST_CURVES, _MOST_SIDES = 12, 4


class GroupsScreen(ComparisonScreen):
    """Compares groups of seeds with a baseline group, one data set and protocol at a time."""

    AUTO_FOCUS = "#scores"
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        CLASSES,
        Binding("b", "next_baseline", "Baseline", tooltip="Make the next group the baseline"),
        Binding("o", "next_other", "Other", tooltip="Compare the next group with the baseline"),
        Binding("m", "next_metric", "Metric", tooltip="Test and plot the next headline metric"),
        Binding("M", "choose_metric", "Any metric", show=False, tooltip="Test and plot any metric"),
        Binding("p", "next_section", "Protocol", tooltip="Go to the next data set or protocol"),
        Binding("g", "as_runs", "Runs", show=False, tooltip="Compare each run alone"),
        Binding("f", "flip", "Forgetting", show=False, tooltip="Switch what the heatmaps show"),
        Binding("v", "next_view", "View", show=False, tooltip="Show the next view of the scores"),
    ]

    def __init__(self, run_ids: list[int]) -> None:
        super().__init__(run_ids)
        self.metric, self.comparison = FAP, GroupComparison([])
        self._reports: dict[int, Report] = {}
        # Groups are rebuilt as runs finish, so the choices are remembered by label.
        self._heading = self._baseline = self._other = ""

    def body(self) -> ComposeResult:
        yield Static(id="protocol", classes="line")
        yield Static(id="verdict", classes="line")
        yield Static(id="warnings", classes="notes")
        yield Pages(
            pane("scores", "Scores", subtitle="mean ± sd over n seeds"),
            HeatmapRow(3, cursor=True, id="heatmaps"),
            Lines(id="classes"),
            Costs(id="costs", classes="pane"),
            Chart("", id="curves"),
        )

    @property
    def section(self) -> Section:
        """The groups of the data set and protocol that are shown."""
        sections = self.comparison.sections
        return next((each for each in sections if each.heading == self._heading), sections[0])

    @property
    def other(self) -> Group:
        """The group that is compared with the baseline, or the baseline if it is the only one."""
        section = self.section
        others = section.others or section.groups
        return next((group for group in others if group.label == self._other), others[0])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        sections = len(self.comparison.sections)
        groups = len(self.section.groups) if sections else 0
        groups_needed = {"next_view": 1, "next_baseline": 2, "next_other": 3}
        return sections > 1 if action == "next_section" else groups >= groups_needed.get(action, 0)

    def job_values(self) -> dict[str, str]:
        return super().job_values() | ({"against": self._baseline} if self._baseline else {})

    def on_pages_turned(self) -> None:
        if self.comparison.sections:
            self._draw_classes()

    def _draw_classes(self) -> None:
        section = self.section
        self.draw_classes(
            section.sides(None if len(section.groups) <= _MOST_SIDES else [self.other])
        )

    def action_next_baseline(self) -> None:
        """Make the next group the baseline."""
        self._baseline = next_after(self.section.groups, self.section.baseline).label
        self.draw()

    def action_next_other(self) -> None:
        """Compare the next group with the baseline."""
        self._other = next_after(self.section.others, self.other).label
        self.draw()

    def action_next_metric(self) -> None:
        """Test and plot the next headline metric."""
        self.metric = next_after(headline_metrics(), self.metric)
        self.draw()

    def action_choose_metric(self) -> None:
        """Ask which metric to test and plot."""

        def show(name: str | None) -> None:
            self.metric = metrics[name] if name else self.metric
            self.draw()

        metrics = {name: m for name, m in metrics_of(self._scored()).items() if not m.is_cost}
        choices = metric_choices(metrics.values())
        self.app.push_screen(Choose("Metric", choices, self.metric.name), show)

    def action_next_section(self) -> None:
        """Show the next data set or protocol."""
        self._heading = next_after(self.comparison.sections, self.section).heading
        self.draw()

    def action_next_view(self) -> None:
        """Show the next view that all the runs have."""
        self.switch_view(self._scored())
        self._regroup()

    def action_as_runs(self) -> None:
        """Compare the same runs one by one."""
        if len(self.run_ids) > MOST_COMPARED:
            self.app.tell(f"Up to {MOST_COMPARED} runs can be compared one by one. Mark fewer.")
        else:
            self.app.pop_screen()
            self.app.open("compare:CompareScreen", self.run_ids)

    def redraw(self) -> None:
        """Rebuild the groups, but only if a run was removed or its status changed."""
        runs, known = self.app.index.runs, self._reports
        kept = [run_id for run_id in self.run_ids if run_id in runs]
        stale = [i for i in kept if i not in known or known[i].run.status != runs[i].status]
        if stale or len(kept) < len(known):
            known |= zip(stale, load_reports(self.app.store, stale), strict=True)
            self._reports = {run_id: known[run_id] for run_id in kept}
            self._regroup()

    def _scored(self) -> list[Report]:
        return [report for report in self._reports.values() if report.results]

    def _regroup(self) -> None:
        if not all(self.view in report.views for report in self._scored()):
            self.view = None
        self.comparison = GroupComparison(list(self._reports.values()), self.view)
        self.draw()

    def draw(self) -> None:
        sections = self.comparison.sections
        pages = self.query_one(Pages)
        if pages.visible != bool(sections):
            pages.visible = bool(sections)
            pages.turn_to(pages.current)
        self.refresh_bindings()
        show_texts(self, warnings=plain(" ".join(self.comparison.warnings())))
        if not sections:
            show_texts(self, protocol=Text("None of these runs is finished."), verdict=Text())
            return
        section, metric = self.section, self.metric
        chosen = (group for group in section.groups if group.label == self._baseline)
        section.baseline = next(chosen, section.groups[0])

        place = f"{sections.index(section) + 1} of {len(sections)} · " * (len(sections) > 1)
        verdict = render.verdict(section, self.other, metric)
        show_texts(self, protocol=Text(place) + render.title(section), verdict=verdict)
        scores = render.scores_table(section, [metric])
        # The line above the panes is cut where the protocol's description is long.
        is_cut = render.title(section).cell_len + len(place) + 2 > self.size.width
        tables = (
            *[render.title(section)] * is_cut,
            scores,
            Text(),
            render.differences_table(section, metric),
        )
        notes = (
            plain(note, "dim")
            for note in (explained([metric]), *caveats_of([section]), *self.comparison.warnings())
        )
        self.query_one("#scores Static", Static).update(Stack(*tables, *notes))
        self.query_one(HeatmapRow).show(self._panels())
        self._draw_classes()
        self.query_one(Costs).show(section, metric)
        self._draw_curves()

    def _draw_curves(self) -> None:
        section, chart = self.section, self.query_one(Chart)
        groups = section.groups
        if len(groups) > _MOST_CURVES:
            groups = [section.baseline, self.other]
        chart.border_title = f"Mean {self.metric.heading}"
        curves = [
            Series(group.title, [(task, mean) for task, mean, _ in group.curve(self.metric)])
            for group in groups
        ]
        chart.show(curves, section.tasks)

    def _panels(self) -> list[Panel]:
        """Return the mean heatmaps of the baseline and the other group, and their difference."""
        section = self.section
        groups = list(dict.fromkeys([section.baseline, self.other]))
        matrices, scale = on_one_scale([group.matrix() for group in groups], self.kind)
        panels = [
            Panel(
                *(group.title, matrix, section.tasks, scale),
                subtitle=f"{kind_name(group.first, self.kind)}, "
                + counted(len(group.by_seed), "seed"),
                task_names=group_task_names(group),
            )
            for group, matrix in zip(groups, matrices, strict=True)
        ]
        return [*panels, difference_panel("Δ of the means", *panels)] if len(panels) > 1 else panels
