"""Lists of runs: their columns (facts, metrics and options), and how those fit a width."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text
from sqlmodel import Session

from engine.errors import UsageError, unknown
from engine.evaluation.metrics import FAP, SECONDS, Metric, headline_metrics
from engine.evaluation.seeds import Sample
from ngil_tui.analysis import coverage, marks
from ngil_tui.analysis.filters import stored_metrics
from ngil_tui.analysis.groups import cached_sample, finished_seeds
from ngil_tui.analysis.wording import WITH_SD, amount, explained, formatted
from ngil_tui.common import text
from ngil_tui.render.text import config_line, plain, status_text
from store import selection
from store.queries import Summary
from store.references import label
from store.tables import SLURM, QueueSettings, Status

Cells = dict[str, Text]
_RUNS_SEARCHED_FOR_OPTIONS = 1000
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
    *("name", "row", "worker", "data", "method", "options", "note", "dataset"),
    *("class", "went to", "id", "now", "neighbours", "top features", "command"),
)
_CUT_AT_THE_START = ("class", "went to", "now")
_SHORT_ENOUGH, _SHORTEST_CELL = 32, 6


@dataclass(frozen=True)
class Column:
    """One column. `name` is how users choose it, and `heading` how it is printed."""

    name: str
    heading: str
    about: str
    cell: Callable[[Summary], Text]
    value: Callable[[Summary], Any]
    """What the column is sorted by. Runs for which it is None come last."""
    metric: Metric | None = None
    is_shared: bool = True
    """Whether the seeds of a group have the same value."""


def _fact(
    name: str,
    about: str,
    value: Callable[[Summary], Any],
    cell: Callable[[Summary], Text] | None = None,
    *,
    is_shared: bool = False,
) -> Column:
    return Column(
        name, name, about, cell or (lambda run: plain(value(run) or "")), value, None, is_shared
    )


def _right(content: object) -> Text:
    return Text(str(content), justify="right")


def _method(run: Summary) -> str:
    mark = coverage.MARK if coverage.gaps_of(run) else ""
    return marks.method_name(run) + mark


def _row(run: Summary) -> str | None:
    return "; ".join(dict.fromkeys(row["label"] for row in run.table_rows)) or None


FACTS = {
    each.name: each
    for each in (
        _fact("run", "The run's id.", lambda r: r.id, lambda r: Text(label(r.id))),
        _fact("name", "The name that you gave it.", lambda r: r.name),
        _fact("row", "Its row in an experiment file's table.", _row, is_shared=True),
        _fact("status", "Its state.", lambda r: r.status, lambda r: status_text(r.status)),
        _fact(
            "worker",
            "The cluster's worker that trains it.",
            lambda r: r.worker if r.status == Status.RUNNING else None,
        ),
        _fact("method", "The learner.", _method, is_shared=True),
        _fact("data", "The graph.", lambda r: text.short_name(r.config["dataset"]), is_shared=True),
        _fact("protocol", "The preset.", lambda r: r.config["protocol"], is_shared=True),
        _fact(
            "options",
            "The options that depart from the defaults.",
            lambda r: r.changes_json,
            lambda r: config_line(r.changes),
            is_shared=True,
        ),
        _fact("tags", "Its tags.", lambda r: r.tags, lambda r: plain(", ".join(r.tags), "dim")),
        _fact("note", "Your note.", lambda r: r.note or None),
        _fact("seed", "The seed.", lambda r: r.config["seed"], lambda r: _right(r.config["seed"])),
        _fact(
            "tasks",
            "Its finished tasks, of all.",
            lambda r: r.tasks_done,
            lambda r: _right(f"{r.tasks_done}/{r.task_count}" if r.task_count else ""),
        ),
    )
}


def metric_column(metric: Metric) -> Column:
    """Return the column of a metric's cached value."""

    def cell(run: Summary) -> Text:
        if metric is SECONDS:
            return _right(text.duration(run.seconds) if run.seconds else "")
        value = formatted(run.metrics.get(metric.name), metric.unit)
        return Text(value, "bold" if metric is FAP else "", justify="right")

    heading = "time" if metric is SECONDS else metric.list_heading or metric.name
    about = explained([metric])
    return Column(metric.name, heading, about, cell, lambda r: r.metrics.get(metric.name), metric)


def _option_column(key: str) -> Column:
    def cell(run: Summary) -> Text:
        value = run.config.get(key)
        return plain("" if value is None else text.value_text(value))

    def order(run: Summary) -> tuple[bool, Any] | None:
        # One option can hold numbers in some runs and words in others.
        if (value := run.config.get(key)) is None:
            return None
        return (False, value) if type(value) in (int, float) else (True, text.value_text(value))

    return Column(key, key, f"The option {key}.", cell, order)


def default_columns() -> list[Column]:
    """Return the columns that a list has unless others are chosen."""
    facts = (column for name, column in FACTS.items() if name != "note")
    return [*facts, *map(metric_column, (*headline_metrics(), SECONDS))]


def all_columns(session: Session) -> dict[str, Column]:
    """Return every column by name: the default ones, then the store's other metrics and options."""
    found = {column.name: column for column in (*default_columns(), *FACTS.values())}
    for column in (
        *map(metric_column, stored_metrics(session).values()),
        *map(_option_column, sorted(selection.option_names(session, _RUNS_SEARCHED_FOR_OPTIONS))),
    ):
        found.setdefault(column.name, column)
    return found


def find_columns(session: Session, names: Iterable[str], *, strict: bool = True) -> list[Column]:
    """Return the id's column and those with `names`. If `strict`, an unknown name is refused."""
    facts = FACTS | {name: metric_column(m) for name, m in stored_metrics(session).items()}
    facts["time"] = facts[SECONDS.name]
    keys = dict.fromkeys(["run", *(name.strip().lower().replace("-", "_") for name in names)])
    for key in (key for key in keys if strict and key not in facts):
        if not selection.any_run(session, selection.has_option(key)):
            raise UsageError(
                unknown("column", key, all_columns(session), "Name a metric or an option")
            )
    return [facts.get(key) or _option_column(key) for key in keys]


def with_column(columns: Sequence[Column], column: Column) -> list[Column]:
    """Return `columns` with `column`. A new one goes before the time, if that is last."""
    if any(each.name == column.name for each in columns):
        return list(columns)
    place = len(columns) - 1 if columns[-1].metric is SECONDS else len(columns)
    return [*columns[:place], column, *columns[place:]]


def in_order(values: dict[int, Any], *, descending: bool) -> list[int]:
    """Return the keys in the order of their values. Those without one come last."""
    having = [key for key, value in values.items() if value is not None]
    having.sort(key=values.__getitem__, reverse=descending)
    return having + [key for key, value in values.items() if value is None]


def run_cells(run: Summary, columns: Iterable[Column]) -> Cells:
    """Return a run's cells by heading."""
    return {column.heading: column.cell(run) for column in columns}


def mean_and_sd(sample: Sample, style: str) -> Text:
    """Return a cell with the mean in `style` and a dim ± sd, padded so that the means line up."""
    mean, sd = formatted(sample.mean, sample.unit), ""
    if sample.unit in WITH_SD:
        sd = " " * 6 if sample.sd is None else f" ±{amount(sample.sd, sample.unit):>4}"
    return Text.assemble((mean, style), (sd, "not bold dim"), justify="right")


def group_cells(runs: list[Summary], columns: Sequence[Column]) -> Cells:
    """Return the cells of one experiment's runs, with each metric as mean ± sd over its seeds."""
    group, metrics = finished_seeds(runs), [(c.heading, c.metric) for c in columns if c.metric]
    return {
        "run": Text(label(runs[0].id) + (f" +{len(runs) - 1}" if len(runs) > 1 else "")),
        **run_cells(runs[0], (each for each in columns if each.is_shared and not each.metric)),
        "n": _right(len(group.by_seed)),
        **{h: mean_and_sd(cached_sample(group, m), "bold" if m is FAP else "") for h, m in metrics},
    }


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
    notes = marks.caveats(runs)
    if any(map(coverage.gaps_of, runs)):
        notes.append(coverage.MARK_NOTE)
    return Text("\n").join([*lines, *(Text(note, "dim") for note in notes)])


def queue_state(settings: QueueSettings, active: Sequence[Summary]) -> Text:
    """Return one line with the numbers of running runs, waiting runs and workers."""
    running = [run.status for run in active].count(Status.RUNNING)
    counts = {"running": running, "waiting": len(active) - running}
    parts = [Text("paused", f"bold {NOTICE}")] if settings.paused else []
    parts += [Text(f"{count:,} {state}") for state, count in counts.items() if count]
    return Text(" · ").join([*(parts or [Text("idle")]), workers_text(settings)])


def workers_text(settings: QueueSettings) -> Text:
    """Return how many workers or SLURM jobs there are, and where."""
    if not settings.scheduler:
        return Text(text.counted(settings.workers, "worker"))
    count = settings.cluster_workers
    if settings.scheduler == SLURM:
        jobs = f"{count or 0} of at most {text.counted(settings.slurm['max_jobs'], 'SLURM job')}"
        return plain(jobs, NOTICE if settings.notices else "")
    who = "cluster" if count is None else text.counted(count, "worker")
    where = settings.scheduler.rpartition("://")[2]
    return plain(f"{who} at {where}", NOTICE if settings.notices else "")
