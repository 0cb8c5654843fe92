"""The `experiment` command."""

import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console, Group, RenderableType

from engine.data.paths import typed_path
from engine.errors import UsageError
from ngil_tui.cli import common
from ngil_tui.cli.common import AsJson, Home, console, open_store, print_json, say, warn
from ngil_tui.cli.experiment_options import explain_interrupt
from ngil_tui.cli.flags import option
from ngil_tui.cli.queue import Workers, set_workers
from ngil_tui.common.text import MISSING, counted, duration, short_name
from ngil_tui.render.tables import config_line, table
from ngil_tui.render.text import bar, plain

if TYPE_CHECKING:
    from engine.studies.paper.reading import Paper
    from ngil_tui.experiments.paper.whole import PaperRun
    from store.database import Store

_SHARE_FOR_DRAWING = 0.1


def experiment(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="A TOML file of rows.")
    ] = None,
    new: Annotated[Path | None, option("FILE", "Write a commented file to start from.")] = None,
    like: Annotated[
        str | None,
        option(
            "NAME",
            "With --new: take the rows of this table of `reproduce`.",
            offer="engine.studies.catalog:TABLES",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would run, and roughly how long it takes.")
    ] = False,
    workers: Workers = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Run a paper's whole evaluation from one file, and write its tables and figures.

    It tunes the rows that ask for it, trains every row on each data set and seed, and reuses
    finished runs.
    """
    if (file is None) == (new is None):
        raise UsageError("Give the FILE to run, or --new FILE to write one.")
    if like and new is None:
        raise UsageError("--like goes with --new FILE.")
    if new:
        from engine.studies.paper.start import write_start

        common.warn_unused("with --new", {"--dry-run": dry_run, "--workers": workers})
        written = write_start(new, like)
        if as_json:
            print_json({"file": str(written)})
        say(f"Wrote {new}. Edit it, and then run `ngil experiment {shlex.quote(str(new))}`.")
        return

    from engine.studies.paper.reading import Paper

    assert file
    paper, store = Paper(typed_path(file)), open_store(home)
    if dry_run:
        _estimate(paper, store, workers or paper.settings.workers, as_json)
    else:
        _run(paper, store, workers or paper.settings.workers, as_json)


def _estimate(paper: "Paper", store: "Store", workers: int | None, as_json: bool) -> None:
    from engine.training.inputs import Datasets
    from ngil_tui.experiments.paper.estimate import outlooks
    from ngil_tui.experiments.paper.folder import Folder
    from store import queue

    folder, found = Folder(paper), outlooks(paper, store, Datasets(say))
    if as_json:
        print_json([each.as_json() for each in found])
    else:
        listing = table("row", "data", right=("trials", "stored", "to run", "time"))
        for each in found:
            listing.add_row(
                plain(f"{each.cell.label} ") + config_line(each.cell.swept),
                plain(short_name(each.cell.dataset)),
                *(
                    f"{count:,}" if count else MISSING
                    for count in (each.trials, each.stored, each.missing)
                ),
                "?"
                if each.seconds is None
                else duration(each.seconds)
                if each.missing
                else MISSING,
            )
        console().print(listing)
    with store.reading() as session:
        workers = workers or queue.settings(session).workers
    missing, stored = sum(each.missing for each in found), sum(each.stored for each in found)
    seconds = sum(each.seconds or 0 for each in found) / workers
    rough = f" Training takes roughly {duration(seconds)} with {counted(workers, 'worker')}" * bool(
        seconds
    )
    unknown = ", and the rows with ? add to it" * any(each.seconds is None for each in found)
    say(
        f"At most {counted(missing, 'run')} to train, and {stored:,} stored already."
        + (f"{rough}{unknown}." if rough else "")
        + f" The output goes to {folder.path}."
    )


def _run(paper: "Paper", store: "Store", workers: int | None, as_json: bool) -> None:
    from engine.training.inputs import Datasets
    from ngil_tui.cli.live import LiveReport, announce
    from ngil_tui.experiments.paper.whole import PaperRun

    job, not_before = PaperRun(paper, store, Datasets(say)), 0.0
    set_workers(store, workers)
    job.runs.on_added = announce

    def show() -> None:
        nonlocal not_before
        if live.is_shown and (start := time.monotonic()) >= not_before:
            live.update(Group(*_progress(job), *_tables(job, live.console)))
            not_before = start + (time.monotonic() - start) / _SHARE_FOR_DRAWING

    with explain_interrupt(), LiveReport() as live:
        outcome = job.finish(show, warn)
    if as_json:
        from engine.studies.findings import Findings

        print_json(
            {
                "tables": Findings(job.tables()).as_json()["tables"],
                "chosen": job.chosen(),
                "runs": [{"id": r.label, "status": r.run.status} for r in job.reports()],
                "trained": job.runs.queued,
                "files": list(map(str, outcome.files)),
                "problems": outcome.problems,
            }
        )
    else:
        (out := console()).print(Group(*_tables(job, out, with_captions=True)))
    names = ", ".join(each.name for each in outcome.files if each.parent == job.folder.path)
    say(f"Trained {counted(job.runs.queued, 'run')}. {job.folder.path} has {names}.")
    for problem in outcome.problems:
        say(problem, "red")
    if outcome.problems:
        raise typer.Exit(common.RUN_FAILED)


def _progress(job: "PaperRun") -> list[RenderableType]:
    from store import queries
    from store.tables import ACTIVE

    runs = job.runs
    with runs.store.reading() as session:
        active = {r.id for r in queries.summaries_of(session, runs.all_ids) if r.status in ACTIVE}
    ended = sum(run not in active for ids in runs.run_ids.values() for run in ids)
    counts = [
        (runs.trials_done, runs.trials_planned, "trials"),
        (ended, sum(len(cell.configs) for cell in runs.cells), "runs"),
    ]
    return [bar(done / of, 30) + f" {done:,}/{of:,} {what}" for done, of, what in counts if of]


def _tables(job: "PaperRun", out: Console, *, with_captions: bool = False) -> list[RenderableType]:
    from ngil_tui.render.findings import sheet_tables

    seeds, parts = max(len(cell.configs) for cell in job.runs.cells), list[RenderableType]()
    for sheet in job.tables():
        parts += sheet_tables(sheet, seeds, out.width)
        parts += [plain(sheet.title, "dim")] * with_captions
    return parts
