"""Experiment files, the built-in tables and studies, and exports."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.data.paths import typed_path
from engine.errors import UsageError
from engine.methods.templates import write_method
from engine.studies.catalog import load_experiment
from engine.studies.findings import Sheet
from engine.studies.paper.reading import Paper
from engine.studies.paper.start import write_start
from engine.training.inputs import Datasets
from ngil_tui.analysis.filters import matching_ids
from ngil_tui.analysis.report import load_reports
from ngil_tui.api._common import Home, log, opened, plain_options
from ngil_tui.api._results import Result, RunLike, report_of
from ngil_tui.export import destination, published
from ngil_tui.export.document import Document, format_of
from ngil_tui.jobs import control
from ngil_tui.jobs.planning import Labels
from ngil_tui.render.findings import caption

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class ExperimentResult:
    """The outcome of `experiment`, `reproduce` or `study`."""

    table: "pd.DataFrame"
    """A line for each cell: `table`, `row`, `column`, `mean`, `sd`, `n` and `published`."""
    runs: list[Result]
    notes: list[str]
    """What the tables leave out, such as runs that failed, and what their marks mean."""
    chosen: Sequence[dict[str, Any]] = ()
    """Each search's row, data set, seeds and best options."""
    files: Sequence[Path] = ()


def _frame(sheets: Iterable[Sheet]) -> "pd.DataFrame":
    import pandas as pd

    lines = [
        (sheet.title, row, column, cell.mean, cell.sd, len(cell.by_seed), cell.published)
        for sheet in sheets
        for row, cells in sheet.rows.items()
        for column, cell in cells.items()
    ]
    return pd.DataFrame(lines, columns=["table", "row", "column", "mean", "sd", "n", "published"])


def experiment(
    file: PathLike, *, workers: int | None = None, home: Home = None
) -> ExperimentResult:
    """Run an experiment file through the queue, and write its folder, as `ngil experiment` does."""
    from ngil_tui.experiments.paper.whole import PaperRun

    paper = Paper(typed_path(os.fspath(file)))
    with opened(home) as store:
        job = PaperRun(paper, store, Datasets(log.info))
        control.configure(store, workers=workers or paper.settings.workers)
        outcome = job.finish(lambda: None, log.warning)
        for problem in outcome.problems:
            log.warning("%s", problem)
        runs = list(map(Result, job.reports()))
        return ExperimentResult(
            _frame(job.tables()), runs, outcome.problems, job.chosen(), outcome.files
        )


def estimate_experiment(file: PathLike, *, home: Home = None) -> "pd.DataFrame":
    """Return the table of `ngil experiment --dry-run`: each cell's stored and missing runs."""
    import pandas as pd

    from ngil_tui.experiments.paper.estimate import outlooks

    with opened(home) as store:
        found = outlooks(Paper(typed_path(os.fspath(file))), store, Datasets(log.info))
    return pd.DataFrame([each.as_json() for each in found])


def new_experiment(file: PathLike, like: str | None = None) -> Path:
    """Write a commented experiment file, or one with the rows of the built-in table `like`."""
    return write_start(os.fspath(file), like)


def new_method(file: PathLike, parent: str = "replay") -> Path:
    """Write a working method that inherits from `parent`, as `ngil methods --new` does."""
    return write_method(os.fspath(file), parent)


def reproduce(
    name: str,
    *,
    output: PathLike | None = None,
    workers: int | None = None,
    home: Home = None,
    **options: Any,
) -> ExperimentResult:
    """Run a paper's table, as `ngil reproduce` does.

    An option is one value or a list of several, as in `dataset="cora", seed=range(3)`. `output` is
    a .md or .tex file for the table.
    """
    path = None if output is None else typed_path(os.fspath(output))
    if path and path.suffix.lower() not in published.WRITERS:
        raise UsageError(f"output must end in .md or .tex, but is {path}.")
    return _built_in("reproduce", name, workers, home, options, path)


def study(
    name: str, *, workers: int | None = None, home: Home = None, **options: Any
) -> ExperimentResult:
    """Run one of the studies of `ngil study`. The options are as for `reproduce`."""
    return _built_in("study", name, workers, home, options)


def _built_in(
    command: str,
    name: str,
    workers: int | None,
    home: Home,
    options: dict[str, Any],
    output: Path | None = None,
) -> ExperimentResult:
    from engine.studies.paper.values import as_grid
    from ngil_tui.experiments.running import ExperimentRuns, wait_for

    found, grid = load_experiment(command, name), as_grid(Path("here"), plain_options(options))
    planned = ExperimentRuns(found, found.request(grid, Datasets(log.info)))
    with opened(home) as store:
        control.configure(store, workers=workers)
        added = control.complete(store, planned.plan(Labels(None, [name])), found.expects_failure)
        reports = wait_for(store, [each.run.id for each in added])
        findings = planned.findings(store, reports)
    if output:
        text = published.table_text(findings, caption(name, planned.request), output.suffix)
        with destination.writing(output) as file:
            file.write(text.encode())
    failed = [
        f"{report.label} is {run.status}. {run.error or ''}".strip()
        for report in reports
        if (run := report.run).status != "done" and not found.expects_failure(run.error or "")
    ]
    for problem in failed:
        log.warning("%s", problem)
    notes = [*findings.notes, *failed]
    return ExperimentResult(_frame(findings.sheets), list(map(Result, reports)), notes)


def export(
    runs: str | Iterable[RunLike],
    file: PathLike,
    *,
    figure: str | None = None,
    metrics: str | Sequence[str] = (),
    against: str | None = None,
    across: str | None = None,
    ranks: bool = False,
    view: str | None = None,
    groups: bool | None = None,
    home: Home = None,
) -> Path:
    """Write a table, a figure or a report, in the format of the file's extension.

    `runs` is a filter of `ngil list`, or a list of runs. The rest is as in `ngil export`.
    """
    path = typed_path(os.fspath(file))
    if (form := format_of(None, path)) == "bundle":
        raise UsageError("A bundle is written by the command `ngil export`.")
    names = metrics.split(",") if isinstance(metrics, str) else metrics
    document = Document(form, figure, names, against, view, across, ranks, groups)
    with opened(home) as store:
        if isinstance(runs, str):
            with store.reading() as session:
                ids = matching_ids(session, runs)
            reports = load_reports(store, sorted(ids))
        else:
            reports = [report_of(store, run) for run in runs]
        if not reports:
            raise UsageError("No run is chosen. `runs()` lists them.")
        for report in (report for report in reports if report.results):
            Result(report)._check(view, "test")
        with destination.writing(path, "file") as target:
            target.write(document.content(store, reports, log.warning))
    return path
