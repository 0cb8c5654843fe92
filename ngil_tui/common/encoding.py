"""Print to terminals that do not use UTF-8."""

import codecs
import io
import sys

# Each replacement is a single character, so that columns stay aligned.
_REPLACEMENTS = {
    "-": "·−–—─━▁▂",
    "~": "±…",
    "+": "†§✓✚└┬┌┐┘├┤┼╭╮╰╯",
    "x": "×✗✖",
    "|": "│┃▌",
    ">": "▶→",
    "<": "←",
    "^": "▲↑",
    "v": "▼↓",
    "o": "○●•",
    "*": "◆",
    "d": "Δδ",
    ".": "░",
    ":": "▒▃",
    "#": "■▓█▄▀▅▆▇",
}
_ASCII = {sign: plain for plain, signs in _REPLACEMENTS.items() for sign in signs}


def _replace(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(
        _ASCII.get(sign, "?") for sign in error.object[error.start : error.end]
    ), error.end


def use_ascii_fallback() -> None:
    """Make stdout and stderr replace what they cannot encode with similar ASCII, or `?`."""
    codecs.register_error("ngil", _replace)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="ngil")
