"""The screen that lists all runs."""

from collections.abc import Callable
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from engine.errors import UsageError
from engine.evaluation.metrics import FAF, FAP, Metric
from ngil_tui.analysis.groups import by_experiment, cached_sample, finished_seeds, has_several_seeds
from ngil_tui.analysis.sorting import stored_metrics
from ngil_tui.common.text import counted, short_name
from ngil_tui.dashboard.screens.base import MOST_COMPARED, RUN_KEYS
from ngil_tui.dashboard.screens.dialogs import ChooseMetric
from ngil_tui.dashboard.screens.listing import ListingScreen
from ngil_tui.dashboard.widgets.basic import next_after, show_texts
from ngil_tui.dashboard.widgets.run_table import Cells, RunTable
from ngil_tui.render.listing import column_of, group_cells, metric_columns, summary_cells
from ngil_tui.render.text import plain
from store.errors import StoreError
from store.queries import Summary

_METRICS = metric_columns()


def _cached(name: str) -> Callable[[Summary], Any]:
    return lambda run: run.metrics.get(name)


_SORT_KEYS: dict[str, Callable[[Summary], Any]] = {
    "run": lambda run: run.id,
    **{column: _cached(metric.name) for column, metric in _METRICS.items()},
    "method": lambda run: short_name(run.config["method"]),
    "data": lambda run: short_name(run.config["dataset"]),
    "protocol": lambda run: run.config["protocol"],
    "seed": lambda run: run.config["seed"],
    "status": lambda run: run.status,
    "name": lambda run: run.name,
}
_MOST_GROUPED = 2000


class RunsScreen(ListingScreen):
    """Lists all runs. They can be sorted, filtered, marked and grouped by seed."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "compare", "Compare", tooltip="Compare the marked runs"),
        # With priority, keys that are typed or pasted right after the slash reach the filter.
        Binding(
            "slash", "filter", "Filter", priority=True, tooltip="Filter, as in method=regnn fap>70"
        ),
        Binding("s", "sort_next", "Sort", show=False, tooltip="Sort by the next column"),
        Binding("S", "reverse", "Reverse", show=False, tooltip="Reverse the order"),
        Binding("M", "choose_metric", "Metric", show=False, tooltip="Show and sort by any metric"),
        Binding("g", "group", "Group", tooltip="Group by seed, as mean ± sd"),
        Binding("d", "remove", "Remove", show=False, tooltip="Remove runs, after asking"),
        Binding("u", "undo", "Undo", show=False, tooltip="Restore the runs that were removed last"),
        Binding("escape", "clear", "Clear", show=False, tooltip="Clear the filter and the marks"),
        *RUN_KEYS,
    ]
    EMPTY = (
        "[b]No runs yet[/]\n\n"
        "[b $primary]enter[/]  watch ReGNN learn handwritten digits; it needs no network\n"
        "[b $primary]n[/]  choose a method and a graph yourself\n\n"
        f"[dim]Runs are scored by {FAP.spelt_out}\nand {FAF.spelt_out}.[/]"
    )

    def __init__(self) -> None:
        super().__init__("runs")
        self.filter = Input(placeholder="method=regnn fap>70", id="filter", compact=True)
        self.filter.cursor_blink = False
        self.column, self.descending = "run", True
        self.groups: dict[int, list[Summary]] | None = None
        self.extra: list[Metric] = []
        """The metric that the user added as a column, if any."""
        self._filter_error = ""
        self._first_run_asked = False
        self._drawn_revision = 0

    def above_table(self) -> ComposeResult:
        yield self.filter

    def runs_of(self, key: int) -> list[int]:
        return [run.id for run in self.groups[key]] if self.groups else [key]

    @property
    def _metrics(self) -> dict[str, Metric]:
        return _METRICS | {column_of(metric): metric for metric in self.extra}

    def redraw(self) -> None:
        known = self.app.index.runs
        self.set_empty(not known)
        self._first_run_asked &= not known
        runs = self._filtered()
        metric = self._metrics.get(self.column)
        value_of = _SORT_KEYS.get(self.column) or _cached(self.column)
        if self.groups is None:
            values = {run.id: value_of(run) for run in runs}
        else:
            self.groups = {group[0].id: group for group in by_experiment(runs)}
            values = {
                key: cached_sample(finished_seeds(group), metric).mean
                if metric
                else value_of(group[0])
                for key, group in self.groups.items()
            }
        ranked = [key for key, value in values.items() if value is not None]
        ranked.sort(key=values.__getitem__, reverse=self.descending)
        blank = [key for key, value in values.items() if value is None]
        self.table.keep_marks(known if self.groups is None else self.groups)
        arrows = {self.column: "▼" if self.descending else "▲"}
        revised = [run.id for run in known.values() if run.revision > self._drawn_revision]
        is_partial = self.groups is None and self._drawn_revision
        self.table.show(ranked + blank, self._cells, arrows, revised if is_partial else None)
        self._drawn_revision = self.app.index.revision if self.groups is None else 0
        self.follow_cursor()

    def _filtered(self) -> list[Summary]:
        """Apply the filter. While it is invalid, as when half typed, apply the last valid one."""
        try:
            self.app.index.filter_by(self.filter.value)
            self._filter_error = ""
        except (UsageError, StoreError) as error:
            self._filter_error = str(error)
        return self.app.index.filtered()

    def _cells(self, key: int) -> Cells:
        if self.groups:
            return group_cells(self.groups[key], self.extra)
        return summary_cells(self.app.index.runs[key], self.extra)

    def follow_cursor(self) -> None:
        super().follow_cursor()
        rows, total = len(self.table.keys), counted(len(self.app.index.runs), "run")
        if self.groups is not None:
            state = f"{counted(rows, 'group')} of {total} · mean ± sd over n finished seeds"
        else:
            state = f"{rows:,} of {total}" if self.app.index.filter else total
        marked = f" · {len(self.table.marked):,} marked" if self.table.marked else ""
        if marked and (hidden := len(self.table.marked.keys() - set(self.table.keys))):
            marked += f", {hidden:,} of them hidden"
        line = Text(f"{state}{marked} · s sorts · † upper bound · ‡ lost test nodes")
        show_texts(self, status=plain(self._filter_error, "bold") if self._filter_error else line)

    def action_open(self) -> None:
        """Open a run, or compare a group's runs. With no runs at all, queue an example."""
        key = self.table.current
        if not self.app.index.runs and not self._first_run_asked:
            self._first_run_asked = True
            self.app.queue_first_run()
        elif key is not None and len(members := self.runs_of(key)) > 1:
            self.app.open("compare:CompareScreen", members[:MOST_COMPARED])
        else:
            super().action_open()

    def action_compare(self) -> None:
        """Compare the marked runs, as groups if they are many or include several seeds."""
        targets, current = self.targets(), self.table.current
        if len(targets) == 1 and current not in (None, *targets):
            targets += self.runs_of(current or 0)
        runs = [self.app.index.runs[run_id] for run_id in targets]
        if len(targets) > _MOST_GROUPED:
            self.app.tell(f"Mark {_MOST_GROUPED:,} runs at most; `ngil compare` takes any number.")
        elif len(targets) > MOST_COMPARED or (len(targets) > 2 and has_several_seeds(runs)):
            self.app.open("compare_groups:GroupsScreen", targets)
        elif len(targets) >= 2:
            self.app.open("compare:CompareScreen", targets)
        else:
            self.app.tell("Mark 2 runs or more with space, then press c.")

    def action_filter(self) -> None:
        """Show the filter's input and focus it."""
        self.set_focus(self.filter.add_class("-in-use"))

    def on_input_changed(self) -> None:
        self.redraw()

    def on_input_submitted(self) -> None:
        self.filter.set_class(bool(self.filter.value), "-in-use")
        self.set_focus(self.table)

    def action_clear(self) -> None:
        """Clear the filter and the marks."""
        self.filter.value, self.table.marked = "", {}
        self.on_input_submitted()
        self.redraw()

    def _sort(self, column: str) -> None:
        same = column == self.column
        self.descending = not self.descending if same else column in ("run", *self._metrics)
        self.column = column
        self.redraw()
        self.table.move_to(0)

    def action_sort_next(self) -> None:
        """Sort by the next column."""
        self._sort(next_after(list(_SORT_KEYS | self._metrics), self.column))

    def action_choose_metric(self) -> None:
        """Ask for a metric, add it as a column, and sort by it."""

        def show(metric: Metric | None) -> None:
            if metric:
                # With no revision drawn, every row is built again.
                self.extra, self.column, self._drawn_revision = [metric], "", 0
                self._sort(column_of(metric))

        with self.app.store.reading() as session:
            metrics = stored_metrics(session).values()
        self.app.push_screen(ChooseMetric(metrics, self._metrics.get(self.column)), show)

    def action_reverse(self) -> None:
        """Reverse the sort order."""
        self._sort(self.column)

    def on_run_table_header_clicked(self, click: RunTable.HeaderClicked) -> None:
        if click.column in _SORT_KEYS | self._metrics:
            self._sort(click.column)

    def action_group(self) -> None:
        """Switch between a row for each run and a row for each group of seeds."""
        self.groups, self.table.marked = {} if self.groups is None else None, {}
        self.redraw()
        self.table.action_step(0)
