"""The application: it polls the store, moves between screens, and holds the global keys."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any, ClassVar

from textual import work
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.events import Event
from textual.screen import Screen
from textual.signal import Signal

from engine.errors import UsageError
from ngil_tui.common.text import counted, printable
from ngil_tui.dashboard.commands.catalog import JOBS
from ngil_tui.dashboard.commands.started import Jobs
from ngil_tui.dashboard.index import RunIndex
from ngil_tui.dashboard.key_order import KeyOrder
from ngil_tui.dashboard.planner_client import PlannerClient
from ngil_tui.dashboard.screens.dialogs import Confirm, Help, described_bindings
from ngil_tui.dashboard.themes import DARK, LIGHT
from ngil_tui.jobs import control
from store import locks
from store.database import Store
from store.errors import Busy, RequestError, StoreError
from store.references import label

_POLL_SECONDS = 0.4
_CHECK_SECONDS = 1.5
_EXPLANATION_SECONDS = 3


def _on_first_use(path: str) -> Callable[..., Screen[Any]]:
    """Return a factory that imports a screen only when it is opened, for a quick start."""
    return lambda *arguments: resolve_name(f"ngil_tui.dashboard.screens.{path}")(*arguments)


class Dashboard(App[str]):
    """The Textual app. Its result is a message to print after it exits."""

    TITLE = "ngil"
    CSS_PATH = "styles.tcss"
    MODES: ClassVar = {
        "runs": _on_first_use("runs:RunsScreen"),
        "queue": _on_first_use("queue:QueueScreen"),
        "data": _on_first_use("data:DataScreen"),
        "methods": _on_first_use("methods:MethodsScreen"),
        "jobs": _on_first_use("jobs:JobsScreen"),
    }
    DEFAULT_MODE = "runs"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("1", "go('runs')", "Runs", show=False, tooltip="Go to the list of runs"),
        Binding("2", "go('queue')", "Queue", show=False, tooltip="Go to the queue"),
        Binding("3", "go('data')", "Data", show=False, tooltip="Go to the data sets"),
        Binding(
            "4", "go('methods')", "Methods", show=False, tooltip="Browse methods and protocols"
        ),
        Binding("5", "go('jobs')", "Jobs", show=False, tooltip="Go to the jobs and their output"),
        Binding("n", "new_run", "New", tooltip="Queue new runs from a form"),
        Binding(
            "colon", "choose_job", "Jobs", tooltip="Choose a job, such as an export or a search"
        ),
        *(
            Binding(job.key, f"job({name!r})", job.title, show=False, tooltip=job.about)
            for name, job in JOBS.items()
            if job.key
        ),
        Binding("T", "toggle_theme", "Theme", show=False, tooltip="Switch between dark and light"),
        Binding("question_mark", "help", "Help", tooltip="List the keys of this screen"),
        Binding("q", "quit", "Quit", tooltip="Leave the dashboard; runs keep training"),
        Binding("ctrl+q", "quit", show=False, priority=True),
        Binding("ctrl+p", "command_palette", show=False, priority=True),
    ]

    def __init__(self, store: Store, command_tree: Any) -> None:
        """`command_tree` is Click's `ngil` command, from which the jobs' forms are made."""
        super().__init__()
        self.command_tree, self.jobs = command_tree, Jobs(self)
        self._key_order = KeyOrder(self)
        self.drafts: dict[str, dict[str, str]] = {}
        """What was last typed in each form, by its heading."""
        self.store, self.index, self.planner = store, RunIndex(store), PlannerClient(store)
        # Writes run on the thread that draws, so they must not wait for long.
        store.lock_timeout = locks.USUAL_WAIT
        self.changed: Signal[None] = Signal(self, "changed")
        self.animation_level = "none"
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = DARK.name
        self._store_error = ""

    async def on_event(self, event: Event) -> None:
        if not self._key_order.holds(event):
            await super().on_event(event)

    def on_mount(self) -> None:
        self.run_worker(self._key_order.deliver(), group="keys")
        self.set_timer(_CHECK_SECONDS, self._import_charts)
        self.set_interval(_POLL_SECONDS, self.poll)
        self.set_interval(_CHECK_SECONDS, lambda: self.index.active and self._check_processes())

    async def on_unmount(self) -> None:
        await asyncio.gather(self.planner.close(), *(job.stop() for job in self.jobs.running))

    @work(thread=True)
    def _import_charts(self) -> None:
        """Import the run's screen while the user reads the list, so that it then opens quickly."""
        resolve_name("ngil_tui.dashboard.screens.run")

    def poll(self) -> None:
        """Read the store's changes and notify the screens. Show a store error only once."""
        try:
            if self.index.refresh():
                self.changed.publish(None)
        except StoreError as error:
            self._tell_once(error)

    def _tell_once(self, error: StoreError) -> None:
        if str(error) != self._store_error:
            self.tell(str(error), failed=True)
        self._store_error = str(error)

    @work(thread=True)
    def _check_processes(self) -> None:
        with suppress(StoreError):
            try:
                self.store.check_write_lock()
                control.refresh(self.store)
            except Busy as error:
                self.call_later(self._tell_once, error)

    def tell(self, message: str, *, failed: bool = False) -> None:
        """Show a notification, in the error style if `failed`."""
        severity: Any = "error" if failed else "information"
        self.notify(printable(message, lines=True), severity=severity, markup=False)

    def explain(self, sentence: str) -> None:
        """Show a short explanation, in place of any earlier notification."""
        self.clear_notifications()
        self.notify(sentence, timeout=_EXPLANATION_SECONDS, markup=False)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Wrap a change to the store: show an error as a notification, and then refresh."""
        try:
            yield
        except (RequestError, StoreError, UsageError) as error:
            self.tell(str(error), failed=True)
        self.poll()

    def open(self, path: str, *arguments: Any, replace: bool = False) -> None:
        """Open the screen that `path` names, as in `run:RunScreen`, with `arguments`.

        With `replace`, it takes the place of the present screen.
        """
        screen = _on_first_use(path)(*arguments)
        self.switch_screen(screen) if replace else self.push_screen(screen)

    def action_choose_job(self) -> None:
        """List the jobs, and open the form of the chosen one."""
        self.jobs.choose()

    def action_job(self, name: str) -> None:
        """Open the form of the job `name`."""
        self.jobs.open_form(name)

    async def queue_runs(self, values: dict[str, str], name: str | None = None) -> dict[str, Any]:
        """Queue the grid in `values`, notify the user, and return the planner's reply."""
        reply = await self.planner.ask("queue", values=values, name=name)
        if "error" in reply:
            self.tell(reply["error"], failed=True)
        if "new" not in reply:
            return reply
        self.poll()
        message = f"Queued {counted(len(reply['new']), 'run')}."
        if reply["existing"]:
            message += f" Already there: {', '.join(map(label, reply['existing']))}."
            message += " The name was not given to those." if name else ""
        if self.index.settings.paused:
            message += " The queue is paused. Press 2 and then p to start it."
        self.tell(message)
        return reply

    @work
    async def queue_example(self, *, compare: bool) -> None:
        """Queue the run, or the comparison, that the empty list offers."""
        values = (
            {"method": "bare,er-random,regnn", "seed": "0-2"} if compare else {"method": "regnn"}
        )
        self.tell(f"Starting {values['method'].replace(',', ', ')} on digits…")
        reply = await self.queue_runs(values)
        if compare and reply.get("new") and self.screen.name == "runs":
            self.open("compare_groups:GroupsScreen", reply["new"])

    def show_queued(self, run_ids: list[int]) -> None:
        """Leave the form and show the run that it queued, or a list if there are several."""
        if len(run_ids) == 1:
            self.open("run:RunScreen", run_ids[0], replace=True)
        else:
            waiting = self.index.active.keys() & set(run_ids)
            self.call_later(self.action_go, "queue" if waiting else "runs")

    async def action_go(self, mode: str) -> None:
        """Close all open screens and switch to `mode`, which is one of `MODES`."""
        while len(self.screen_stack) > 1:
            await self.pop_screen()
        await self.switch_mode(mode)

    def action_new_run(self) -> None:
        """Open the form for new runs, with what was last typed there."""
        self.open("new_run:NewRunScreen", self.drafts.get("New run"))

    def action_toggle_theme(self) -> None:
        """Switch between the dark and the light theme."""
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name

    def action_help(self) -> None:
        """Show the keys of the current screen."""
        self.push_screen(Help(self.screen))

    async def action_quit(self) -> None:
        running = counted(len(self.jobs.running), "job")
        if self.jobs.running and not isinstance(self.screen, Confirm):
            question = f"Quit, and stop {running}? The runs that are queued keep training."
            self.push_screen(Confirm(question), lambda yes: self._leave() if yes else None)
        else:
            self._leave()

    def _leave(self) -> None:
        self.poll()
        active = counted(len(self.index.active), "run")
        message = f"Quitting stops nothing: {active} still running or waiting."
        self.exit(f"{message} See `ngil queue list`." if self.index.active else None)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for node, binding in described_bindings(screen):
            action = partial(self.run_action, binding.action, node)
            yield SystemCommand(binding.description, binding.tooltip, action)
        for name, job in JOBS.items():
            if not job.key:
                yield SystemCommand(job.title, job.about, partial(self.action_job, name))
