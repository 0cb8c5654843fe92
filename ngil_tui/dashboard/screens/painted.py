"""The base of all screens and dialogs, which decides when each is painted.

Painting a large terminal takes 30 ms, so a key has time for one frame. Textual paints after each
step of a layout, and has no public way to prevent that.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

from textual import work
from textual.events import ScreenResume
from textual.messages import Prune
from textual.reactive import Reactive
from textual.screen import Screen
from textual.widget import Widget

Result = TypeVar("Result")
_POLL_SECONDS, _MOST_LAYOUTS = 0.01, 4


class PaintedOnce(Screen[Result]):
    """A screen that is painted once for each key, when its layout has settled."""

    focused: Reactive[Widget | None] = Reactive(None, repaint=False)
    """Widgets show their own focus, so the whole screen need not be painted for it."""
    _is_settling = _is_new = True
    _is_updating = _is_due = _has_moved = False

    def is_behind(self, key: str) -> bool:
        """Return whether `key` must wait, because what it acts on is not shown yet."""
        return False

    def works_on(self, group: str) -> bool:
        """Return whether this screen has a worker of `group`."""
        return any(each.node is self and each.group == group for each in self.workers)

    async def built(self, key: str = "") -> None:
        """Wait until `key`, which may be typed ahead, does what it would do after a pause."""
        while self.is_active and self.is_behind(key):
            await asyncio.sleep(_POLL_SECONDS)

    async def painted(self) -> None:
        """Wait until the terminal has all that has been changed so far."""
        while True:
            was_settling, drawn = self._is_settling, asyncio.Event()
            self.call_after_refresh(drawn.set)
            await drawn.wait()
            if not was_settling:
                return

    # Without a description, Textual would make one of the steps' arguments, which can take seconds.
    @work(exclusive=True, group="panes", description="draw")
    async def draw_in_turn(self, *steps: Callable[[], object]) -> None:
        """Take each of `steps` after a frame, so that a key never waits for more than one."""
        for step in steps:
            await self.painted()
            step()

    @contextmanager
    def one_frame(self) -> Iterator[None]:
        """Paint nothing until the block has ended, and all that it moved has its place."""
        self._is_settling = True
        try:
            yield
        finally:
            self._settle_later(_MOST_LAYOUTS)

    def on_mount(self) -> None:
        self.screen_layout_refresh_signal.subscribe(self, self._note_layout, immediate=True)

    async def on_prune(self, event: Prune) -> None:
        """Stop the workers, which Textual would let go on while it removes their widgets."""
        self.workers.cancel_node(self)

    def _note_layout(self, _: object) -> None:
        self._has_moved = True

    def on_screen_suspend(self) -> None:
        self._is_new = True

    def on_screen_resume(self, event: ScreenResume) -> None:
        self._is_settling = self._is_new = True
        self._settle_later(0)
        self.blank_containers([self])

    def blank_containers(self, widgets: Iterable[Widget]) -> None:
        """Spare Textual the styling of each empty line of the containers in mounted `widgets`."""
        for widget in () if self.app.no_color else widgets:  # It would skip NO_COLOR's filter.
            for each in widget.walk_children(Widget, with_self=True):
                each.BLANK = each.is_container and not any(each.styles.gutter)  # type: ignore[misc]

    def set_class(self, add: bool, *class_names: str, update: bool = True) -> Self:
        """For a zoom, style only the screen. Textual would style all its widgets too."""
        if class_names != ("-maximized-view",):
            return super().set_class(add, *class_names, update=update)
        self.app.stylesheet.apply(super().set_class(add, *class_names, update=False))
        return self

    def _settle_later(self, layouts: int) -> None:
        self._has_moved = False
        self.call_later(self.call_after_refresh, self._settle, layouts)

    def _settle(self, layouts: int) -> None:
        """Paint, unless widgets have yet to answer a layout. Wait for at most `layouts` of them."""
        if self._has_moved and layouts:
            self._settle_later(layouts - 1)
            return
        self._is_settling = False
        if self._is_new and self.is_active:
            self._is_new = False
            self.paint_first()
        else:
            self._compositor_refresh()

    def paint_first(self) -> None:
        """Paint the first frame since the screen came to the top."""
        self.refresh()

    def _on_timer_update(self) -> None:
        self._is_updating, self._is_due = True, False
        super()._on_timer_update()
        self._is_updating = False
        if self._is_due:
            self._compositor_refresh()

    def _compositor_refresh(self) -> None:
        if self._is_updating:
            self._is_due = True
        elif not self.is_active:
            # Textual would paint the screen above anew. This one is painted when it returns.
            self._dirty_widgets.clear()
        elif not (self._is_settling or self._is_new):
            super()._compositor_refresh()
