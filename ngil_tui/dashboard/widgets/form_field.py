"""A labelled input on one line."""

import asyncio
import glob
import os
from collections.abc import Mapping
from typing import Any

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.suggester import Suggester, SuggestFromList
from textual.widgets import Input, Label

from ngil_tui.common.text import printable
from ngil_tui.render.text import plain


class _Paths(Suggester):
    """Suggests the first file or folder that starts with what is typed."""

    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)

    async def get_suggestion(self, value: str) -> str | None:
        """Return `value` with the rest of that path."""
        start = os.path.expanduser(value)
        found = await asyncio.to_thread(glob.glob, glob.escape(start) + "*")
        return value + printable(min(found)[len(start) :]) if found else None


class SpaceSharingInput(Input):
    """An input that gets a space only if no priority binding of its screen wants it."""

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return key != "space" and super().check_consume_key(key, character)


class FormField(Horizontal):
    """A label and a text input for the option `key`."""

    def __init__(self, key: str, value: str = "") -> None:
        super().__init__()
        self.key, self.help, self._given = key, "", value
        self.choices: dict[str, str] = {}
        """Each choice, with what is known of it."""
        self.is_list = False
        self.whose = ""
        """The defaults, each with the method or protocol that it comes from."""
        self._label, self.input = Label(plain(key)), SpaceSharingInput(printable(value))
        self.input.cursor_blink = False

    def compose(self) -> ComposeResult:
        yield self._label
        yield self.input

    @property
    def value(self) -> str:
        """The text typed. If it was not edited, the initial value with its control characters."""
        typed = self.input.value
        return self._given if typed == printable(self._given) else typed.strip()

    def describe(self, field: Mapping[str, Any]) -> None:
        """Set the help, the choices and the default from a description of the option."""
        self.help, self.whose, choices = field["help"], field.get("whose", ""), field["choices"]
        self.choices = choices if isinstance(choices, dict) else dict.fromkeys(choices, "")
        self.is_list = field.get("is_list", False)
        self.input.placeholder = printable(field["default"])
        self.input.suggester = (
            _Paths() if field.get("is_path") else SuggestFromList(map(printable, self.choices))
        )

    def on_descendant_focus(self) -> None:
        self._label.add_class("-here")

    def on_descendant_blur(self) -> None:
        self._label.remove_class("-here")
        self.input.scroll_to(x=0, animate=False, force=True)

    def on_click(self) -> None:
        self.input.focus()
