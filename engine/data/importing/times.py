"""Read the time column, which holds numbers such as years, or dates in common formats."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.data.graph import Graph, Ids, Times
from engine.data.importing.numbers import NUMBER, read_numbers
from engine.data.importing.request import Request
from engine.data.importing.table import Table, is_missing, matches, quoted
from engine.data.times import as_seconds, from_seconds
from engine.errors import DataError, UsageError

_MONTH_AND_YEAR = r"(0?[1-9]|1[0-2])[./-]((?:19|20)\d\d)"
_YEAR_LAST = r"^(\d{1,2}) ?[./-] ?(\d{1,2}) ?[./-] ?(\d{4})\b"
_NAME_THE_FORMAT = "Name the format, as in --date-format %d/%m/%Y or %m/%d/%Y"


def read_times(table: Table, column: int, request: Request) -> Times:
    """Return `column` as numbers or dates of shape [rows], with NaN or NaT where it is empty."""
    texts = table.columns[column]
    missing = is_missing(texts)
    if missing.all():
        return np.full(len(table), np.nan)
    numbers, months = (matches(texts, form)[~missing].all() for form in (NUMBER, _MONTH_AND_YEAR))
    if request.date_format or months or not numbers:
        return _read_dates(table, column, request.use("date_format"))
    [times] = read_numbers(table, [column], request, "Correct it")
    if (endless := np.isinf(times)).any():
        raise table.error_at(int(endless.argmax()), "the time is too large a number. Correct it")
    return from_seconds(times, dated=False)


def _read_dates(table: Table, column: int, date_format: str | None) -> Times:
    """Parse dates, each distinct text once. Times with a time zone are converted to UTC."""
    encoded = table.columns[column].dictionary_encode()
    rows: Ids = encoded.indices.to_numpy()
    known = ~is_missing(encoded.dictionary)
    texts = encoded.dictionary.to_pandas().where(known, "")

    def invalid(among: Any, problem: str) -> DataError:
        row = int(np.asarray(among)[rows].argmax())
        return table.error_at(row, f"{quoted(table.cell(row, column))} {problem}")

    if date_format:
        dates = _parse(texts, date_format)
        if (failed := known & np.isnat(dates)).any():
            raise invalid(failed, f"does not have the format {date_format}. Check --date-format")
        return dates[rows]

    # dateutil would guess the century, and the order of day, month and year with it.
    if (vague := known & ~texts.str.contains(r"(?:^|\D)\d{4}(?:\d{4})?(?:\D|$)")).any():
        raise invalid(vague, f"is not a date with a year of four digits. {_NAME_THE_FORMAT}")
    parts = texts.str.extract(_YEAR_LAST).astype(float)
    day_first, month_first = parts[0] > 12, parts[1] > 12
    if day_first.any() and month_first.any():
        raise invalid(month_first, "has the day second, but others have it first. Use one order")
    unclear = parts[0].notna() & (parts[0] != parts[1])
    if unclear.any() and not (day_first | month_first).any():
        raise invalid(unclear, f"may have the day or the month first. {_NAME_THE_FORMAT}")
    order = r"\3-\2-\1" if day_first.any() else r"\3-\1-\2"
    texts = texts.str.replace(re.compile(_YEAR_LAST), order, regex=True)
    texts = texts.str.replace(re.compile(f"^{_MONTH_AND_YEAR}$"), r"\2-\1", regex=True)

    dates = _parse(texts, "ISO8601")
    # dateutil would read a thirteenth month as the day.
    spelt = known & np.isnat(dates) & ~texts.str.match(r"\d{4}\D(1[3-9]|[2-9]\d)").to_numpy()
    dates[spelt] = _parse(texts[spelt], "mixed")
    if (failed := known & np.isnat(dates)).any():
        raise invalid(failed, f"is not a date. Correct it. {_NAME_THE_FORMAT}")
    return dates[rows]


def _parse(texts: Any, form: str) -> Times:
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
        raise DataError(f"Some times in {flags} are dates, and others numbers. Write them alike.")
    if len(parts) == 1:
        return parts[0]
    return from_seconds(np.concatenate([as_seconds(part) for part in parts]), True in dated)


def with_edge_times(
    graph: Graph, ends: Any, times: Times | None, own: Times | None, notes: list[str]
) -> dict[str, Any]:
    """Return the `edge_time` of `graph`, and the nodes' `own` `time`, which may be all gaps.

    `ends`, of shape [2, edges], are the edges as the files list them, and `times` are theirs.
    """
    if times is None:
        return {}
    edge_time = graph.earliest(ends[0], ends[1], as_seconds(times))
    both = times if own is None else joined_times([times, own], "--time and --edge-time")
    seconds = np.full(graph.size, np.nan) if own is None else as_seconds(own)
    if undated := np.count_nonzero(np.isnan(edge_time)) // 2:
        notes.append(f"Edges without a time: {undated:,}. Each arrives with its later end.")
    time = from_seconds(seconds, both.dtype.kind == "M")
    return {"time": time, "edge_time": edge_time}
