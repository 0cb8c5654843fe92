"""Read a table's columns of numbers, and refuse a cell that is none or has another unit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from engine.data.importing.request import Request
from engine.data.importing.table import Table
from engine.data.preparation.amounts import (
    NUMBER,
    NUMBERS,
    amounts,
    fits_float32,
    is_currency,
    parse_numbers,
    split_amounts,
)
from engine.data.preparation.cells import Texts, is_missing, matches

# Values such as 5 % or $3 count as numeric, so that their column is reported and not skipped.
_NUMBER_LIKE = rf"[(\p{{Sc}}\pZ-]*({NUMBER})[)%\p{{Sc}}\pZ-]*|(?i:[-+]?inf(inity)?)"
_OR_IGNORE = ", or leave the column out with --ignore"


def is_numeric(texts: Texts) -> bool:
    """Return whether at least half of the non-missing cells of `texts` hold a number."""
    values = pc.unique(texts[:1000])
    if len(values) and matches(values, NUMBER).all():
        return True
    present = texts.filter(~is_missing(texts))
    return len(present) > 0 and matches(present, _NUMBER_LIKE).mean() >= 0.5


def has_word_above_numbers(column: Texts) -> bool:
    """Return whether `column` starts with a word and continues with numbers, as under a header."""
    numbers, missing = matches(column[:100], NUMBER), is_missing(column[:100])
    return bool(not (numbers | missing)[0] and numbers.any() and (numbers | missing)[1:].all())


def read_numbers(
    table: Table, columns: Sequence[int], request: Request, are_features: bool = False
) -> list[NDArray[np.float64]]:
    """Return each of `columns` as an array of shape [rows], with NaN for missing values.

    All columns share one decimal mark, from `--decimal` or detected.
    """
    written = [column for column in columns if column not in table.typed]
    decimal: Any = request.use("decimal") if written else None
    found = list[NDArray[np.float64]]()
    or_ignore = request.for_import(_OR_IGNORE) if are_features else ""
    # Semicolons suggest a locale with a decimal comma, in which 1.234 means 1234.
    may_have_commas = table.separator == ";" or request.detected.get("decimal") == "comma"
    if decimal == "point" or (decimal is None and not may_have_commas):
        with suppress(pa.ArrowInvalid):
            found = [pc.cast(table.columns[c], pa.float64()).to_numpy() for c in columns]
    if not found:
        decimal = decimal or _decimal_mark(table, written, request.detected)
    for column in columns[len(found) :]:
        cells = table.columns[column]
        values, wrong = parse_numbers(cells, "point" if column in table.typed else decimal)
        if len(first := cells.filter(wrong)[:1]):
            fault = f". Correct it{or_ignore}"
            if matches(first, NUMBER)[0]:
                fault = f" with a decimal {decimal}{fault}"
            elif matches(split_amounts(first)[0], NUMBER)[0] and or_ignore:
                fault = ". Add --prepare, which reads prices and units, or remove the unit"
            table.refuse(wrong, column, f"is not a plain number{fault}")
        found.append(values)
    for column, values in zip(columns, found, strict=True):
        is_large = ~fits_float32(values) & ~np.isnan(values)
        table.refuse(is_large, column, f"is too large a number. Scale it{or_ignore}")
    return found


def _decimal_mark(table: Table, columns: Sequence[int], detected: dict[str, str]) -> str:
    """Return the decimal mark of the first cell that is not ambiguous, or else the one before."""
    doubtful = {}
    for column in columns:
        texts = table.columns[column]
        if not (marked := matches(texts, ".*[.,].*")).any():
            continue
        point, comma = (matches(texts, pattern) for pattern in NUMBERS.values())
        if (clear := point != comma).any():
            mark = "point" if point[clear.argmax()] else "comma"
            detected.setdefault("decimal", mark)
            return mark
        doubtful[column] = point & (marked if table.separator == ";" else matches(texts, ".*,.*"))
    advice = "Name the decimal mark: --decimal comma or --decimal point"
    for column, rows in () if "decimal" in detected else doubtful.items():
        table.refuse(rows, column, f"may have a decimal mark or a thousands mark. {advice}")
    return detected.get("decimal", "point")


def read_amounts(table: Table, columns: Sequence[int], request: Request) -> list[Texts]:
    """Check that `columns` hold numbers in one unit, and return them with a decimal point."""
    bare, units, found = list(table.columns), {}, []
    for column in columns:
        bare[column], units[column] = split_amounts(bare[column])
    numbers = read_numbers(replace(table, columns=bare), columns, request, are_features=True)
    for column, values in zip(columns, numbers, strict=True):
        cells, each = table.columns[column], units[column]
        kinds = pc.unique(each.drop_null()).to_pylist()
        # Spreadsheets drop a currency, and write 12% as 0.12. But 500 beside 1.2k is another scale.
        are_shares = "%" in kinds and pc.index(each.filter(np.abs(values) > 1), "").as_py() < 0
        if are_shares or any(map(is_currency, kinds)):
            kinds = [unit for unit in kinds if unit]
        if len(kinds) > 1:
            both = " and ".join(unit or "no unit" for unit in kinds[:2])
            advice = "Convert them to one" + request.for_import(", or add --categorical")
            problem = f"{table.title(column)} has amounts in both {both}. {advice}"
            raise table.error_at(pc.index(each, kinds[1]).as_py(), problem)
        if not np.array_equal(amounts(cells), values, equal_nan=True):
            cells = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
        found.append(cells)
    return found
