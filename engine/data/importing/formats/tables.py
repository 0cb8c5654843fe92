"""Read a table from a text, Parquet or Excel file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.importing.formats import files
from engine.data.importing.formats.delimited import MAX_COLUMNS, IsHeader, read_delimited
from engine.data.importing.formats.unread import refuse_unread
from engine.data.importing.formats.workbooks import is_workbook, read_sheet
from engine.data.importing.request import Request
from engine.data.importing.table import Table, Texts, trimmed
from engine.errors import DataError, NoRowsError

MAX_CELLS = 500_000_000


def read_table(
    path: Path,
    content: bytes,
    role: str,
    request: Request,
    is_header: IsHeader,
    notes: list[str],
    allow_one_column: bool = False,
) -> Table:
    """Return the table in `content`, which is Parquet, a workbook or delimited text.

    `role` says whether it holds nodes, edges or features. `is_header` recognises its header row.
    """
    if content.startswith(b"PAR1"):
        return _read_parquet(path, content, notes)
    if is_workbook(content):
        text = read_sheet(path, content, role)
        return replace(
            read_delimited(path, text, "tab", is_header, notes, allow_one_column), unit="row"
        )
    refuse_unread(path, content)
    text = files.decode(path, content, request.use("encoding"))
    return read_delimited(path, text, request.use("separator"), is_header, notes, allow_one_column)


def _read_parquet(path: Path, content: bytes, notes: list[str]) -> Table:
    import pyarrow.parquet as pq

    named: list[tuple[str, Texts]] = []
    typed: set[int] = set()
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        groups = [file.metadata.row_group(i) for i in range(file.metadata.num_row_groups)]
        cells = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        if cells > MAX_CELLS or sum(g.total_byte_size for g in groups) > files.MAX_BYTES:
            raise DataError(
                f"{path} is past the limit of {MAX_CELLS:,} cells or {files.MAX_BYTES / 1e9:g} "
                "GB unpacked. Use a part of the graph, or save it as an npz file."
            )
        stored = file.read()
        for name, column in zip(stored.column_names, stored.columns, strict=True):
            if not (parts := _as_texts(name.strip(), column)):
                notes.append(f"{path.name}: left out column {name!r}, of type {column.type}.")
            if _holds_numbers(column.type):
                typed.update(range(len(named), len(named) + len(parts)))
            named += parts
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} is cut short or damaged ({error}). Copy it again.") from None
    if not len(stored) or not named:
        raise NoRowsError(path, "holds no rows")
    names, columns = map(list, zip(*named, strict=True))
    return Table(path, names, columns, np.arange(1, len(stored) + 1), "row", typed=frozenset(typed))


def _holds_numbers(kind: Any) -> bool:
    kind = getattr(kind, "value_type", kind)
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _as_texts(name: str, column: Any) -> list[tuple[str, Texts]]:
    """Return a Parquet column as text: a named column for each entry of a vector, or else one."""
    try:
        if not pa.types.is_nested(column.type):
            return [(name, trimmed(column))]
        lengths = pc.unique(pc.list_value_length(column)).to_pylist()
        if len(lengths) != 1 or not 0 < (lengths[0] or 0) <= MAX_COLUMNS:
            entries = pc.binary_join(pc.cast(column, pa.list_(pa.string())), ", ")
            return [(name, trimmed(pc.binary_join_element_wise("[", entries, "]", "")))]
        return [(f"{name}[{i}]", trimmed(pc.list_element(column, i))) for i in range(lengths[0])]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return []
