"""The table layouts that all reports share."""

from collections.abc import Sequence
from typing import Any

from rich.table import Table
from rich.text import Text

from ngil_tui.common.text import value_text
from ngil_tui.render.text import plain


def table(*left: str | Text, right: Sequence[str | Text] = ()) -> Table:
    """Return a borderless table with the text columns `left` and the number columns `right`."""
    result = Table(box=None, pad_edge=False, header_style="dim")
    for header in left:
        result.add_column(header, overflow="fold")
    for header in right:
        result.add_column(header, justify="right", no_wrap=True)
    return result


def key_values(rows: dict[str, str]) -> Table:
    """Return a two-column table of `rows`, without those whose value is empty."""
    grid = Table.grid(padding=(0, 2, 0, 0))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for key, value in rows.items():
        if value:
            grid.add_row(plain(key), plain(value, lines=True))
    return grid


def config_line(config: dict[str, Any]) -> Text:
    """Return options as `key=value` pairs on one line, without those that are None."""
    pairs = (
        Text.assemble((f"{key}=", "dim"), plain(value_text(value)))
        for key, value in config.items()
        if value is not None
    )
    return Text(" ").join(pairs)
