"""The application: its themes, its global keys, and the ways from one screen to another."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from textual import work
from textual.binding import Binding, BindingType
from textual.css.stylesheet import Stylesheet
from textual.events import Event, Key, Paste
from textual.message_pump import MessagePump
from textual.theme import Theme

from ngil_tui.common.text import counted
from ngil_tui.dashboard.commands import JOBS
from ngil_tui.dashboard.driver import PromptDriver
from ngil_tui.dashboard.garbage import Collector
from ngil_tui.dashboard.live_app import LiveApp
from ngil_tui.dashboard.screens.base import LiveScreen
from ngil_tui.dashboard.screens.browse import DataScreen, MethodsScreen
from ngil_tui.dashboard.screens.choose import Choose
from ngil_tui.dashboard.screens.compare import CompareScreen
from ngil_tui.dashboard.screens.dialogs import Confirm, Dialog, Help, described_bindings
from ngil_tui.dashboard.screens.jobs import JobForm, JobsScreen
from ngil_tui.dashboard.screens.new_run import NEW_RUN, NewRunScreen
from ngil_tui.dashboard.screens.painted import PaintedOnce
from ngil_tui.dashboard.screens.run import RunScreen
from ngil_tui.dashboard.screens.runs import RunsScreen
from store.database import Store
from store.references import runs_text

_IMPORT_AFTER_SECONDS = 1.5
_LONGEST_KEY_WAIT, _LONGEST_BUILDING = 2.0, 30.0
"""A widget that is removed meanwhile never answers."""
_OF_SCREEN = ("view", "against")
"""The fields of a job that belong to the runs it was opened on, and so are not kept."""
_DARK = Theme(
    name="ngil-dark",
    primary="#5fb3d9",
    secondary="#7f8a99",
    accent="#f2b84b",
    warning="#f2b84b",
    error="#f0805f",
    success="#4cc49a",
    foreground="#dde2e8",
    background="#12161c",
    surface="#1a2029",
    panel="#252d39",
    variables={"footer-background": "#1a2029", "footer-key-foreground": "#5fb3d9"},
)
_LIGHT = Theme(
    name="ngil-light",
    primary="#13679a",
    secondary="#66707d",
    accent="#a85e00",
    warning="#a85e00",
    error="#b8391a",
    success="#14795a",
    foreground="#1d232b",
    background="#ffffff",
    surface="#f0f2f5",
    panel="#dde2e8",
    dark=False,
    variables={"footer-background": "#f0f2f5", "footer-key-foreground": "#13679a"},
)


class Dashboard(LiveApp):
    """What `ngil tui` shows."""

    TITLE = "ngil"
    CSS_PATH = "styles.tcss"
    MODES: ClassVar = {
        "runs": RunsScreen,
        "jobs": JobsScreen,
        "data": DataScreen,
        "methods": MethodsScreen,
    }
    DEFAULT_MODE = "runs"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("1", "go('runs')", "Runs", show=False, tooltip="Go to the runs and the queue"),
        Binding("2", "go('jobs')", "Jobs", show=False, tooltip="Go to the jobs and their output"),
        Binding("3", "go('data')", "Data", show=False, tooltip="Go to the data sets"),
        Binding(
            "4", "go('methods')", "Methods", show=False, tooltip="Browse methods and protocols"
        ),
        Binding("n", "new_run", "New", tooltip="Queue new runs from a form"),
        Binding(
            "colon", "choose_job", "Start…", tooltip="Start a job, such as an export or a search"
        ),
        *(
            Binding(job.key, f"job({name!r})", job.title, show=False, tooltip=job.about)
            for name, job in JOBS.items()
            if job.key
        ),
        Binding("R", "review", "Review", show=False, tooltip="Accept or correct a run's labels"),
        Binding("T", "toggle_theme", "Theme", show=False, tooltip="Switch between dark and light"),
        Binding("question_mark", "help", "Help", tooltip="List the keys of this screen"),
        Binding("q", "quit", "Quit", tooltip="Leave the dashboard; runs keep training"),
        Binding("ctrl+q", "quit", show=False, priority=True),
        Binding("ctrl+p", "command_palette", show=False, priority=True),
    ]

    def __init__(self, store: Store, command_tree: Any) -> None:
        super().__init__(store, command_tree)
        self._keys = asyncio.Queue[Event]()
        self._released: Event | None = None
        self._collector = Collector()
        self._sheets: dict[str, Stylesheet] = {}
        self.driver_class, self.animation_level = PromptDriver, "none"
        self.register_theme(_DARK)
        self.register_theme(_LIGHT)
        self.theme = _DARK.name

    def refresh_css(self, animate: bool = True) -> None:
        """Keep each theme's styles. Textual would parse them for each switch, and each new mode."""
        sheet = self._sheets.setdefault(self.theme, Stylesheet(variables=self.get_css_variables()))
        if sheet is not self.stylesheet:
            for place, (css, is_default, tie_breaker, scope) in self.stylesheet.source.items():
                sheet.add_source(css, place, is_default, tie_breaker, scope)
            self.stylesheet = sheet
            sheet.update_nodes([self])
            for screen in self.screen_stack:
                sheet.update(screen)

    def delay_update(self, delay: float = 0) -> None:
        """Textual would paint nothing for 50 ms in a new mode. `PaintedOnce` knows when to."""

    def on_mount(self) -> None:
        self.run_worker(self._deliver_keys(), group="keys")
        self.set_timer(_IMPORT_AFTER_SECONDS, self._import_ahead)

    async def on_event(self, event: Event) -> None:
        is_new_key = isinstance(event, Key | Paste) and not event.is_forwarded
        if is_new_key and event is not self._released:
            self._keys.put_nowait(event)
        else:
            await super().on_event(event)

    async def _deliver_keys(self) -> None:
        with self._collector:
            while True:
                await self.deliver(await self._keys.get())

    async def deliver(self, key: Event) -> None:
        """Post `key` again, and wait until it has been acted on.

        Textual sends a key to the widget that has the focus when it arrives. If an earlier key is
        about to open a dialog, those typed ahead would run as hot keys of the screen beneath it.
        """
        with suppress(TimeoutError):
            name = key.key if isinstance(key, Key) else ""
            await asyncio.wait_for(self._top.built(name), _LONGEST_BUILDING)
        self._released, receivers = key, (self.focused or self.screen).ancestors_with_self
        self._collector.hold()
        with self._top.one_frame():
            self.post_message(key)
            for receiver in (self, *receivers):
                await _handled_all(receiver)
            if self.screen_stack:
                await _handled_all(self.screen)
                await _handled_all(self)
        if self.screen_stack:
            self._collector.resume_after(self._top.painted)

    @property
    def _top(self) -> PaintedOnce[Any]:
        assert isinstance(self.screen, PaintedOnce)
        return self.screen

    @work(thread=True)
    def _import_ahead(self) -> None:
        """Import the plotting library while the user reads the list."""
        import plotext  # noqa: F401

    def show_runs(self, run_ids: list[int], *, pooled: bool = False, replace: bool = False) -> None:
        screen = RunScreen(run_ids[0]) if len(run_ids) == 1 else CompareScreen(run_ids, pooled)
        self.open(screen, replace=replace)

    async def show_training(self, run_ids: list[int]) -> None:
        self.poll()
        await self.action_go("runs")
        assert isinstance(self.screen, RunsScreen)
        self.screen.watch_training(run_ids)

    def open_new_run(self, values: dict[str, str] | None, cloned: int | None = None) -> None:
        self.open(NewRunScreen(values, cloned))

    def show_jobs(self, *, replace: bool) -> None:
        self.open(JobsScreen(), replace=replace)

    def action_choose_job(self) -> None:
        """List the jobs, and open the form of the chosen one."""
        names = {job.title: name for name, job in JOBS.items()}
        choices = Choose("Start", {job.title: job.about for job in JOBS.values()})
        self.push_screen(choices, lambda title: self.action_job(names[title]) if title else None)

    def action_job(self, name: str) -> None:
        """Open the form of a job, with what was last typed there and the runs of this screen."""
        job, screen = JOBS[name], self.screen
        draft = self.drafts.get(job.title, {})
        values = {key: text for key, text in draft.items() if key not in _OF_SCREEN}
        if isinstance(screen, LiveScreen):
            values |= screen.job_values()
            if (graph := values.pop("graph", None)) and job.on_graph:
                values[job.first[0]] = graph
            run_ids = screen.main_target() if job.runs == "run" else screen.targets()
            if job.runs and run_ids:
                values[job.runs] = runs_text(run_ids)
        self.open(JobForm(name, values))

    def action_new_run(self) -> None:
        """Open the form for new runs, with what was last typed there."""
        self.open_new_run(self.drafts.get(NEW_RUN))

    def action_review(self) -> None:
        """Open the review of the run under the cursor."""
        from ngil_tui.dashboard.screens.review import ReviewScreen

        if isinstance(self.screen, LiveScreen) and (run_ids := self.screen.main_target()):
            self.open(ReviewScreen(run_ids[0]), replace=isinstance(self.screen, ReviewScreen))
        else:
            self.tell("Put the cursor on a run first.")

    def action_toggle_theme(self) -> None:
        """Switch between the dark and the light theme."""
        self.theme = _LIGHT.name if self.current_theme.dark else _DARK.name

    def action_help(self) -> None:
        """Show the keys of the current screen."""
        self.push_screen(Help(self.screen))

    async def action_quit(self) -> None:
        running = sum(job.is_running for job in self.jobs)
        if running and not isinstance(self.screen, Confirm):
            jobs = counted(running, "job")
            question = f"Quit, and stop {jobs}? The runs that are queued keep training."
            self.push_screen(Confirm(question), lambda yes: self._leave() if yes else None)
        else:
            self._leave()

    def _leave(self) -> None:
        self.poll()
        active = counted(len(self.index.active), "run")
        message = f"Quitting stops nothing: {active} still running or waiting."
        self.exit(f"{message} See `ngil queue list`." if self.index.active else None)

    def action_command_palette(self) -> None:
        """List the keys of this screen and the jobs, and do what is chosen."""
        commands: dict[str, tuple[str, Callable[[], object]]] = {
            binding.description: (binding.tooltip, partial(self.run_action, binding.action, node))
            for node, binding in described_bindings(self.screen)
        }
        for name, job in JOBS.items():
            commands.setdefault(job.title, (job.about, partial(self.action_job, name)))

        def run(title: str | None) -> None:
            if title:
                self.call_later(commands[title][1])

        if not isinstance(self.screen, Dialog):
            choices = {title: about for title, (about, _) in commands.items()}
            self.push_screen(Choose("Commands", choices), run)


async def _handled_all(receiver: MessagePump) -> None:
    """Wait until `receiver` has handled the messages that it has now."""
    done = asyncio.Event()
    if receiver.call_later(done.set):
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), _LONGEST_KEY_WAIT)
