"""Base classes of the screens: the frame, and the keys that act on runs."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.compose import compose
from textual.events import ScreenResume
from textual.widgets import Static

from ngil_tui.common.text import counted, value_text
from ngil_tui.dashboard.live_app import LiveApp
from ngil_tui.dashboard.screens.dialogs import Confirm, EditLabels
from ngil_tui.dashboard.screens.painted import PaintedOnce
from ngil_tui.dashboard.widgets.bars import KeyBar, TopBar
from ngil_tui.dashboard.widgets.heatmaps import HeatmapRow
from ngil_tui.jobs import control
from store import editing, queries
from store.references import label
from store.tables import ACTIVE, RESUMABLE

Found = TypeVar("Found")
_CLONED_AS_TYPED = ("method", "dataset", "protocol", "seed")
_WIDE, _TALL = 170, 42
_NEED_NO_CONTENT = ("escape", "q", "ctrl+q", "1", "2", "3", "4", "T", "question_mark")
_OPENING = "[dim]Opening…[/]"
MOST_COMPARED = 50
"""How many runs can be compared one by one. More are compared as groups."""
BACK = Binding("escape", "app.pop_screen", "Back", tooltip="Go back")
RUN_KEYS = [
    Binding("e", "clone", "Clone", tooltip="Open the form with this run's options"),
    Binding("x", "cancel", "Cancel", tooltip="Stop; finished tasks are kept"),
    Binding("r", "resume", "Resume", tooltip="Queue again from the last finished task"),
    Binding("t", "label", "Label", show=False, tooltip="Edit the name, tags and note"),
]


class LiveScreen(PaintedOnce[None]):
    """A screen with the top bar and the footer, which is redrawn when the store changes."""

    app: LiveApp
    is_built = True
    """A screen with many widgets sets it to False. Its first frame then only says that it opens."""

    def on_resize(self) -> None:
        self._class_by_size()

    def _class_by_size(self) -> None:
        width, height = self.app.size
        sizes = {"-wide": width >= _WIDE, "-tall": height >= _TALL}
        self.update_classes(sizes, update=self.is_mounted)

    def compose(self) -> ComposeResult:
        # Textual's breakpoints apply only after a first layout, so all would be drawn twice.
        self._class_by_size()
        yield TopBar()
        yield from self.body() if self.is_built else [Static(_OPENING, id="opening")]
        yield KeyBar()

    def body(self) -> ComposeResult:
        """Yield the widgets between the top bar and the footer."""
        yield from ()

    def redraw(self) -> None:
        """Update the widgets. Called when the screen is shown, and when the store changes."""

    def targets(self) -> list[int]:
        """Return the ids of the runs that a key or a job acts on."""
        return []

    def main_target(self) -> list[int]:
        """Return the one run that a job for a single run acts on, if there is any."""
        return self.targets()[:1]

    def job_values(self) -> dict[str, str]:
        """Return what a job's form should take from this screen, such as its view, by field."""
        return {}

    def is_loading(self) -> bool:
        """Return whether something that the keys act on is still to come."""
        lacks_cursor = isinstance(self.focused, HeatmapRow) and not self.focused.cursor
        return self.works_on("load") or (lacks_cursor and self.works_on("panes"))

    def is_behind(self, key: str) -> bool:
        is_busy = not self.is_built or self.works_on("write")
        return is_busy or (key not in _NEED_NO_CONTENT and self.is_loading())

    def on_mount(self) -> None:
        self.app.changed.subscribe(self, self._follow)
        if not self.is_built:
            self._build()

    @work(group="fields")
    async def _build(self) -> None:
        await self.painted()
        with self.one_frame():
            await self.query_one("#opening").remove()
            await self.mount_all(compose(self, self.body()), before=self.query_one(KeyBar))
            self.blank_containers([self])
            self.is_built = True
            self.set_focus(self.query(self.AUTO_FOCUS).first())
            self.opened()

    def opened(self) -> None:
        """Fill in the widgets, if they were left out of the first frame."""
        self._follow()

    def on_screen_resume(self, event: ScreenResume) -> None:
        event.refresh_styles &= bool(self.stack_updates)  # A new screen has just been styled.
        self._follow()

    def _follow(self, _: Any = None) -> None:
        if self.is_active and self.is_built:
            self.query_one(TopBar).refresh()
            self.redraw()

    def compute(
        self, find: Callable[[], Found], show: Callable[[Found], None], *, is_slow: bool
    ) -> None:
        """Call `show` with the result of `find`. A later call drops an earlier one's result.

        If it `is_slow`, `find` runs on another thread after the next frame.
        """

        async def in_thread() -> None:
            await self.painted()
            show(await asyncio.to_thread(find))

        self.workers.cancel_group(self, "compute")
        if is_slow:
            self.run_worker(in_thread, group="compute")  # type: ignore[arg-type]
        else:
            show(find())

    @work(group="write")
    async def change(self, doing: str, write: Callable[[], str | None]) -> None:
        """Say what `write` is `doing` to the store, run it on another thread, and tell its result.

        Keys wait for it. It may take seconds, as for thousands of runs.
        """
        app, bar = self.app, self.query_one(TopBar)
        app.doing = doing
        bar.refresh()
        with app.changing():
            try:
                await self.painted()
                if message := await asyncio.to_thread(write):
                    app.tell(message)
            finally:
                app.doing = ""
                bar.refresh()


class ActsOnRuns(LiveScreen):
    """A screen with the actions of `RUN_KEYS`, and those that remove and restore runs."""

    _enabled: tuple[bool, bool] = (False, False)

    def _targets_in(self, states: Sequence[str]) -> list[int]:
        runs = self.app.index.runs
        return [i for i in self.targets() if i in runs and runs[i].status in states]

    def update_footer(self) -> None:
        """Show the cancel and resume keys if they apply. The footer redraws only on a change."""
        enabled = bool(self._targets_in(ACTIVE)), bool(self._targets_in(RESUMABLE))
        if enabled != self._enabled:
            self._enabled = enabled
            self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return {"cancel": self._enabled[0], "resume": self._enabled[1]}.get(action, True)

    def action_clone(self) -> None:
        """Open the form for new runs with the first target's options."""
        if targets := self.targets():
            run = self.app.index.runs[targets[0]]
            chosen = {key: str(run.config[key]) for key in _CLONED_AS_TYPED}
            changes = {key: value_text(value) for key, value in run.changes.items()}
            self.app.open_new_run(chosen | changes, run.id)

    def action_cancel(self) -> None:
        """Cancel the targets that are running or waiting."""
        store, run_ids = self.app.store, self._targets_in(ACTIVE)

        def cancel() -> str:
            stopped = control.cancel(store, run_ids)
            return f"Cancelled {counted(len(stopped), 'run')}. Press r to resume."

        self.change("cancelling…", cancel)

    def action_resume(self) -> None:
        """Queue the stopped targets again."""
        store, run_ids = self.app.store, self._targets_in(RESUMABLE)

        def resume() -> str:
            control.resume(store, run_ids)
            return f"Queued {counted(len(run_ids), 'run')} to resume."

        self.change("queueing…", resume)

    def action_label(self) -> None:
        """Edit the name, tags and note of a single target."""

        def save(name: str, tags: list[str], note: str) -> bool:
            with self.app.changing(), self.app.store.writing() as session:
                run = queries.runs(session, targets)[0]
                editing.rename(session, run, name)
                run.tags, run.note = editing.clean_tags(tags), editing.clean_note(note)
                return True
            return False

        if len(targets := self.targets()) == 1:
            self.app.push_screen(EditLabels(self.app.index.report(targets[0]).run, save))
        elif targets:
            self.app.tell("Label one run at a time here; `ngil tag` takes ranges.")

    def action_remove(self) -> None:
        """Remove the targets, after asking."""

        def remove() -> None:
            with self.app.store.writing() as session:
                editing.remove(session, queries.runs(session, targets))

        def answered(is_confirmed: bool | None) -> None:
            if is_confirmed:
                self.change("removing…", remove)

        if targets := self.targets():
            what = label(targets[0]) if len(targets) == 1 else counted(len(targets), "run")
            question = f"Remove {what}? Pressing u undoes the last removal."
            self.app.push_screen(Confirm(question), answered)

    def action_undo(self) -> None:
        """Restore the runs that were removed last."""

        def undo() -> str:
            with self.app.store.writing() as session:
                return f"Brought back {counted(len(editing.undo_removal(session)), 'run')}."

        self.change("restoring…", undo)
