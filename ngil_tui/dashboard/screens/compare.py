"""The screen that compares groups of seeds, or single runs, which are groups of one."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Static

from engine.evaluation.metrics import FAF, FAP, MAIN_COSTS, Metric, found_metrics, headline_metrics
from engine.scenario.protocol import explain_view
from engine.user_code.stored import PluginError, is_plugin
from ngil_tui.analysis.comparison import Comparison, in_sections, side_by_side
from ngil_tui.analysis.groups import Group
from ngil_tui.analysis.ranking import Ranking
from ngil_tui.analysis.report import Report, load_reports, metrics_of
from ngil_tui.analysis.sections import Section, caveats_of
from ngil_tui.common.text import counted
from ngil_tui.dashboard.screens.base import BACK, MOST_COMPARED, LiveScreen
from ngil_tui.dashboard.screens.choose import ChooseOrName, metric_choices
from ngil_tui.dashboard.widgets.chart import Chart, Series
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow
from ngil_tui.dashboard.widgets.panes import Drawing, Lines, Pages, next_after, show_texts
from ngil_tui.render import comparison as render
from ngil_tui.render.classes import comparison_of_classes
from ngil_tui.render.panels import compared_panels, difference_panel
from ngil_tui.render.text import legend, plain

_MOST_PANELS, _PANEL_WIDTH = 5, 48
_MOST_MEAN_CURVES, _MOST_SIDES = 12, 4
_AXIS_LINES, _WARNING_LINES = 2, 3
_RANKED_AT_ONCE = 12


class CompareScreen(LiveScreen):
    """Ranks runs: one by one, or if `pooled` as groups, a protocol at a time."""

    AUTO_FOCUS, is_built = "#ranking", False
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        Binding("plus", "fill", "Seeds", tooltip="Queue the seeds that fill each group up to ten"),
        Binding("c", "classes", "Classes", tooltip="Compare the recall of each class"),
        Binding("b", "next_baseline", "Baseline", tooltip="Make the next row the baseline"),
        Binding("o", "next_other", "Other", tooltip="Compare the next row with the baseline"),
        Binding("p", "next_section", "Protocol", tooltip="Go to the next data set or protocol"),
        Binding("m", "next_metric", "Metric", tooltip="Compare and plot the next headline metric"),
        Binding("M", "choose_metric", "Any metric", show=False, tooltip="Compare any metric"),
        Binding("f", "flip", "Forgetting", tooltip="Switch what the heatmaps show"),
        Binding("v", "next_view", "View", tooltip="Show the next view that all the runs have"),
        Binding("d", "details", "Tests", show=False, tooltip="Show or hide the paired tests"),
        Binding("g", "regroup", "Grouping", tooltip="Switch between groups and single runs"),
    ]

    def __init__(
        self,
        run_ids: list[int],
        pooled: bool = False,
        metric: Metric = FAP,
        view: str | None = None,
    ) -> None:
        super().__init__()
        self.run_ids, self.pooled = run_ids, pooled
        self.metric, self.kind = metric, "accuracy"
        self.view = view
        """None stands for each run's headline view."""
        self.cell: tuple[int, int] | None = None
        """The task whose classes are compared, and the task after which, or None for all."""
        self.comparison = side_by_side([])
        self.section: Section
        """The groups of the data set and protocol that are shown."""
        self.ranking: Ranking
        self._is_ranking = self._holds_keys = False
        self._shows_tests = False
        self._drawn_width: int | None = None
        self._missing: dict[int, list[int]] = {}
        self._reports: dict[int, Report] = {}
        self._ranked_at: dict[int, tuple[str, int]] = {}
        # Groups are rebuilt as runs finish, so the choices are remembered by label.
        self._heading = self._baseline = self._other = ""

    def body(self) -> ComposeResult:
        yield Static(id="protocol", classes="line")
        yield Static(id="answer", classes="notes")
        yield Static(id="warnings", classes="notes")
        index, costs = self.app.index, Drawing(id="costs")
        scores = Lines("Ranking", id="ranking"), Lines(id="classes")
        if all(index.report(run_id).is_fit for run_id in self.run_ids if run_id in index.runs):
            yield Pages(*scores, costs).add_class("-fit")
        else:
            heatmaps = HeatmapRow(_MOST_PANELS, cursor=True, id="heatmaps")
            yield Pages(*scores, heatmaps, costs, Horizontal(Chart(""), Chart(""), id="curves"))
        yield Static(id="verdict", classes="line")

    def targets(self) -> list[int]:
        return self.run_ids

    def job_values(self) -> dict[str, str]:
        values = {"view": self.view, "against": self._baseline if self.pooled else None}
        return {field: value for field, value in values.items() if value}

    @property
    def _place(self) -> int:
        return [each.heading for each in self.comparison.sections].index(self.section.heading)

    @property
    def shown(self) -> list[Group]:
        """The baseline, the group that is compared with it, and the others in turn."""
        return [self.ranking.baseline, *_starting_at(self._other, self.ranking.others)]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "flip":
            return not self.query(".-fit")
        if action == "fill":
            return bool(self._missing)
        sections = len(self.comparison.sections)
        groups = len(self.section.groups) if sections else 0
        if action in ("next_section", "details"):
            return sections > 1 if action == "next_section" else self.pooled and groups > 1
        groups_needed = {"regroup": 0, "next_baseline": 2, "next_other": 3}
        return groups >= groups_needed.get(action, 1)

    def on_resize(self) -> None:
        if self._drawn_width not in (None, self.app.size.width):
            self._draw()

    def on_pages_turned(self) -> None:
        self._draw_classes()

    def on_heatmap_row_opened(self, cell: HeatmapRow.Opened) -> None:
        self.action_classes((cell.task, cell.after))

    def action_classes(self, cell: tuple[int, int] | None = None) -> None:
        """Compare the classes of a heatmap's `cell`, or else all classes."""
        self.cell = cell
        self.minimize()
        self.query_one(Pages).turn_to("classes")

    @work
    async def action_fill(self) -> None:
        """Queue the missing seeds, and compare them too as they finish."""
        show_texts(self, verdict=Text("Queueing the missing seeds…", "dim"))
        reply = await self.app.queue_runs("fill", missing=list(self._missing.items()))
        if "new" in reply and self.is_active:
            run_ids = dict.fromkeys([*self.run_ids, *reply["new"], *reply["existing"]])
            self.app.switch_screen(CompareScreen(list(run_ids), True, self.metric, self.view))
        else:
            self._draw()

    def action_next_baseline(self) -> None:
        """Make the next group the baseline, and after the last one the best again."""
        chosen = next_after(self.ranking.groups, self.ranking.baseline)
        self._baseline = "" if chosen is self.ranking.groups[0] else chosen.label
        self._rank()

    def action_next_other(self) -> None:
        """Compare the next group with the baseline."""
        self._other = self.shown[2].label
        self._draw()

    def action_next_section(self) -> None:
        """Show the next data set or protocol."""
        sections = self.comparison.sections
        self._heading = next_after(sections, sections[self._place]).heading
        self._rank()

    def action_next_metric(self) -> None:
        """Compare and plot the next headline metric."""
        self.metric = next_after(headline_metrics(), self.metric)
        self._rank()

    def action_choose_metric(self) -> None:
        """Ask which metric to compare and plot."""

        def show(name: str | None) -> None:
            try:
                [metric] = found_metrics([name], metrics) if name else [self.metric]
                # An error in a user's metric must come here, and not while the screen is drawn.
                for report in self._scored() if is_plugin(name) else ():
                    for view in report.views:
                        metric.history(report.results, view)
            except PluginError as error:
                self.app.tell(str(error))
            else:
                self.metric = metric
                self._rank()

        metrics = {name: m for name, m in metrics_of(self._scored()).items() if not m.is_cost}
        choices = metric_choices(metrics.values())
        self.app.push_screen(ChooseOrName("Metric", choices, self.metric.name), show)

    def action_details(self) -> None:
        """Show or hide each group's interval and p, below the ranking."""
        self._shows_tests = not self._shows_tests
        self._draw()

    def action_flip(self) -> None:
        """Switch the heatmaps between accuracy and forgetting."""
        self.kind = next_after(("accuracy", "forgetting"), self.kind)
        self._draw()

    def action_next_view(self) -> None:
        """Show the next view that all the runs with scores have."""
        reports = self._scored() or self.comparison.reports
        shared = [each for each in reports[0].views if all(each in r.views for r in reports)]
        headline_is_shared = len({report.headline_view for report in reports}) == 1
        self.view = next_after([None, *(shared[1:] if headline_is_shared else shared)], self.view)
        self.app.explain(explain_view(self.view or reports[0].headline_view))
        self._rank()

    def action_regroup(self) -> None:
        """Compare the same runs as groups of seeds, or one by one."""
        if self.pooled and len(self.run_ids) > MOST_COMPARED:
            self.app.tell(f"Up to {MOST_COMPARED} runs can be compared one by one. Mark fewer.")
        else:
            self.app.switch_screen(CompareScreen(self.run_ids, not self.pooled))

    def redraw(self) -> None:
        """Compare the runs again, but only if one was removed or has more to show."""
        kept, stale = self._kept_and_stale()
        if not self._is_ranking and (stale or len(kept) < len(self._reports)):
            # While runs finish, keys act at once on the ranking that is shown.
            self._rank(holds_keys=not self._reports)

    def is_loading(self) -> bool:
        return (self._is_ranking and self._holds_keys) or super().is_loading()

    def _kept_and_stale(self) -> tuple[list[int], list[int]]:
        kept = [run_id for run_id in self.run_ids if run_id in self.app.index.runs]
        return kept, [each for each in kept if self._ranked_at.get(each) != self._progress(each)]

    def _progress(self, run_id: int) -> tuple[str, int]:
        """Return how far the list knows a run to be. Its report may be newer than that."""
        run = self.app.index.runs[run_id]
        return run.status, 0 if self.pooled else run.tasks_done

    def _scored(self) -> list[Report]:
        return [report for report in self._reports.values() if report.results]

    def _rank(self, *, holds_keys: bool = True) -> None:
        """Load the runs that have changed, rank them as the keys have chosen, and draw that."""
        (kept, stale), store = self._kept_and_stale(), self.app.store
        known, before, view, metric = self._reports, self.comparison, self.view, self.metric
        progress = {run_id: self._progress(run_id) for run_id in kept}

        def rank() -> tuple[Comparison, Section | None]:
            comparison = before
            if stale or len(kept) < len(known) or view != before.view:
                loaded = known | dict(zip(stale, load_reports(store, stale), strict=True))
                reports = [loaded[run_id] for run_id in kept]
                is_shared = all(view in report.views for report in reports if report.results)
                compare = in_sections if self.pooled else partial(side_by_side, store=store)
                comparison = compare(reports, view if is_shared else None)
            if not (sections := comparison.sections):
                return comparison, None
            section = next(
                (each for each in sections if each.heading == self._heading), sections[0]
            )
            against = (group for group in section.groups if group.label == self._baseline)
            section = replace(section, against=next(against, section.against))
            # Groups and rankings keep what they have computed, so it need not hold up the drawing.
            section.ranking(metric).differences  # noqa: B018
            for group, each in product(section.groups, (FAP, FAF, *MAIN_COSTS)):
                group.sample(each).sd  # noqa: B018
            return comparison, section

        def show(found: tuple[Comparison, Section | None]) -> None:
            (self.comparison, section), self._is_ranking = found, False
            self._reports = {report.run.id: report for report in self.comparison.reports}
            self.view, self._ranked_at = self.comparison.view, progress
            if section:
                self.section, self.ranking = section, section.ranking(metric)
            self._draw()
            self.call_after_refresh(self._follow)

        if is_slow := len(kept) > _RANKED_AT_ONCE or not known:
            show_texts(self, verdict=Text(f"Ranking {counted(len(kept), 'run')}…", "dim"))
        self._is_ranking, self._holds_keys = True, holds_keys
        self.compute(rank, show, is_slow=is_slow)

    def _draw(self) -> None:
        sections, warning = self.comparison.sections, plain(" ".join(self.comparison.warnings))
        pages, self._drawn_width = self.query_one(Pages), self.app.size.width
        if pages.visible != bool(sections):
            pages.visible = bool(sections)
            pages.turn_to(pages.current)
        if not sections:
            self._missing = {}
            self.draw_in_turn()
            none = Text("None of these runs is finished. The ranking fills in as they end.")
            show_texts(self, protocol=none, answer=Text(), verdict=Text(), warnings=warning)
            self.refresh_bindings()
            return
        section, ranking = self.section, self.ranking
        is_training = not self.app.index.active.keys().isdisjoint(self.run_ids)
        grouped = replace(self.comparison, sections=[section])
        self._missing = {} if is_training else grouped.missing_seeds(ranking.metric)
        self.refresh_bindings()
        shown, answer = self.shown, plain(ranking.sentence)
        if self._missing:
            answer.append(f"\nThe key + {render.seeds_offer(self._missing)}.", "dim")
        other = shown[1] if ranking.others else ranking.baseline
        can_forget = not pages.has_class("-fit")
        plotted = [FAP if ranking.metric is FAF else ranking.metric, *([FAF] if can_forget else [])]
        place = f"{self._place + 1} of {len(sections)} · " if sections[1:] else ""
        title = Text(place) + render.title(section)
        # A test leaves room for one metric.
        verdict = render.verdict(ranking, other, [ranking.metric] if self.pooled else plotted)
        show_texts(self, protocol=title, answer=answer, verdict=verdict, warnings=warning)
        # Above the panes, long warnings are cut.
        is_cut = len(warning.wrap(self.app.console, self.app.size.width - 2)) > _WARNING_LINES
        repeated = self.comparison.warnings if is_cut else []
        of_tasks = partial(self._draw_heatmaps, shown), partial(self._draw_curves, shown, plotted)
        self.draw_in_turn(
            partial(self._draw_scores, title, [*caveats_of([section]), *repeated]),
            *(of_tasks if can_forget else ()),
            self._draw_classes,
            partial(self._draw_costs, ranking),
        )

    def _draw_scores(self, title: Text, notes: list[str]) -> None:
        box = self.query_one("#ranking", Lines)
        has_tests = self.pooled and self.ranking.others
        key = " · d shows the tests" if has_tests and not self._shows_tests else ""
        baseline = "the baseline" if self.ranking.against else "row a"
        box.border_subtitle = f"Δ is {self.ranking.metric.label} minus that of {baseline}{key}"
        tests = [render.differences_table(self.ranking), ""] if self._shows_tests else []
        options = [] if self.pooled else [render.options_table(self.section)]
        # The line above the panes is cut where the protocol's description is long.
        above = [title] if title.cell_len + 2 > self.app.size.width else []
        ranked, plots = render.RankingTable(self.ranking), render.option_plots(self.ranking)
        said = (plain(note, "dim") for note in notes)
        box.show([*above, ranked, *said, "", *tests, *plots, *options])

    def _draw_heatmaps(self, groups: list[Group]) -> None:
        """Draw as many of `groups` as fit, and the second minus the first."""
        groups = groups[: min(max(self.app.size.width // _PANEL_WIDTH, 3), _MOST_PANELS) - 1]
        panels = []
        for group, panel in zip(groups, compared_panels(groups, self.kind), strict=True):
            about = counted(len(group.seeds), "seed") if self.pooled else group.view
            panels.append(replace(panel, subtitle=f"{panel.subtitle}, {about}"))
        if len(groups) > 1:
            first, second = (group.first.label for group in groups[:2])
            title = "Δ of the means" if self.pooled else f"Δ {second} − {first}"
            panels.append(difference_panel(title, *panels[:2]))
        self.query_one(HeatmapRow).show(panels)

    def _draw_classes(self) -> None:
        if not (self.comparison.sections and self.query_one(Pages).is_shown("classes")):
            return
        groups = self.shown if len(self.section.groups) <= _MOST_SIDES else self.shown[:2]
        task, after = self.cell or (0, None)
        tasks = (r.run.tasks[task - 1 : task] for group in groups for r in group.runs)
        only = [name for own in tasks for each in own for name in each["classes"]] if task else None
        box = self.query_one("#classes", Lines)
        box.border_title = f"Classes of task {task}, after task {after}" if task else "Classes"
        box.show(comparison_of_classes(groups, after, only))

    def _draw_costs(self, ranking: Ranking) -> None:
        box = self.query_one("#costs", Drawing)
        box.border_title = render.costs_title(ranking.metric)
        key = legend((mark, group.short_title) for group, mark in render.letters(ranking).items())
        box.draw(key, lambda size: render.cost_plots(ranking, max(size[1] - _AXIS_LINES, 3)))

    def _draw_curves(self, groups: list[Group], metrics: list[Metric]) -> None:
        if self.pooled and len(groups) > _MOST_MEAN_CURVES:
            groups = groups[:2]
        letters = render.letters(self.ranking)
        for chart, metric in zip(self.query(Chart), metrics, strict=True):
            chart.border_title = f"Mean {metric.heading}" if self.pooled else metric.spelt_out
            curves = [
                Series(g.short_title, [(t, mean) for t, mean, _ in g.curve(metric)], letters[g])
                for g in groups
            ]
            chart.show(curves, self.section.tasks)


def _starting_at(label: str, groups: list[Group]) -> list[Group]:
    """Return `groups` in turn, from the one with `label`, or else from the first."""
    start = next((place for place, group in enumerate(groups) if group.label == label), 0)
    return groups[start:] + groups[:start]
