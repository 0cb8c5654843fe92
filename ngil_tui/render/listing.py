"""Runs as rows of a list."""

from collections.abc import Sequence

from rich.text import Text

from engine.evaluation.metrics import headline_metrics
from ngil_tui.analysis import coverage
from ngil_tui.analysis.marks import caveats
from ngil_tui.common import text
from ngil_tui.render.columns import Column, run_cells
from ngil_tui.render.text import plain
from store.queries import Summary
from store.tables import SLURM, QueueSettings, Status

NOTICE = "#d99a00"
# The first two metrics are never dropped.
_LATER_METRICS = [metric.list_heading for metric in headline_metrics()[2:]]
_DROPPED_WHEN_NARROW = (
    *_LATER_METRICS,
    "time",
    "tags",
    "tasks",
    "protocol",
    "F1",
    "lost",
    "nodes",
    "task",
)
_CUT_WHEN_NARROW = (
    *("name", "worker", "data", "method", "options", "note", "dataset"),
    *("class", "went to", "id", "now", "neighbours", "top features", "command"),
)
_CUT_AT_THE_START = ("class", "went to", "now")
_SHORT_ENOUGH, _SHORTEST_CELL = 32, 6


def natural_widths(rows: Sequence[dict[str, Text]]) -> dict[str, int]:
    """Return the width of each column's longest cell, which is 0 for an empty column."""
    return {column: max(row[column].cell_len for row in rows) for column in rows[0]}


def fit_widths(natural: dict[str, int], room: int | None, *, drop: bool = True) -> dict[str, int]:
    """Return column widths that fit in `room`, or in any width if it is None.

    Empty columns are always left out. If needed, long text is shortened a little, then with `drop`
    the least important columns are left out, and then text is shortened further.
    """
    widths = {column: max(width, len(column)) for column, width in natural.items() if width}
    if room is None:
        return widths

    def excess() -> int:
        return sum(widths.values()) + 2 * (len(widths) - 1) - room

    def shorten(limit: int) -> None:
        cut = [column for column in ("tags", *_CUT_WHEN_NARROW) if column in widths]
        while (over := excess()) > 0 and cut:
            longest, *others = sorted(cut, key=widths.__getitem__, reverse=True)
            if widths[longest] <= limit:
                break
            second = widths[others[0]] - 1 if others else 0
            widths[longest] = max(widths[longest] - over, second, limit)

    shorten(_SHORT_ENOUGH)
    for column in _DROPPED_WHEN_NARROW if drop else ():
        if excess() > 0:
            widths.pop(column, None)
    shorten(_SHORTEST_CELL)
    return widths


def row_line(cells: dict[str, Text], widths: dict[str, int]) -> Text:
    """Return one row as a line, with each cell cut or padded to its column's width."""
    fitted = []
    for column, width in widths.items():
        cell = cells[column].copy()
        # Classes often share the start of a path, as in Databases/Relational.
        if column in _CUT_AT_THE_START and cell.cell_len > width:
            cell = Text("…") + cell[len(cell) - width + 1 :]
        cell.truncate(width, overflow="ellipsis")
        cell.align("right" if cell.justify else "left", width)
        fitted.append(cell)
    return Text("  ").join(fitted)


def list_lines(
    runs: Sequence[Summary], columns: Sequence[Column], room: int | None, *, drop: bool = True
) -> Text:
    """Return a header and a line for each run. A Rich table takes a second for 1,000 rows."""
    rows = [run_cells(run, columns) for run in runs]
    widths = fit_widths(natural_widths(rows), room, drop=drop)
    header = {column: Text(column, "dim", justify=rows[0][column].justify) for column in widths}
    lines = [row_line(row, widths) for row in [header, *rows]]
    notes = caveats(runs) + [coverage.MARK_NOTE] * any(map(coverage.gaps_of, runs))
    return Text("\n").join([*lines, *(Text(note, "dim") for note in notes)])


def queue_state(settings: QueueSettings, active: Sequence[Summary]) -> Text:
    """Return one line with the numbers of running runs, waiting runs and workers."""
    running = sum(run.status == Status.RUNNING for run in active)
    counts = {"running": running, "waiting": len(active) - running}
    parts = [Text("paused", f"bold {NOTICE}")] if settings.paused else []
    parts += [Text(f"{count:,} {state}") for state, count in counts.items() if count]
    return Text(" · ").join([*(parts or [Text("idle")]), _workers(settings)])


def _workers(settings: QueueSettings) -> Text:
    if not settings.scheduler:
        return Text(text.counted(settings.workers, "worker"))
    count = settings.cluster_workers
    if settings.scheduler == SLURM:
        jobs = f"{count or 0} of at most {text.counted(settings.slurm['max_jobs'], 'SLURM job')}"
        return plain(jobs, NOTICE if settings.notices else "")
    who = "cluster" if count is None else text.counted(count, "worker")
    where = settings.scheduler.rpartition("://")[2]
    return plain(f"{who} at {where}", NOTICE if settings.notices else "")
