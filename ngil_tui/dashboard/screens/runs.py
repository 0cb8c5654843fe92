"""The keys of the list of runs, which filter, arrange, mark and open its rows."""

import asyncio
from typing import ClassVar

from textual import work
from textual.binding import Binding, BindingType

from engine.errors import UsageError
from ngil_tui.analysis.filters import save_filter, stored_metrics
from ngil_tui.analysis.groups import has_groups
from ngil_tui.dashboard.rows import Order, Rows
from ngil_tui.dashboard.screens.base import MOST_COMPARED, RUN_KEYS
from ngil_tui.dashboard.screens.choose import Choose, ChooseSeveral, NamedFilters, metric_choices
from ngil_tui.dashboard.screens.run_list import ListsRuns
from ngil_tui.dashboard.widgets.panes import next_after
from ngil_tui.dashboard.widgets.run_table import RunTable
from ngil_tui.render import listing
from ngil_tui.render.listing import Column
from store import preferences
from store.errors import StoreError
from store.tables import ACTIVE

_MOST_GROUPED, _READ_AT_ONCE = 2000, 300
_PAUSE_SECONDS = 0.15
_EXAMPLE_GRID = {"method": "bare,er-random,regnn", "seed": "0-2"}
_NEED_RUNS = ("open", "mark", "filter", "group", "clone")


class RunsScreen(ListsRuns):
    """Lists all runs, with a preview. They can be sorted, filtered, marked and grouped by seed."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", tooltip="Open the run under the cursor"),
        Binding("c", "compare", "Compare", tooltip="Rank the marked runs, or the new ones, or all"),
        Binding("n", "app.new_run", "New", tooltip="Queue new runs from a form"),
        Binding("space", "mark", "Mark", tooltip="Mark a row; keys then act on all marked rows"),
        Binding("a", "mark_all", "Mark all", show=False, tooltip="Mark all rows, or none"),
        Binding("slash", "filter", "Filter", tooltip="Filter, as in method=regnn fap>70"),
        Binding("s", "sort_next", "Sort", show=False, tooltip="Sort by the next column"),
        Binding("S", "reverse", "Reverse", show=False, tooltip="Reverse the order"),
        Binding("M", "choose_metric", "Metric", show=False, tooltip="Show and sort by any metric"),
        Binding("C", "choose_columns", "Columns", show=False, tooltip="Choose the list's columns"),
        Binding("F", "named_filters", "Filters", show=False, tooltip="Keep or use a named filter"),
        Binding("g", "group", "Group", tooltip="Group by seed, as mean ± sd"),
        Binding("d", "remove", "Remove", show=False, tooltip="Remove runs, after asking"),
        Binding("u", "undo", "Undo", show=False, tooltip="Restore the runs that were removed last"),
        Binding("escape", "clear", "Clear", show=False, tooltip="Clear the filter and the marks"),
        *RUN_KEYS,
    ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action in _NEED_RUNS:
            return bool(self.app.index.runs)
        return super().check_action(action, parameters)

    def is_behind(self, key: str) -> bool:
        # Escape waits too, for here it clears the marks and the filter.
        has_left_filter = self.focused is not self.filter and self.works_on("filter")
        is_unfiltered = has_left_filter and self.filter.value != self.app.index.filter
        return is_unfiltered or self.works_on("compute") or super().is_behind(key)

    def watch_training(self, run_ids: list[int]) -> None:
        """List single runs, and keep the cursor on one that trains until the user moves it."""
        self.workers.cancel_group(self, "compute")
        self.asked = Order()
        self.use_rows(Rows(self.app.index, self.asked).arranged())
        self.action_clear()
        self._apply_filter()
        self.new_ids = run_ids
        self.table.move_to(0, is_led=True)

    def _apply_filter(self) -> None:
        """Apply the filter. While it is invalid, as when half typed, apply the last valid one."""
        try:
            self.app.index.filter_by(self.filter.value)
            self.filter_error = ""
        except (UsageError, StoreError) as error:
            self.filter_error = str(error)
        self._hide_unused_filter()
        self.redraw()

    def on_run_table_opened(self) -> None:
        self.action_open()

    def action_open(self) -> None:
        """Open the run under the cursor, or compare a group's runs."""
        if run_ids := self.rows.runs_of(self.main_target()):
            self.app.show_runs(run_ids[:MOST_COMPARED])

    def move_in_queue(self, run_ids: list[int], place: int) -> None:
        self.table.is_led = False  # The cursor stays on the run that moves.
        super().move_in_queue(run_ids, place)
        self.table.action_step(0)

    def action_mark(self) -> None:
        """Mark or unmark the row under the cursor, and move down."""
        self.table.toggle_mark(1)

    def action_mark_all(self) -> None:
        """Mark all rows, or clear the marks if there are any."""
        self.table.marked = {} if self.table.marked else dict.fromkeys(self.table.keys)
        self.table.refresh()
        self.table.action_step(0)

    @work(exclusive=True)
    async def _queue_example(self) -> None:
        self.app.explain(f"Starting {_EXAMPLE_GRID['method'].replace(',', ', ')} on digits…")
        reply = await self.app.queue_runs(values=_EXAMPLE_GRID)
        if "new" in reply and self.is_active:
            self.watch_training(reply["new"] + reply["existing"])

    def _compared(self) -> list[int]:
        """Return the marked runs, or else those that were last queued, or else all listed ones."""
        marked = [*self.table.marked]
        if len(self.rows.runs_of(marked)) == 1:
            marked = list(dict.fromkeys([*marked, *self.main_target()]))
        return self.rows.runs_of(marked or self.listed_new() or self.table.keys)

    def action_compare(self) -> None:
        """Compare runs, as groups if they are many or are seeds. With none, queue an example."""
        runs = [self.app.index.runs[run_id] for run_id in self._compared()]
        if not self.app.index.runs:
            self._queue_example()
        elif not 2 <= len(runs) <= _MOST_GROUPED:
            self.app.tell(f"Mark 2 to {_MOST_GROUPED:,} runs with space, or filter them with /.")
        else:
            to_come = (run.config["seed"] for run in runs if run.status in ACTIVE)
            pooled = len(runs) > MOST_COMPARED or (
                len(runs) > 2 and (len(set(to_come)) > 1 or has_groups(runs))
            )
            self.app.show_runs([run.id for run in runs], pooled=pooled)

    def action_filter(self) -> None:
        """Show the filter's input and focus it."""
        self.set_focus(self.filter.add_class("-in-use"))

    def on_input_changed(self) -> None:
        if len(self.app.index.runs) > _READ_AT_ONCE:
            self._filter_in_a_pause()
        else:
            self._apply_filter()

    @work(exclusive=True, group="filter")
    async def _filter_in_a_pause(self) -> None:
        await (asyncio.sleep(_PAUSE_SECONDS) if self.focused is self.filter else self.painted())
        self._apply_filter()

    def on_input_submitted(self) -> None:
        self._apply_filter()
        if not self.filter_error:
            self.set_focus(self.table)
            self._hide_unused_filter()

    def _hide_unused_filter(self) -> None:
        self.filter.set_class(bool(self.filter.value) or self.focused is self.filter, "-in-use")

    def action_named_filters(self) -> None:
        """List the named filters, to apply one or to keep the present filter."""

        def save(name: str, text: str) -> bool:
            with self.app.changing():
                with self.app.store.writing() as session:
                    save_filter(session, name, text)
                self.app.index.filter_by(self.app.index.filter, again=True)
                return True
            return False

        def apply(name: str | None) -> None:
            if name:
                self.filter.value = f"@{name}"
                self.on_input_submitted()

        with self.app.store.reading() as session:
            named = preferences.filters(session)
        self.app.push_screen(NamedFilters(named, self.filter.value.strip(), save), apply)

    def action_clear(self) -> None:
        """Clear the filter and the marks, and forget which runs are new."""
        self.filter.value, self.table.marked, self.new_ids = "", {}, []
        self.table.refresh()
        self.set_focus(self.table)
        self.on_input_changed()

    def _arrange(self, order: Order) -> None:
        """List the runs in `order`."""

        def show(rows: Rows) -> None:
            is_sorted_anew = order[:2] != self.rows.order[:2]
            self.use_rows(rows)
            self.redraw()
            self.table.move_to(0 if is_sorted_anew else self.table.cursor)

        self.asked, index = order, self.app.index
        self.compute(Rows(index, order).arranged, show, is_slow=len(index.runs) > _READ_AT_ONCE)
        self.follow_cursor()

    def _sort(self, column: Column) -> None:
        if column.name == self.asked.column.name:
            descending = not self.asked.descending
        else:
            descending = bool(column.metric) or column.name == "run"
        self._arrange(Order(column, descending, self.asked.grouped))

    def action_sort_next(self) -> None:
        """Sort by the next column: by the id, then by the metrics, and then by the others."""
        ordered = sorted(self.columns, key=lambda each: each.name != "run" and not each.metric)
        by_name = {column.name: column for column in ordered}
        self._sort(by_name[next_after(list(by_name), self.asked.column.name)])

    def action_choose_columns(self) -> None:
        """Let the user choose the columns, and keep the choice in the store."""

        def use(names: list[str]) -> None:
            with self.app.changing(), self.app.store.writing() as session:
                preferences.save_columns(session, names)
                self.use_columns(listing.find_columns(session, names, strict=False))
            # The list shows through the dialog.
            dialog.draw_in_turn(self.redraw, dialog.dim)

        with self.app.store.reading() as session:
            known = {c.name: c for c in self.columns} | listing.all_columns(session)
        choices = {name: column.about for name, column in known.items() if name != "run"}
        chosen = [column.name for column in self.columns]
        self.app.push_screen(dialog := ChooseSeveral("Columns", choices, chosen, use))

    def action_choose_metric(self) -> None:
        """Ask for a metric, add it as a column, and sort by it."""

        def show(name: str | None) -> None:
            if name:
                column = listing.metric_column(metrics[name])
                self.use_columns(listing.with_column(self.columns, column))
                self._arrange(Order(column, True, self.asked.grouped))

        with self.app.store.reading() as session:
            metrics = stored_metrics(session)
        choices = metric_choices(metrics.values())
        self.app.push_screen(Choose("Metric", choices, self.rows.order.column.name), show)

    def action_reverse(self) -> None:
        """Reverse the sort order."""
        self._sort(self.asked.column)

    def on_run_table_header_clicked(self, click: RunTable.HeaderClicked) -> None:
        if column := next((each for each in self.columns if each.heading == click.column), None):
            self._sort(column)

    def action_group(self) -> None:
        """Switch between a row for each run and a row for each group of seeds."""
        self._arrange(self.asked._replace(grouped=not self.asked.grouped))
