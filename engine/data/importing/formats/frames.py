"""Read a table that a program holds in memory: a DataFrame, a list of dicts, or one dict."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from engine.data.importing.formats.tabular import typed_table
from engine.data.importing.table import Table
from engine.errors import DataError


def is_in_memory(given: Any) -> bool:
    """Return whether `given` is rows, and not the path of a file or a list of paths."""
    items = given if isinstance(given, list | tuple) else [given]
    return not all(isinstance(each, str | os.PathLike | None) for each in items) or not items


def read_frame(rows: Any, role: str, notes: list[str]) -> list[Table]:
    """Return the table of "nodes" or "edges" in `rows`, or none if there is no row.

    A DataFrame's index is a column too, if it has a name or holds text.
    """
    name, rows = Path(f"<{role}>"), [rows] if isinstance(rows, Mapping) else rows
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        # As objects, whole numbers stay whole beside a gap.
        rows = pd.DataFrame(list(rows), dtype=object)
    if not isinstance(rows, pd.DataFrame):
        raise DataError(f"Give the {role} as a file, a DataFrame, or a list of dicts.")
    if not len(rows):
        return []
    has_names = not isinstance(rows.columns, pd.RangeIndex)
    if rows.index.name is None and pd.api.types.is_string_dtype(rows.index):
        rows = rows.rename_axis("id")
    if rows.index.name is not None and rows.index.name not in rows.columns:
        rows = rows.reset_index()
    try:
        columns = [(str(key), _as_arrow(column)) for key, column in rows.items()]
    except UnicodeError:
        raise DataError(f"A cell of {name} is not valid Unicode.") from None
    table = typed_table(name, columns, "row", notes)
    return [table if has_names else replace(table, names=None)]


def _as_arrow(column: pd.Series) -> Any:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)
