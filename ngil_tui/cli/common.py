"""Options and output that all commands share."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from rich.console import Console, RenderableType

from engine.errors import abbreviated
from ngil_tui.common import job_messages
from ngil_tui.common.stdout import results
from ngil_tui.render.text import plain
from store.errors import RequestError, Unwritable

if TYPE_CHECKING:
    from ngil_tui.analysis.report import Report
    from ngil_tui.render.listing import Column
    from store.database import Store

RUN_FAILED, WRONG_USAGE, BAD_DATA, WORSE, INTERRUPTED = 1, 2, 3, 4, 130
_PIPE_WIDTH = 160
Result = TypeVar("Result")

Home = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="The store; by default NGIL_HOME, or your data folder."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
_RUN_FORMS = "run7, 7, a name or last"
OneRun = Annotated[str, typer.Argument(metavar="RUN", help=f"{_RUN_FORMS}.")]
_RUNS = typer.Argument(metavar="RUN", help=f"{_RUN_FORMS}; run3-run9 is a range.")
Runs = Annotated[list[str], _RUNS]
OptionalRuns = Annotated[list[str] | None, _RUNS]


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Treat a closed pipe, as after `| head`, like Ctrl-C, so that a run is cancelled."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        raise KeyboardInterrupt


def console(*, stderr: bool = False) -> Console:
    """Return a console for standard output or error. It does not interpret markup."""
    file = None if stderr else results()
    width = job_messages.width()
    of_job: dict[str, Any] = {"force_terminal": True, "force_interactive": False, "width": width}
    plainly: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji"), False)
    made = _Console(file=file, stderr=stderr, **plainly, **(of_job if width else {}))
    if not made.is_terminal:
        made.width = max(made.width, _PIPE_WIDTH)
    return made


def say(message: str, style: str = "") -> None:
    """Print a message on standard error, so that standard output holds only results."""
    console(stderr=True).print(plain(message, style, lines=True), soft_wrap=True)


def warn(*warnings: str) -> None:
    """Print each warning on standard error."""
    for warning in warnings:
        say(f"Warning: {warning}", "yellow")


def warn_unused(reason: str, flags: dict[str, Any]) -> None:
    """Warn that the flags that were given have no effect. `flags` maps each flag to its value."""
    warn(*(f"{flag} has no effect {reason}." for flag, value in flags.items() if value))


def warn_skipped(asked: Sequence[int], used: Sequence[int], reason: str) -> None:
    """Warn of the runs among `asked` that a command left alone, because they are not in `used`."""
    from store.references import label

    if skipped := sorted(set(asked) - set(used)):
        warn(f"Skipped {abbreviated(list(map(label, skipped)))}: {reason}.")


def print_json(value: Any) -> None:
    """Print `value` as one line of JSON."""
    print(json.dumps(value, allow_nan=False), file=results(), flush=True)


def print_result(result: Result, as_json: bool, render: Callable[[Result], RenderableType]) -> None:
    """Print a command's result as JSON, or else in the form that `render` gives it."""
    if as_json:
        print_json(result)
    else:
        console().print(render(result))


def print_toml(text: str) -> None:
    """Print TOML as UTF-8, whatever the terminal's encoding is."""
    typer.echo(text.encode(errors="replace"), results(), nl=False)


def open_store(home: Path | None) -> "Store":
    """Open the store, update its cached metrics, and mark runs whose process died as lost."""
    from ngil_tui.analysis.upgrade import upgrade_store
    from ngil_tui.jobs.control import refresh
    from store.database import Store

    store = Store(home)
    try:
        upgrade_store(store, say)
        refresh(store)
    except Unwritable as error:
        warn(f"{error} Until then the queue waits, and statuses may be old.")
    return store


def find_reports(store: "Store", references: Sequence[str]) -> list["Report"]:
    """Return the runs that `references` name, such as `run7`, `last` or `run3-run9`."""
    from ngil_tui.analysis.report import load_reports

    return load_reports(store, find_ids(store, references))


def find_ids(store: "Store", references: Sequence[str]) -> list[int]:
    """Return the ids of the runs that `references` name."""
    from store.references import find

    with store.reading() as session:
        return [run.id for run in find(session, references)]


def find_report(store: "Store", reference: str) -> "Report":
    """Return the run that `reference` names. A range of several runs is refused."""
    first, *others = find_reports(store, [reference])
    if others:
        raise RequestError(f"{reference} is {len(others) + 1} runs. Name one, as in {first.label}.")
    return first


def print_runs(
    store: "Store", run_ids: Sequence[int], as_json: bool, columns: Sequence["Column"] = ()
) -> None:
    """Print one line for each run, with `columns` or else the default ones, or a JSON array."""
    from ngil_tui.analysis.report import load_reports
    from ngil_tui.render.listing import default_columns, list_lines
    from store import queries

    if as_json:
        print_json([report.as_json() for report in load_reports(store, run_ids)])
    elif run_ids:
        with store.reading() as session:
            runs = queries.summaries_of(session, run_ids)
        out, usual = console(), default_columns()
        room = out.width if out.is_terminal else None
        is_usual = {each.name for each in columns} >= {each.name for each in usual} or not columns
        out.print(list_lines(runs, columns or usual, room, drop=is_usual), soft_wrap=True)
