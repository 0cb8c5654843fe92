"""Output on a terminal that is not UTF-8."""

import codecs
import io
import sys

# One character for one, so that columns stay aligned.
_STAND_INS = {
    "-": "·−–—─━▁▂",
    "~": "±…",
    "+": "†✓✚└┬┌┐┘├┤┼╭╮╰╯",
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
_ASCII = {sign: plain for plain, signs in _STAND_INS.items() for sign in signs}


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(
        _ASCII.get(sign, "?") for sign in error.object[error.start : error.end]
    ), error.end


def use_stand_ins() -> None:
    """What stdout and stderr cannot encode becomes a similar ASCII sign, or else `?`."""
    codecs.register_error("ngil", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="ngil")
