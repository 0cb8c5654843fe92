"""The application: it polls the store, moves between screens, and holds the global keys."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any, ClassVar

from textual import work
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.signal import Signal

from ngil_tui.common.text import counted, printable
from ngil_tui.dashboard.index import RunIndex
from ngil_tui.dashboard.planner_client import PlannerClient
from ngil_tui.dashboard.screens.dialogs import Help, described_bindings
from ngil_tui.dashboard.themes import DARK, LIGHT
from ngil_tui.jobs import control
from store import locks
from store.database import Store
from store.errors import Busy, RequestError, StoreError
from store.references import label

_POLL_SECONDS = 0.4
_CHECK_SECONDS = 1.5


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
    }
    DEFAULT_MODE = "runs"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("1", "go('runs')", "Runs", show=False, tooltip="Go to the list of runs"),
        Binding("2", "go('queue')", "Queue", show=False, tooltip="Go to the queue"),
        Binding("3", "go('data')", "Data", show=False, tooltip="Go to the data sets"),
        Binding("n", "new_run", "New", tooltip="Queue new runs from a form"),
        Binding("T", "toggle_theme", "Theme", show=False, tooltip="Switch between dark and light"),
        Binding("question_mark", "help", "Help", tooltip="List the keys of this screen"),
        Binding("q", "quit", "Quit", tooltip="Leave the dashboard; runs keep training"),
        Binding("ctrl+q", "quit", show=False, priority=True),
        Binding("ctrl+p", "command_palette", show=False, priority=True),
    ]

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store, self.index, self.planner = store, RunIndex(store), PlannerClient(store)
        # Writes run on the thread that draws, so they must not wait for long.
        store.lock_timeout = locks.USUAL_WAIT
        self.changed: Signal[None] = Signal(self, "changed")
        self.animation_level = "none"
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = DARK.name
        self._store_error = ""

    def on_mount(self) -> None:
        self.set_interval(_POLL_SECONDS, self.poll)
        self.set_interval(_CHECK_SECONDS, lambda: self.index.active and self._check_processes())

    def on_unmount(self) -> None:
        self.planner.close()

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

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Wrap a change to the store: show an error as a notification, and then refresh."""
        try:
            yield
        except (RequestError, StoreError) as error:
            self.tell(str(error), failed=True)
        self.poll()

    def open(self, path: str, *arguments: Any) -> None:
        """Open the screen that `path` names, as in `run:RunScreen`, with `arguments`."""
        self.push_screen(_on_first_use(path)(*arguments))

    async def queue_runs(self, values: dict[str, str], name: str | None = None) -> dict[str, Any]:
        """Queue the grid in `values`, notify the user, and return the planner's reply."""
        reply = await self.planner.ask("queue", values=values, name=name)
        if "error" in reply:
            self.tell(reply["error"], failed=True)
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
    async def queue_first_run(self) -> None:
        """Queue the example run that the empty list offers."""
        self.tell("Starting ReGNN on digits…")
        await self.queue_runs({"method": "regnn"})

    def show_queued(self, run_ids: list[int]) -> None:
        """Leave the form and show the run that it queued, or a list if there are several."""
        if len(run_ids) == 1:
            self.switch_screen(_on_first_use("run:RunScreen")(run_ids[0]))
        else:
            waiting = self.index.active.keys() & set(run_ids)
            self.call_later(self.action_go, "queue" if waiting else "runs")

    async def action_go(self, mode: str) -> None:
        """Close all open screens and switch to `mode`: runs, queue or data."""
        while len(self.screen_stack) > 1:
            await self.pop_screen()
        await self.switch_mode(mode)

    def action_new_run(self) -> None:
        """Open the form for new runs, unless it is open."""
        if self.screen.name != "new":
            self.open("new_run:NewRunScreen")

    def action_toggle_theme(self) -> None:
        """Switch between the dark and the light theme."""
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name

    def action_help(self) -> None:
        """Show the keys of the current screen."""
        self.push_screen(Help(self.screen))

    async def action_quit(self) -> None:
        self.poll()
        active = counted(len(self.index.active), "run")
        message = f"Quitting stops nothing: {active} still running or waiting."
        self.exit(f"{message} See `ngil queue list`." if self.index.active else None)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for node, binding in described_bindings(screen):
            action = partial(self.run_action, binding.action, node)
            yield SystemCommand(binding.description, binding.tooltip, action)
