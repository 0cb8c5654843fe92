"""Options and output that all commands share."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from ngil_tui.render.text import plain

if TYPE_CHECKING:
    from ngil_tui.analysis.report import Report
    from store.database import Store

RUN_FAILED, WRONG_USAGE, BAD_DATA, INTERRUPTED = 1, 2, 3, 130
_PIPE_WIDTH = 160

Home = Annotated[
    Path | None,
    typer.Option(
        "--home", metavar="FOLDER", help="The store; NGIL_HOME, or else your data folder."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_RUN_FORMS = "run7, 7, a name or last"
OneRun = Annotated[str, typer.Argument(metavar="RUN", help=f"{_RUN_FORMS}.")]
_RUNS = typer.Argument(metavar="RUN", help=f"{_RUN_FORMS}; run3-run9 is a range.")
Runs = Annotated[list[str], _RUNS]
OptionalRuns = Annotated[list[str] | None, _RUNS]


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The reader has gone, as after `| head`: stop as for Ctrl-C, which a run records."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        raise KeyboardInterrupt


def console(*, stderr: bool = False) -> Console:
    made = _Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = max(made.width, _PIPE_WIDTH)
    return made


def say(message: str, style: str = "") -> None:
    """Tell the user something that is not a result."""
    console(stderr=True).print(plain(message, style, lines=True), soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def print_toml(text: str) -> None:
    """TOML is UTF-8, whatever the terminal is."""
    typer.echo(text.encode(errors="replace"), nl=False)


def open_store(home: Path | None) -> "Store":
    """The store, with the statuses of its runs made true."""
    from ngil_tui.analysis import metric_cache
    from ngil_tui.jobs.control import refresh
    from store.database import Store
    from store.errors import Unwritable

    store = Store(home)
    try:
        metric_cache.refresh(store, say)
        refresh(store)
    except Unwritable as error:
        say(f"Warning: {error} Until then the queue waits, and statuses may be old.", "yellow")
    return store


def find_reports(store: "Store", references: Sequence[str]) -> list["Report"]:
    from ngil_tui.analysis.report import reports_of
    from store.references import find

    with store.reading() as session:
        return reports_of(session, find(session, references))


def find_ids(store: "Store", references: Sequence[str]) -> list[int]:
    from store.references import find

    with store.reading() as session:
        return [run.id for run in find(session, references)]


def find_report(store: "Store", reference: str) -> "Report":
    from store.errors import RequestError

    first, *others = find_reports(store, [reference])
    if others:
        raise RequestError(f"{reference} is {len(others) + 1} runs. Name one, as in {first.label}.")
    return first


def print_runs(store: "Store", run_ids: Sequence[int], as_json: bool) -> None:
    """A line a run, or a JSON array of them."""
    from ngil_tui.analysis.report import load_reports
    from ngil_tui.render.listing import list_lines
    from store import queries

    if as_json:
        print_json([report.as_json() for report in load_reports(store, run_ids)])
    elif run_ids:
        with store.reading() as session:
            runs = queries.summaries_of(session, run_ids)
        out = console()
        out.print(list_lines(runs, out.width if out.is_terminal else None), soft_wrap=True)
