"""Train runs while the user waits, and show their progress."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from engine.events import Event, Logged, Progressed, Started
from engine.training.inputs import Datasets
from ngil_tui.analysis.comparison import in_sections
from ngil_tui.analysis.marks import method_name
from ngil_tui.analysis.report import Report, load_reports
from ngil_tui.cli import common
from ngil_tui.cli.common import INTERRUPTED, RUN_FAILED, console, print_json, say
from ngil_tui.cli.comparing import print_ranking
from ngil_tui.common.text import counted
from ngil_tui.jobs.execute import termination_as_interrupt
from ngil_tui.jobs.foreground import InProcess, InWorkers, Watcher
from ngil_tui.jobs.recorder import PROGRESS_SECONDS
from ngil_tui.render import runs as render
from ngil_tui.render.text import plain
from store import lifecycle
from store.database import Store
from store.references import label, runs_text
from store.tables import Run, Status

_LINES_AROUND_HEATMAPS = 8
_LOWEST_HEATMAP = 4


def train(
    store: Store, runs: Sequence[Run], datasets: Datasets, as_json: bool, workers: int | None = None
) -> list[Report]:
    """Train or resume `workers` runs at a time, and print each result. Exit with 1 if one fails."""
    if len(runs) == 1 and workers not in (None, 1):
        common.warn_unused("on a single run", {"--workers": workers})
    reports = _train(store, runs, datasets, partial(_print_outcome, as_json=as_json), workers or 1)
    if len(reports) > 1 and not as_json:
        print_ranking(in_sections(reports), runs_text(r.run.id for r in reports).split())
    if sum(report.run.status == Status.DONE for report in reports) < len(runs):
        raise typer.Exit(RUN_FAILED)
    return reports


def train_quietly(store: Store, runs: Sequence[Run], datasets: Datasets) -> list[Report]:
    """Train `runs` and return their reports. Only their progress is shown."""
    return _train(store, runs, datasets, _say_why_stopped, 1)


def _train(
    store: Store,
    runs: Sequence[Run],
    datasets: Datasets,
    on_end: Callable[[Report], None],
    workers: int,
) -> list[Report]:
    err, at_once = console(stderr=True), min(workers, len(runs))
    kind = _LiveDisplay if err.is_terminal and not err.is_dumb_terminal else _Lines
    with (
        lifecycle.ownership(store) as owner,
        termination_as_interrupt(),
        closing(kind(store, len(runs), at_once, on_end)) as display,
    ):
        arguments = store, owner, datasets
        trainer = InWorkers(*arguments, at_once) if len(runs) > 1 else InProcess(*arguments)
        try:
            trainer.train_all(runs, display)
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None
    return load_reports(store, list(display.numbers))


class _Lines(Watcher):
    """Prints a line for each start and each finished task, and each result."""

    def __init__(
        self, store: Store, count: int, at_once: int, on_end: Callable[[Report], None]
    ) -> None:
        super().__init__(store, count, say, partial(say, style="red"))
        self.at_once, self.on_end = at_once, on_end

    def stored(self, run_id: int, event: Event) -> None:
        super().stored(run_id, event)
        if isinstance(event, Started):
            place = f"  ({self._place(run_id)})" if self.count > 1 else ""
            say(render.title(self._report(run_id).run).plain + place)

    def ended(self, run_id: int) -> None:
        self.on_end(self._report(run_id))

    def close(self) -> None:
        pass

    def _report(self, run_id: int) -> Report:
        return load_reports(self.store, [run_id])[0]

    def _place(self, run_id: int) -> str:
        return f"{self.numbers[run_id]} of {self.count}"


class _LiveDisplay(_Lines):
    """Shows the heatmaps of the oldest run that is under way, and a line of progress for each."""

    def __init__(
        self, store: Store, count: int, at_once: int, on_end: Callable[[Report], None]
    ) -> None:
        super().__init__(store, count, at_once, on_end)
        self._err = console(stderr=True)
        self._live: Live | None = None
        self._drawn_at = 0.0
        self._shown: dict[int, tuple[Report, Text]] = {}

    def stored(self, run_id: int, event: Event) -> None:
        if isinstance(event, Logged):
            source = f"{label(run_id)}: " if self.at_once > 1 else ""
            if not event.is_detail:
                self._err.print(plain(source + event.text, "dim"))
            return
        report = self._report(run_id)
        self._shown[run_id] = report, self._line(report, event)
        # Each run waits while the display is drawn, so many runs must not draw it more often.
        is_due = time.monotonic() > self._drawn_at + PROGRESS_SECONDS / 2
        if is_due or not self._live or not isinstance(event, Progressed):
            self._draw()

    def ended(self, run_id: int) -> None:
        self.close()
        self._shown.pop(run_id, None)
        super().ended(run_id)
        if self._shown:
            self._draw()

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _line(self, report: Report, event: Event) -> Text:
        run, losses = report.run, event.losses if isinstance(event, Progressed) else {}
        line = render.progress(run, len(run.tasks))
        line.append(f" · loss {sum(losses.values()):.4g}" if losses else "", "dim")
        line.append(f" · run {self._place(run.id)}" if self.count > 1 else "", "dim")
        if self.at_once == 1:
            return line
        method = plain(method_name(run))
        return Text("  ", no_wrap=True).join([Text(report.label, "bold"), line, method])

    def _draw(self) -> None:
        reports, lines = zip(*self._shown.values(), strict=True)
        height = self._err.height - _LINES_AROUND_HEATMAPS - len(lines)
        above: list[RenderableType] = []
        if len(lines) == 1 or height >= _LOWEST_HEATMAP:
            above = [render.overview(self._err, reports[0], height=height), Text()]
        if not self._live:
            self._live = Live(
                console=self._err, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        self._live.update(Group(*above, *lines), refresh=True)
        self._drawn_at = time.monotonic()


def _print_outcome(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(report.as_json())
    elif report.results:
        console().print(render.overview(console(), report), "")
    _say_why_stopped(report)


def _say_why_stopped(report: Report) -> None:
    run, resume = report.run, f"`ngil resume {report.label}` resumes it."
    if run.status == Status.FAILED:
        say(f"{report.label} failed: {run.error}\n`ngil logs {report.label}` has its log.", "red")
    elif run.status == Status.LOST:
        say(f"{report.label} is lost. {run.error} {resume}", "red")
    elif run.status == Status.CANCELLED:
        kept = counted(run.tasks_done, "finished task")
        say(f"{report.label} was stopped, and keeps {kept}. {resume}")
