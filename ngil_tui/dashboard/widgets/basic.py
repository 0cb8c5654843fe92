"""Helpers that several screens use."""

from collections.abc import Sequence
from typing import Any, TypeVar

from rich.text import Text
from textual.containers import VerticalScroll
from textual.widget import Widget
from textual.widgets import Static

Item = TypeVar("Item")


def pane(name: str, title: str, *children: Widget, subtitle: str = "", **arguments: Any) -> Widget:
    """Return a scrolling pane with a titled border. Without `children` it holds one `Static`."""
    made = VerticalScroll(*children or [Static()], id=name, classes="pane", **arguments)
    made.border_title, made.border_subtitle = title, subtitle
    return made


def show_texts(parent: Widget, **texts: Text) -> None:
    """Show each text in the `Static` with that id.

    An empty one is hidden, unless it has the CSS class `line`.
    """
    for name, text in texts.items():
        label = parent.query_one(f"#{name}", Static)
        # The class `line` has a fixed height, so the slow layout step can be skipped.
        if text != label.content:
            label.update(text, layout=not label.has_class("line"))
        label.display = bool(text) or label.has_class("line")


def next_after(items: Sequence[Item], item: Item) -> Item:
    """Return the item after `item`, or the first one if `item` is the last or is absent."""
    return items[(items.index(item) + 1) % len(items)] if item in items else items[0]
