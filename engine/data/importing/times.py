"""Read a column of times, which are numbers or dates."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.data.graph import Times, as_seconds, from_seconds
from engine.data.importing.numbers import read_numbers
from engine.data.importing.request import Request
from engine.data.importing.table import Table
from engine.data.preparation.amounts import NUMBER
from engine.data.preparation.cells import is_missing, matches
from engine.errors import DataError, UsageError

_MONTH_AND_YEAR = r"(0?[1-9]|1[0-2])[./-]((?:19|20)\d\d)"
_IN_DIGITS = r"^1+\W+11?\W+1|1[./-]11?[./-]1111"
_COUNTED = {"unix": (1, 0), "%s": (1, 0), "unix-ms": (1e-3, 0), "excel": (86_400, 25_569)}
"""Formats of dates as numbers: the seconds in a unit, and the number for 1 January 1970."""
_YEAR_5000, _DAYS_OF_1927, _DAYS_OF_2064 = 1e11, 10_000, 60_000
_NAME_THE_FORMAT = "Name the format, as in --date-format %d/%m/%Y or %m/%d/%Y"
_EXCEL = "If they are a spreadsheet's numbers for days, add --date-format excel"


def read_times(table: Table, column: int, request: Request) -> Times:
    """Return `column` as numbers or dates of shape [rows], with NaN or NaT where it is empty."""
    texts, form = table.columns[column], request.date_format
    if (missing := is_missing(texts)).all():
        return np.full(len(table), np.nan)
    numbers, months = (matches(texts, each)[~missing].all() for each in (NUMBER, _MONTH_AND_YEAR))
    is_spelt = form not in (None, "number", *_COUNTED)
    if is_spelt or not numbers or (months and not form):
        return _read_dates(table, column, request, request.use("date_format") if is_spelt else None)
    [times] = read_numbers(table, [column], request)
    if request.use("date_format") in _COUNTED:
        unit, origin = _COUNTED[form or ""]
        seconds = np.round((times - origin) * unit)
        problem = f"is thousands of years away as {form}. Try --date-format unix-ms"
        table.refuse(np.abs(seconds) > _YEAR_5000, column, problem)
        return from_seconds(seconds, dated=True)
    # An update's times are of the graph's kind, or else `joined_times` refuses them.
    if not (form or request.history or ((times < _DAYS_OF_1927) | (times > _DAYS_OF_2064)).any()):
        problem = f"and the other times may be dates. {_EXCEL}, and else --date-format number"
        table.refuse(~missing, column, problem)
    return from_seconds(times, dated=False)


def _read_dates(table: Table, column: int, request: Request, form: str | None) -> Times:
    """Parse dates, each distinct text once. Times with a time zone are converted to UTC."""
    encoded = table.columns[column].dictionary_encode()
    rows, known = encoded.indices.to_numpy(), ~is_missing(encoded.dictionary)
    texts = encoded.dictionary.to_pandas().where(known, "")

    def refuse(wrong: Any, problem: str) -> None:
        table.refuse((known & wrong)[rows], column, problem)

    if form:
        dates = _parsed(texts, form)
        refuse(np.isnat(dates), f"does not have the format {form}. Check --date-format")
        return dates[rows]
    readings = _in_either_order(texts)
    problem = f"is not a date with a year of four digits. Correct it. {_NAME_THE_FORMAT}"
    refuse(np.isnat(readings["day"]) & np.isnat(readings["month"]), problem)
    for first, other in (("day", "month"), ("month", "day")):
        shows = known & np.isnat(readings[other])
        if shows.any() and request.detected.setdefault("date_order", first) != first:
            refuse(shows, f"has the {first} first, and other dates do not. {_NAME_THE_FORMAT}")
    if "date_order" not in request.detected:
        problem = f"may have the day or the month first. {_NAME_THE_FORMAT}"
        refuse(readings["day"] != readings["month"], problem)
    return readings[request.detected.get("date_order", "day")][rows]


def _in_either_order(texts: Any) -> dict[str, Times]:
    """Return the dates as they read with the "day" first, and with the "month" first, or NaT."""
    from pandas.tseries.api import guess_datetime_format

    texts = texts.str.replace(f"^{_MONTH_AND_YEAR}$", r"\2-\1", regex=True)
    # pandas would guess the century, and take "today" for a date.
    texts = texts.where(texts.str.contains(r"(?:^|\D)\d{4}(?:\d{4})?(?:\D|$)"), "")
    dates = _parsed(texts, "ISO8601")
    readings, rest = {"day": dates, "month": dates.copy()}, texts[np.isnat(dates)]
    # With 1 for every digit, dates have few shapes, and a shape fits both orders.
    shapes = rest.str.replace(r"\d", "1", regex=True).str.upper().str.replace("PM", "AM")
    for shape, alike in rest.groupby(shapes):
        forms = dict.fromkeys(readings, "mixed")
        # With the name of the month a date has one reading, and so it has with the year first.
        for first in forms if re.search(_IN_DIGITS, shape) else ():
            is_day_first = first == "day" and not shape.startswith("111")
            example = shape.replace("1111", "2011", 1)  # pandas 2 has no dates before 1677.
            # A time that comes first must not look like the day and the month.
            example = re.sub(
                r"1?1:11(:11)?", lambda m: "10:22:33" if m[1] else "10:22", example, count=1
            )
            forms[first] = guess_datetime_format(example, is_day_first) or "ISO8601"
        parsed = {form: _parsed(alike, form) for form in {*forms.values()}}
        for first, form in forms.items():
            readings[first][alike.index] = parsed[form]
    return readings


def _parsed(texts: Any, form: str) -> Times:
    import pandas as pd

    try:
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UsageError(f"Cannot use --date-format {form!r}: {error}.") from None
    return dates.dt.tz_localize(None).to_numpy().astype("datetime64[s]")


def joined_times(parts: Sequence[Times], flags: str) -> Times:
    """Return all `parts` in one array. Dates beside numbers are an error that names `flags`."""
    dated = {part.dtype.kind == "M" for part in parts if not np.isnan(part).all()}
    if len(dated) > 1:
        problem = f"Some times in {flags} are dates, and others numbers"
        raise DataError(f"{problem}. Write them alike. {_EXCEL}.")
    if len(parts) == 1:
        return parts[0]
    return from_seconds(np.concatenate([as_seconds(part) for part in parts]), any(dated))
