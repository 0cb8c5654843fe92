"""What the list of runs shows: its rows, the preview, and the line of counts and hints."""

from textual.app import ComposeResult
from textual.containers import Container, Vertical
from textual.widgets import Input, Static

from engine.evaluation.metrics import FAF, FAP
from ngil_tui.analysis.groups import finished_seeds
from ngil_tui.common.text import counted
from ngil_tui.dashboard.rows import Order, Rows
from ngil_tui.dashboard.screens.queue import ActsOnQueue
from ngil_tui.dashboard.widgets.panes import show_texts
from ngil_tui.dashboard.widgets.preview import Preview
from ngil_tui.dashboard.widgets.run_table import RunTable
from ngil_tui.dashboard.widgets.work import WorkLine
from ngil_tui.render import listing
from ngil_tui.render.listing import Cells, Column
from ngil_tui.render.text import plain
from store import preferences
from store.tables import Status

_MOST_AVERAGED = 20
_MARKS = ("† upper bound", "§ task given", "‡ lost test nodes")
_EMPTY = (
    "[b]No runs yet[/]\n\n"
    "[b $primary]c[/]  compare three methods on handwritten digits; it needs no network\n"
    "[b $primary]n[/]  choose methods and a graph yourself\n"
    "[b $primary]I[/]  import a graph of your own\n\n"
    f"[dim]Runs are scored by {FAP.spelt_out}\nand {FAF.spelt_out}.[/]"
)


class ListsRuns(ActsOnQueue):
    """A screen that draws `rows`, and follows the store. `RunsScreen` adds the keys."""

    AUTO_FOCUS = "RunTable"

    def __init__(self) -> None:
        super().__init__("runs")
        self.table = RunTable()
        self.filter = Input(placeholder="method=regnn fap>70", id="filter")
        self.filter.cursor_blink = False
        self.filter_error = ""
        self.columns = listing.default_columns()
        self.rows = Rows(self.app.index, Order()).arranged()
        self.asked = Order()
        """The order that the keys have asked for, which may not be shown yet."""
        self.new_ids: list[int] = []
        """The runs that were last queued here."""
        self._drawn_revision = 0
        """The index's revision that is drawn, or 0 if all rows must be built again."""

    def body(self) -> ComposeResult:
        yield WorkLine(classes="line")
        yield Static(id="notices", classes="notes")
        yield Static(_EMPTY, id="empty")
        error, status = Static(id="filter-error"), Static(id="status", classes="line")
        listed = Vertical(self.filter, error, self.table, status, id="listing")
        yield Container(listed, Preview(), id="body")

    def on_mount(self) -> None:
        self.table.is_led = bool(self.app.index.active)
        with self.app.store.reading() as session:
            if names := preferences.columns(session):
                self.use_columns(listing.find_columns(session, names, strict=False))

    def targets(self) -> list[int]:
        """Return the runs of the marked rows, or else those of the row under the cursor."""
        return self.rows.runs_of(self.table.marked or self.main_target())

    def main_target(self) -> list[int]:
        return [] if self.table.current is None else [self.table.current]

    def use_columns(self, chosen: list[Column]) -> None:
        """Have the next `redraw` show the columns `chosen`."""
        self.columns, self._drawn_revision = chosen, 0

    def use_rows(self, rows: Rows) -> None:
        """Have the next `redraw` show `rows`."""
        if rows.order.grouped != self.rows.order.grouped:
            self.table.marked = {}
        if rows.order.grouped or self.rows.order.grouped:
            self._drawn_revision = 0
        self.rows = rows

    def redraw(self) -> None:
        index, table, body = self.app.index, self.table, self.query_one("#body")
        self.query_one("#empty").display = not index.runs
        if body.display != bool(index.runs):
            body.display = bool(index.runs)
            self.set_focus(table if index.runs else None)
            self.refresh_bindings()
        self.query_one(WorkLine).follow()
        show_texts(self, notices=plain(" ".join(index.settings.notices), listing.NOTICE))
        if self.rows.is_stale(index):
            self.use_rows(Rows(index, self.rows.order).arranged())
        rows, drawn, order = self.rows, self._drawn_revision, self.rows.order
        table.keep_marks(rows.groups if order.grouped else index.runs)
        arrow = "" if rows.has_work_on_top else "▼" if order.descending else "▲"
        changed = [run.id for run in index.changed_since(drawn)] if drawn else None
        table.show(rows.keys, self._cells, {order.column.heading: arrow}, changed)
        self._drawn_revision = index.revision
        if table.is_led and rows.has_work_on_top and rows.keys:
            is_training = index.runs[rows.keys[table.cursor]].status == Status.RUNNING
            table.move_to(table.cursor if is_training else 0, is_led=True)
        self.follow_cursor()

    def _cells(self, key: int) -> Cells:
        if self.rows.groups:
            return listing.group_cells(self.rows.groups[key], self.columns)
        return listing.run_cells(self.app.index.runs[key], self.columns)

    def on_run_table_moved(self) -> None:
        self.follow_cursor()

    def follow_cursor(self) -> None:
        """Preview the run under the cursor, or its group's seeds, and update the last two lines."""
        run_ids, groups = self.main_target(), self.rows.groups
        if groups and run_ids:
            run_ids = [run.id for run in finished_seeds(groups[run_ids[0]]).runs] or run_ids
        self.query_one(Preview).show(self.app.index.reports(run_ids[:_MOST_AVERAGED]), len(run_ids))
        self.update_footer()
        in_view = filter(None, map(self.app.index.runs.get, self.table.keys_in_view()))
        methods = "".join(map(listing.FACTS["method"].value, in_view))
        parts = [*self._counts(), self._hint(), *(each for each in _MARKS if each[0] in methods)]
        line = plain(" · ".join(parts))
        show_texts(self, status=line, **{"filter-error": plain(self.filter_error)})

    def _counts(self) -> list[str]:
        rows, total = len(self.table.keys), counted(len(self.app.index.runs), "run")
        if self.rows.order.grouped:
            state = f"{counted(rows, 'group')} of {total} · mean ± sd over n finished seeds"
        else:
            state = f"{rows:,} of {total}" if self.app.index.filter else total
        if not (marked := self.table.marked):
            return [state]
        hidden = len(marked.keys() - self.table.keys)
        return [state, f"{len(marked):,} marked" + f", {hidden:,} of them hidden" * bool(hidden)]

    def _hint(self) -> str:
        order = self.rows.order
        if self.asked.grouped != order.grouped:
            return "grouping…" if self.asked.grouped else "ungrouping…"
        if self.asked != order:
            return f"sorting by {self.asked.column.heading}…"
        if order.column.metric:
            return order.column.about
        if order.grouped:
            return "c ranks them"
        new = [] if self.table.marked else self.listed_new()
        ranks = f"c ranks the {len(new):,} new · " if new else ""
        if self.app.index.settings.paused:
            return f"{ranks}p starts the queue · K J f reorder"
        if self.app.index.active:
            return f"{ranks}p pauses · K J f reorder · + − workers"
        return f"{ranks}s sorts · C columns"

    def listed_new(self) -> list[int]:
        """Return the runs that were last queued, if they are several and all single runs show."""
        new = list(filter(self.rows.lists, self.new_ids))
        return new if new[1:] and not (self.rows.order.grouped or self.app.index.filter) else []
