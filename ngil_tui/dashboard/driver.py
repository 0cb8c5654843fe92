"""Textual's driver for the terminal, with an Escape key that is noticed in time."""

import os
from codecs import getincrementaldecoder
from select import select

from textual._xterm_parser import XTermParser
from textual.constants import ESCAPE_DELAY
from textual.drivers.linux_driver import LinuxDriver

_SEQUENCE_SECONDS = 0.1
"""How long the rest of a key's sequence may take, once it is clear that the key is not Escape."""


class PromptDriver(LinuxDriver):
    """Waits only `ESCDELAY` after an escape. Textual's own driver always waits 100 ms."""

    def run_input_thread(self) -> None:
        parser, decode, text = XTermParser(), getincrementaldecoder("utf-8")("replace").decode, ""
        while not self.exit_event.is_set():
            wait = ESCAPE_DELAY if text.endswith("\x1b") else _SEQUENCE_SECONDS
            if not select([self.fileno], [], [], wait)[0]:
                text, events = "", parser.tick()
            elif data := os.read(self.fileno, 4096):
                events = parser.feed(text) if (text := decode(data)) else ()
            else:
                return
            for event in events:
                self.process_message(event)
