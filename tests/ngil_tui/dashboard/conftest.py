import string
import time
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
from textual.events import Key
from textual.widgets import Input
from typer.main import get_command

from ngil_tui.cli.app import app
from ngil_tui.dashboard.app import Dashboard

_TEXT = set(string.ascii_letters + string.digits + "-_.,/=")


class User:
    """Someone at the real app, who presses keys and reads the screen."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.lines)

    def line_with(self, text):
        return " ".join(next(line for line in self.lines if text in line).split())

    def is_drawing(self, *groups):
        return any(each.group in ("panes", "fields", *groups) for each in self.app.workers)

    async def press(self, *keys):
        for key, following in pairwise([*keys, ""]):
            # Waiting for the screen after each letter of a text would take most of a test's time.
            if isinstance(self.app.focused, Input) and {key, following} <= _TEXT:
                self.app.post_message(Key(key, key))
            else:
                await self.pilot.press(key)
        await self.pilot.pause()
        while self.is_drawing("compute", "write"):
            await self.pilot.pause()

    async def type(self, text):
        await self.press(*text)

    async def burst(self, *keys):
        """Keys that arrive together, as over a slow link."""
        for key in keys:
            self.app.post_message(Key(key, {"slash": "/"}.get(key, key if len(key) == 1 else None)))
        await self.pilot.pause(0.1)

    async def sees(self, *texts):
        """Wait for all of `texts`, and for the panes. The limit only ends a test that hangs."""
        deadline = time.monotonic() + 60
        while not all(map(self.text.__contains__, texts)) or self.is_drawing():
            assert time.monotonic() < deadline, f"never saw {texts} in\n{self.text}"
            await self.pilot.pause(0.1)


@pytest.fixture
def dashboard(store):
    @asynccontextmanager
    async def opened(size=(80, 24)):
        async with Dashboard(store, get_command(app)).run_test(
            size=size, notifications=True
        ) as pilot:
            await pilot.pause()
            yield User(pilot)

    return opened
