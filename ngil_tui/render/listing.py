"""Runs as rows of a list."""

from collections.abc import Sequence

from rich.text import Text

from engine.evaluation.metrics import FAP, SECONDS, Metric, headline_metrics
from engine.evaluation.seeds import Sample
from ngil_tui.analysis import coverage
from ngil_tui.analysis.groups import cached_sample, finished_seeds
from ngil_tui.analysis.report import caveats
from ngil_tui.analysis.wording import WITH_SD, amount, formatted
from ngil_tui.common import text
from ngil_tui.render.tables import config_line
from ngil_tui.render.text import plain, status_text
from store.queries import Summary
from store.references import label
from store.tables import SLURM, QueueSettings, Status

NOTICE = "#d99a00"


def metric_columns() -> dict[str, Metric]:
    """Return the metrics that a list of runs shows, by the heading of their column."""
    return {metric.list_heading: metric for metric in headline_metrics()} | {"time": SECONDS}


def column_of(metric: Metric) -> str:
    """Return the heading of the column that shows `metric` in a list of runs."""
    return "time" if metric is SECONDS else metric.list_heading or metric.name


def _scores(extra: Sequence[Metric]) -> dict[str, Metric]:
    """Return the metrics before the column of time, by heading."""
    return {column_of(m): m for m in (*headline_metrics(), *extra) if m is not SECONDS}


def _style(metric: Metric) -> str:
    return "bold" if metric is FAP else ""


def summary_cells(run: Summary, extra: Sequence[Metric] = ()) -> dict[str, Text]:
    """Return a run's cells by column name, with a column for each of the `extra` metrics."""
    config, mark = run.config, coverage.MARK if coverage.gaps_of(run) else ""
    return {
        "run": Text(label(run.id)),
        "name": plain(run.name or ""),
        "status": status_text(run.status),
        "worker": plain(run.worker or "") if run.status == Status.RUNNING else Text(),
        "method": plain(text.method_name(config, run.upper_bound) + mark),
        "data": plain(text.short_name(config["dataset"])),
        "protocol": plain(config["protocol"]),
        "options": config_line(run.changes),
        "tags": plain(", ".join(run.tags), "dim"),
        "seed": Text(str(config["seed"])),
        "tasks": Text(f"{run.tasks_done}/{run.task_count}" if run.task_count else ""),
        **{
            column: Text(formatted(run.metrics.get(m.name), m.unit), _style(m), justify="right")
            for column, m in _scores(extra).items()
        },
        "time": Text(text.duration(run.seconds) if run.seconds else ""),
    }


_NUMBER_COLUMNS = ("#", "n", "seed", "tasks", *metric_columns())
# The first two metrics are never dropped.
_DROPPED_WHEN_NARROW = (*list(metric_columns())[2:], "tags", "tasks", "protocol")
_CUT_WHEN_NARROW = ("name", "worker", "data", "method", "options")
_LONGEST_CELL, _SHORTEST_CELL = 32, 6


def natural_widths(rows: Sequence[dict[str, Text]]) -> dict[str, int]:
    """Return the width of each column's longest cell, which is 0 for an empty column."""
    return {column: max(row[column].cell_len for row in rows) for column in rows[0]}


def fit_widths(natural: dict[str, int], room: int | None) -> dict[str, int]:
    """Return column widths that fit in `room`, or in any width if it is None.

    Empty columns are always left out. If needed, the least important columns are left out too, and
    then long text is shortened.
    """
    widths = {column: max(width, len(column)) for column, width in natural.items() if width}
    if room is None:
        return widths

    def excess() -> int:
        return sum(widths.values()) + 2 * (len(widths) - 1) - room

    for column in widths.keys() & {"tags", *_CUT_WHEN_NARROW}:
        widths[column] = min(widths[column], _LONGEST_CELL)
    for column in _DROPPED_WHEN_NARROW:
        if excess() > 0:
            widths.pop(column, None)
    cut = [column for column in _CUT_WHEN_NARROW if column in widths]
    while (
        excess() > 0 and cut and widths[widest := max(cut, key=widths.__getitem__)] > _SHORTEST_CELL
    ):
        widths[widest] -= 1
    return widths


def row_line(cells: dict[str, Text], widths: dict[str, int]) -> Text:
    """Return one row as a line, with each cell cut or padded to its column's width."""
    fitted = []
    for column, width in widths.items():
        cell = cells[column].copy()
        cell.truncate(width, overflow="ellipsis")
        cell.align("right" if column in _NUMBER_COLUMNS or cell.justify else "left", width)
        fitted.append(cell)
    return Text("  ").join(fitted)


def list_lines(
    runs: Sequence[Summary], room: int | None = None, extra: Sequence[Metric] = ()
) -> Text:
    """Return a header and a line for each run. A Rich table takes a second for 1,000 rows."""
    rows = [summary_cells(run, extra) for run in runs]
    widths = fit_widths(natural_widths(rows), room)
    header = {column: Text(column, "dim") for column in widths}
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


def mean_and_sd(sample: Sample, style: str) -> Text:
    """Return a cell with the mean in `style` and a dim ± sd, padded so that the means line up."""
    has_sd = sample.sd is not None and sample.unit in WITH_SD
    sd = f" ±{amount(sample.sd, sample.unit):>4}" if has_sd else " " * 6
    mean = formatted(sample.mean, sample.unit)
    return Text.assemble((mean, style), (sd, "not bold dim"), justify="right")


def group_cells(runs: list[Summary], extra: Sequence[Metric] = ()) -> dict[str, Text]:
    """Return the cells of one experiment's runs, with each score as mean ± sd over its seeds."""
    group, cells = finished_seeds(runs), summary_cells(runs[0])
    seconds = cached_sample(group, SECONDS).mean
    return {
        "run": Text(label(runs[0].id) + (f" +{len(runs) - 1}" if len(runs) > 1 else "")),
        **{column: cells[column] for column in ("method", "data", "protocol", "options")},
        "n": Text(str(len(group.by_seed))),
        **{
            column: mean_and_sd(cached_sample(group, m), _style(m))
            for column, m in _scores(extra).items()
        },
        "time": Text("" if seconds is None else text.duration(seconds)),
    }
