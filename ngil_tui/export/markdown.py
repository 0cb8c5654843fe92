"""Write result tables in GitHub's Markdown."""

import re
from collections.abc import Sequence

from engine.studies.findings import Sheet
from ngil_tui.common.text import printable
from ngil_tui.export.names import with_formulas
from ngil_tui.export.sheets import Cell, printed_rows

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
# The last three would become automatic links.
_SPECIAL = re.compile(r"<(?! )|[>&\\`*_\[\]|~$]|@|:(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    """Return Markdown that prints `text` literally, apart from the formulas that it asks for."""
    # As code, a formula holds no HTML and no link even where maths is not rendered.
    return with_formulas(printable(text), _literal, "$`{}`$")


def _literal(text: str) -> str:
    return _SPECIAL.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), text)


def _cell(cell: Cell) -> str:
    value = f"**{cell.value}**" if cell.is_best else cell.value
    deviation = cell.deviation and f"± {cell.deviation}"
    return " ".join(filter(None, [value, deviation, cell.unit, cell.sign, cell.published]))


def _table(sheet: Sheet) -> str:
    header = [sheet.corner.capitalize(), *map(escape, sheet.columns)]
    body = [[escape(label), *map(_cell, cells)] for label, cells in printed_rows(sheet).items()]
    first, *widths = (max(3, *map(len, column)) for column in zip(header, *body, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    lines = (
        f"| {' | '.join([label.ljust(first), *map(str.rjust, cells, widths)])} |"
        for label, *cells in (header, rule, *body)
    )
    paragraphs = [*map(" ".join, sheet.answers), sheet.title]
    return "\n\n".join(["\n".join(lines), *map(escape, paragraphs)]) + "\n"


def write(sheets: Sequence[Sheet]) -> str:
    """Return each sheet as a Markdown table, followed by its rankings and its caption."""
    return "\n".join(map(_table, sheets))
