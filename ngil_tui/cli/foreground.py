"""Train runs one after another while the user waits, and show their progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import typer
from rich.console import Group
from rich.live import Live
from rich.text import Text

from engine.events import Event, Logged, Progressed, Started, TaskFinished
from engine.training.inputs import Datasets
from ngil_tui.analysis.report import Report, load_reports
from ngil_tui.cli.common import INTERRUPTED, RUN_FAILED, console, print_json, print_runs, say
from ngil_tui.common.text import counted
from ngil_tui.jobs.execute import termination_as_interrupt
from ngil_tui.jobs.foreground import Forked, InProcess
from ngil_tui.jobs.recorder import task_line
from ngil_tui.render import runs as render
from ngil_tui.render.text import plain
from store import lifecycle
from store.database import Store
from store.errors import RequestError
from store.references import free_name, label
from store.tables import Run, Status

_LINES_AROUND_HEATMAPS = 9


def train(store: Store, runs: Sequence[Run], datasets: Datasets, as_json: bool) -> None:
    """Train new runs or resume stopped ones, and print each result. Exit with 1 if one fails.

    A new run is stored only when it begins, so an interrupt leaves no run waiting.
    """
    with store.reading() as session:
        for run in runs:
            if run.name is not None:
                free_name(session, run.name, run.id)

    reports: list[Report] = []
    kind = Forked if len(runs) > 1 else InProcess
    with (
        lifecycle.ownership(store) as owner,
        termination_as_interrupt(),
        closing(kind(store, owner, datasets)) as executor,
    ):
        executor.reserve(runs)
        for number, planned in enumerate(runs, 1):
            try:
                run, interrupted = executor.begin(planned), False
            except RequestError as error:
                # Another command has changed the store meanwhile, as by taking the run's name.
                if len(runs) == 1:
                    raise
                say(f"Skipped run {number} of {len(runs)}. {error}", "red")
                continue
            place = f"{number} of {len(runs)}" if len(runs) > 1 else ""
            try:
                with _display(store, run.id, place) as show:
                    executor.train(run, show)
            except KeyboardInterrupt:
                interrupted = True
            reports += load_reports(store, [run.id])
            _print_outcome(reports[-1], as_json)
            if interrupted:
                raise typer.Exit(INTERRUPTED)

    if len(reports) > 1 and not as_json:
        print_runs(store, [report.run.id for report in reports], as_json=False)
    if len(reports) < len(runs) or any(report.run.status != Status.DONE for report in reports):
        raise typer.Exit(RUN_FAILED)


@contextmanager
def _display(store: Store, run_id: int, place: str) -> Iterator[Callable[[Event], None]]:
    """Yield a function that shows events: as a live heatmap on a terminal, or else as lines."""
    err = console(stderr=True)

    def print_line(event: Event) -> None:
        if isinstance(event, Logged):
            say(f"{label(run_id)}: {event.text}")
        elif isinstance(event, Started | TaskFinished):
            run = load_reports(store, [run_id])[0].run
            if isinstance(event, Started):
                say(f"{render.title(run).plain}  {place and f'({place})'}".rstrip())
            else:
                say(f"{label(run_id)}: {task_line(run, event.seconds)}")

    def redraw(event: Event) -> None:
        if isinstance(event, Logged):
            live.console.print(plain(event.text, "dim"))
            return
        report = load_reports(store, [run_id])[0]
        line = render.progress(report.run, len(report.run.tasks))
        losses = event.losses if isinstance(event, Progressed) else {}
        line.append(f" · loss {sum(losses.values()):.4g}" if losses else "", "dim")
        line.append(f" · run {place}" if place else "", "dim")
        shown = render.overview(err, report, height=err.height - _LINES_AROUND_HEATMAPS)
        live.update(Group(shown, Text(), line), refresh=True)

    if not err.is_terminal or err.is_dumb_terminal:
        yield print_line
        return
    with Live(console=err, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield redraw


def _print_outcome(report: Report, as_json: bool) -> None:
    run, out, resume = report.run, console(), f"`ngil resume {report.label}` resumes it."
    if as_json:
        print_json(report.as_json())
    elif report.results:
        out.print(render.overview(out, report), "")
    if run.status == Status.FAILED:
        say(f"{report.label} failed: {run.error}\n`ngil logs {report.label}` has its log.", "red")
    elif run.status == Status.LOST:
        say(f"{report.label} is lost. {run.error} {resume}", "red")
    elif run.status == Status.CANCELLED:
        kept = counted(run.tasks_done, "finished task")
        say(f"{report.label} was stopped, and keeps {kept}. {resume}")
