"""Tables for LaTeX, in ASCII, needing booktabs alone."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from ngil_tui.common.text import MISSING, printable
from ngil_tui.export.sheets import Cell, Row, Sheet

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_GREEK += " pi rho sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Pi Sigma Phi Omega"
_SYMBOLS = {
    **dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΠΣΦΩ", _GREEK.split(), strict=True)),
    **{"±": "pm", "×": "times", "≤": "leq", "≥": "geq", "→": "rightarrow"},
    **{"†": "dagger", "↑": "uparrow", "↓": "downarrow"},
}
_WORDS = {
    **{"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "|": "textbar"},
    **{"<": "textless", ">": "textgreater", "`": "textasciigrave", "'": "textquotesingle"},
    **{"ß": "ss", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "æ": "ae", "Æ": "AE"},
    **{"–": "textendash", "—": "textemdash", "…": "dots"},
}
_SPELT = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # At the start of a row, \\ and the rules would take these as their own.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    **{sign: f"\\{word}{{}}" for sign, word in _WORDS.items()},
    **{sign: f"$\\{word}$" for sign, word in _SYMBOLS.items()},
    '"': r"\texttt{\char34}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_FIT = r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"


def escape(text: str) -> str:
    spelt = "".join(map(_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"([-,])(?=\1)", r"\1{}", spelt)


def _character(character: str) -> str:
    """One that pdfLaTeX has no glyph for would stop it, and so goes by its code point."""
    if character in _SPELT or character.isascii():
        return _SPELT.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, marks = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and marks in _ACCENTS:
        return f"\\{_ACCENTS[marks]}{{{letter}}}"
    return f"{{[U+{ord(character):04X}]}}"


def _cell(cell: Cell, room_for_sign: bool) -> str:
    value = cell.value.replace("-", "$-$").replace("+", "$+$").replace(MISSING, "--")
    text = f"\\textbf{{{value}}}" if cell.is_best else value
    if cell.deviation:
        text += f"\\,{{\\scriptsize$\\pm${cell.deviation}}}"
    if cell.sign:
        return f"{text}$^\\{_SYMBOLS[cell.sign]}$"
    return text + r"\phantom{$^\uparrow$}" * room_for_sign


def _row(row: Row, signed: list[bool]) -> str:
    label = escape(row.label) + r"$^\dagger$" * row.upper_bound
    return " & ".join([label, *map(_cell, row.cells, signed)]) + r" \\"


def _tabular(sheet: Sheet) -> list[str]:
    span, count = len(sheet.columns), len(sheet.headings)
    lines = [f"\\begin{{tabular}}{{l{'r' * span * count}}}", r"\toprule"]
    if count > 1:
        headings = (f"\\multicolumn{{{span}}}{{c}}{{{escape(h)}}}" for h in sheet.headings)
        starts = range(2, span * count + 3, span)
        lines.append(" & ".join(["", *headings]) + r" \\")
        lines.append(" ".join(f"\\cmidrule(lr){{{a}-{b - 1}}}" for a, b in pairwise(starts)))
    columns = [f"\\multicolumn{{1}}{{c}}{{{column}}}" for column in sheet.columns]
    lines.append(" & ".join(["Method", *columns * count]) + r" \\")
    signed = [any(row.cells[i].sign for row in sheet.rows) for i in range(span * count)]
    for upper_bound in (False, True):
        if rows := [_row(row, signed) for row in sheet.rows if row.upper_bound == upper_bound]:
            lines += [r"\midrule", *rows]
    return [*lines, r"\bottomrule", r"\end{tabular}}"]


def _table(sheet: Sheet) -> str:
    lines = [
        r"\begin{table}[tbp]",
        f"\\caption{{{escape(sheet.caption)}}}",
        r"\medskip\centering\small\setlength{\tabcolsep}{4pt}",
        r"\sbox0{%",
        *_tabular(sheet),
        _FIT,
        r"\usebox0",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def write(sheets: Sequence[Sheet]) -> str:
    needs = r"% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to the line."
    return "\n".join([needs, *map(_table, sheets)])
