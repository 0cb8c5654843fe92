"""The driver reads the keys that Textual's own would read."""

import asyncio
import os
import signal
import sys
from types import SimpleNamespace

import pytest
from textual import constants

from ngil_tui.dashboard import driver


@pytest.mark.parametrize(
    ("pieces", "keys", "short_waits"),
    [
        ([b"\x1b", None, b"j"], ["escape", "j"], [1]),
        ([b"\x1b", b"[A"], ["up"], [1]),
        ([b"\x1b[", b"6", b"~\xc3", b"\xa9"], ["pagedown", "é"], []),
        ([b"\xc3", b"\xa9"], ["é"], []),
    ],
)
async def test_only_a_lone_escape_has_a_short_wait(monkeypatch, pieces, keys, short_waits):
    """A piece that is None does not arrive in time."""
    (reading, writing), coming, waits, read = os.pipe(), iter(pieces), [], []

    def select(files, _, __, wait):
        waits.append(wait)
        if piece := next(coming, b""):
            os.write(writing, piece)
        elif piece is not None:
            os.close(writing)
        return ([] if piece is None else files), [], []

    monkeypatch.setattr(driver, "select", select)
    for module in (constants, driver):
        monkeypatch.setattr(module, "ESCAPE_DELAY", 0)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with os.fdopen(reading) as stdin:
        monkeypatch.setattr(sys, "__stdin__", stdin)
        prompt = driver.PromptDriver(SimpleNamespace(call_later=pytest.fail))
        prompt.process_message = read.append
        await asyncio.to_thread(prompt._run_input_thread)  # This is what Textual starts.
    assert [each.key for each in read] == keys
    assert [n for n, wait in enumerate(waits) if wait < 0.1] == short_waits
