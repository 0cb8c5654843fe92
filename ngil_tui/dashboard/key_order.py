"""Deliver keys one at a time, so that those typed ahead reach the screen that they are meant for.

Textual sends each key to the widget that has the focus when the key arrives. If an earlier key is
about to open a dialog, the later ones would run as the hot keys of the screen beneath it.
"""

import asyncio
from contextlib import suppress
from typing import Any

from textual.app import App
from textual.events import Event, Key, Paste
from textual.message_pump import MessagePump

_LONGEST_WAIT = 2.0
"""A widget that is removed meanwhile never answers."""


class KeyOrder:
    """Holds back each key of `app` until the one before it has been acted on."""

    def __init__(self, app: App[Any]) -> None:
        self._app, self._waiting = app, asyncio.Queue[Event]()
        self._released: Event | None = None

    def holds(self, event: Event) -> bool:
        """Return whether `event` is a key that must wait. `deliver` then posts it again."""
        if not isinstance(event, Key | Paste) or event.is_forwarded or event is self._released:
            return False
        self._waiting.put_nowait(event)
        return True

    async def deliver(self) -> None:
        """Post the keys in turn, for as long as the app runs."""
        app = self._app
        while True:
            self._released = await self._waiting.get()
            receivers = (app.focused or app.screen).ancestors_with_self
            app.post_message(self._released)
            for receiver in (app, *receivers):
                await _handled_all(receiver)
            if app.screen_stack:
                await _handled_all(app.screen)
                await _handled_all(app)


async def _handled_all(receiver: MessagePump) -> None:
    """Wait until `receiver` has handled the messages that it has now."""
    done = asyncio.Event()
    if receiver.call_later(done.set):
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), _LONGEST_WAIT)
