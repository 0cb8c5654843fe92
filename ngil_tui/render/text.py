"""Styled text: users' strings, statuses, progress bars and sparklines."""

from rich.text import Text

from ngil_tui.common.text import printable

_STATUS_LOOKS = {
    "queued": ("○", "dim"),
    "running": ("▶", "#3b9ae1"),
    "done": ("✓", "#2aa876"),
    "failed": ("✗", "#e2603f"),
    "cancelled": ("■", "dim"),
    "lost": ("?", "#d99a00"),
}


def plain(text: str, style: str = "", *, lines: bool = False) -> Text:
    """Users' text, safe from both markup and escape sequences."""
    return Text(printable(text, lines=lines), style)


def status_text(status: str) -> Text:
    sign, style = _STATUS_LOOKS[status]
    return Text(f"{sign} {status}", style)


def bar(share: float, width: int) -> Text:
    filled = round(share * width)
    return Text.assemble(
        ("━" * filled, _STATUS_LOOKS["running"][1]), ("─" * (width - filled), "dim")
    )


def sparkline(values: list[float], width: int) -> str:
    shown = (
        [values[i * len(values) // width] for i in range(width)] if len(values) > width else values
    )
    low, span = min(shown), (max(shown) - min(shown)) or 1
    return "".join("▁▂▃▄▅▆▇█"[round(7 * (value - low) / span)] for value in shown)
