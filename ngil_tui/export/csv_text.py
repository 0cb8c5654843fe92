"""Write CSV that is safe to open in a spreadsheet and to print in a terminal."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from ngil_tui.common.text import printable, value_text

_FORMULA = re.compile(r"(?!-[0-9.]+$)\s*[-+=@]")


def as_csv(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    """Return `header` and `rows` as CSV text, with every value passed through `field`."""
    file = io.StringIO()
    # All text is quoted, so that a spreadsheet which splits at semicolons finds no formula either.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(field, header))
    writer.writerows(map(field, row) for row in rows)
    return file.getvalue()


def field(value: Any) -> Any:
    """Return a number unchanged, and other values as printable text that starts no formula."""
    if value is None or type(value) in (int, float):
        return value
    text = printable(value if isinstance(value, str) else value_text(value), lines=True)
    return f"'{text}" if _FORMULA.match(text) else text
