"""Groups of seeds against one of them, a protocol at a time."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

from rich.console import Group as Stack
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from engine.evaluation.metrics import FAP, difference, forgetting, headline_metrics
from ngil_tui.analysis.group_comparison import GroupComparison, Section, caveats_of
from ngil_tui.analysis.groups import Group
from ngil_tui.analysis.report import Report, load_reports
from ngil_tui.common.text import counted
from ngil_tui.dashboard.screens.base import BACK, LiveScreen
from ngil_tui.dashboard.screens.compare import MOST_RUNS, next_view
from ngil_tui.dashboard.widgets.chart import Chart, Series
from ngil_tui.dashboard.widgets.costs import Costs
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow, Panel, task_names
from ngil_tui.dashboard.widgets.pages import Pages
from ngil_tui.dashboard.widgets.preview import update
from ngil_tui.render import group_comparison as render
from ngil_tui.render.scales import ACCURACY, Scale
from ngil_tui.render.text import plain

_MOST_CURVES = 12
Item = TypeVar("Item")


def _after(items: Sequence[Item], item: Item) -> Item:
    return items[(items.index(item) + 1) % len(items)]


def _task_names(group: Group) -> list[str]:
    """In a shuffled order, each seed has its own."""
    seeds = zip(*map(task_names, group.runs), strict=False)
    return [names[0] if len(set(names)) == 1 else "differ by seed" for names in seeds]


class GroupsScreen(LiveScreen):
    AUTO_FOCUS = "#scores"
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        Binding("b", "next_baseline", "Baseline", tooltip="Test against the next group"),
        Binding("o", "next_other", "Other", tooltip="Set the next group against the baseline"),
        Binding("m", "next_metric", "Metric", tooltip="Test and plot the next headline metric"),
        Binding("p", "next_section", "Protocol", tooltip="Go to the next data set or protocol"),
        Binding("g", "as_runs", "Runs", show=False, tooltip="Compare each run alone"),
        Binding("f", "flip", "Forgetting", show=False, tooltip="Switch what the heatmaps show"),
        Binding("v", "next_view", "View", show=False, tooltip="Show the next view that all have"),
    ]

    def __init__(self, run_ids: list[int]) -> None:
        super().__init__()
        self.run_ids, self.metric, self.shows_forgetting = run_ids, FAP, False
        self.view: str | None = None
        self.comparison = GroupComparison([])
        self._reports: dict[int, Report] = {}
        # Groups are made anew as runs finish, so choices are kept by their words.
        self._heading = self._baseline = self._other = ""

    def body(self) -> ComposeResult:
        scores = VerticalScroll(Static(), id="scores", classes="pane")
        scores.border_title, scores.border_subtitle = "Scores", "mean ± sd over n seeds"
        yield Static(id="protocol", classes="line")
        yield Static(id="verdict", classes="line")
        yield Static(id="warnings", classes="notes")
        yield Pages(
            scores,
            HeatmapRow(3, cursor=True, id="heatmaps"),
            Costs(id="costs", classes="pane"),
            Chart("", id="curves"),
        )

    @property
    def section(self) -> Section:
        sections = self.comparison.sections
        return next((each for each in sections if each.heading == self._heading), sections[0])

    @property
    def other(self) -> Group:
        """The group beside the baseline, or the baseline where it is alone."""
        section = self.section
        others = section.others or section.groups
        return next((group for group in others if group.label == self._other), others[0])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        sections = len(self.comparison.sections)
        groups = len(self.section.groups) if sections else 0
        offered = {
            **{"next_section": sections > 1, "next_baseline": groups > 1},
            **{"next_other": groups > 2, "next_view": groups > 0},
        }
        return offered.get(action, True)

    def action_next_baseline(self) -> None:
        self._baseline = _after(self.section.groups, self.section.baseline).label
        self._draw()

    def action_next_other(self) -> None:
        self._other = _after(self.section.others, self.other).label
        self._draw()

    def action_next_metric(self) -> None:
        self.metric = _after(headline_metrics(), self.metric)
        self._draw()

    def action_next_section(self) -> None:
        self._heading = _after(self.comparison.sections, self.section).heading
        self._draw()

    def action_flip(self) -> None:
        self.shows_forgetting = not self.shows_forgetting
        self._draw()

    def action_next_view(self) -> None:
        self.view = next_view(self._scored(), self.view)
        self._regroup()

    def action_as_runs(self) -> None:
        if len(self.run_ids) > MOST_RUNS:
            self.app.tell(f"Up to {MOST_RUNS} runs compare one by one. Mark fewer.")
        else:
            self.app.pop_screen()
            self.app.open("compare:CompareScreen", self.run_ids)

    def redraw(self) -> None:
        """Only a run's end can change a group, so progress costs nothing here."""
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
        self._draw()

    def _draw(self) -> None:
        sections = self.comparison.sections
        self.query_one(Pages).visible = bool(sections)
        self.refresh_bindings()
        update(self.query_one("#warnings", Static), plain(" ".join(self.comparison.warnings())))
        if not sections:
            update(self.query_one("#protocol", Static), Text("None of these runs is finished."))
            update(self.query_one("#verdict", Static), Text())
            return
        section, metric = self.section, self.metric
        chosen = (group for group in section.groups if group.label == self._baseline)
        section.baseline = next(chosen, section.groups[0])

        place = f"{sections.index(section) + 1} of {len(sections)} · " * (len(sections) > 1)
        update(self.query_one("#protocol", Static), Text(place) + render.title(section))
        update(self.query_one("#verdict", Static), render.verdict(section, self.other, metric))
        tables = render.scores_table(section), Text(), render.differences_table(section, metric)
        notes = (
            plain(note, "dim") for note in (*caveats_of([section]), *self.comparison.warnings())
        )
        self.query_one("#scores Static", Static).update(Stack(*tables, *notes))
        self.query_one(HeatmapRow).show(self._panels())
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
        """The means of the baseline and of the other group, and the second minus the first."""
        section = self.section
        groups = list(dict.fromkeys([section.baseline, self.other]))
        matrices, scale = [group.matrix() for group in groups], ACCURACY
        if self.shows_forgetting:
            matrices = [forgetting(matrix) for matrix in matrices]
            scale = Scale.centred(matrices)
        kind = "forgetting" if self.shows_forgetting else "accuracy"
        panels = [
            Panel(
                *(group.title, matrix, section.tasks, scale),
                subtitle=f"{kind}, {counted(len(group.by_seed), 'seed')}",
                task_names=_task_names(group),
            )
            for group, matrix in zip(groups, matrices, strict=True)
        ]
        if len(groups) == 1:
            return panels
        change = [
            [difference(new, old) for old, new in zip(*rows, strict=True)]
            for rows in zip(*matrices, strict=False)
        ]
        return [*panels, Panel("Δ of the means", change, section.tasks, Scale.centred([change]))]
