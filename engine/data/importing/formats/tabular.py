"""Read a table from a text, Parquet or Excel file, or from a DataFrame.

A sheet is turned into text first, so that the rules for CSV files apply to it.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.importing.formats import files
from engine.data.importing.formats.delimited import MAX_COLUMNS, IsHeader, read_delimited
from engine.data.importing.request import Request
from engine.data.importing.table import Table, name_key
from engine.data.preparation.cells import Texts, trimmed
from engine.errors import DataError, NoRowsError, UsageError, preview

MAX_PARQUET_CELLS = 500_000_000
MAX_SHEET_CELLS = 50_000_000
_FORMATS = (
    "ngil reads tables from CSV, Parquet and xlsx files, and graphs from GraphML, GEXF, GML, "
    "node-link JSON and MATLAB 5 to 7 files, plain or gzipped. Unpack or convert any other."
)
_SHEET_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"


def read_table(
    path: Path, content: bytes, role: str, request: Request, is_header: IsHeader, fewest: int = 2
) -> Table:
    """Return the table in `content`, which is Parquet, a workbook or delimited text.

    `role` says whether it holds nodes, edges or features. `is_header` recognises its header row.
    It must have the `fewest` columns or more.
    """
    notes = request.notes
    if content.startswith(b"PAR1"):
        return _read_parquet(path, content, notes)
    if is_workbook(content):
        text = _read_sheet(path, content, role, is_header)
        table = read_delimited(path, text, "tab", is_header, notes, fewest)
        return replace(table, unit="row")
    encoding = request.encoding_of(path, content)
    try:
        text = files.decode(path, content, encoding)
    except DataError as error:
        raise DataError(f"{error} {_FORMATS}") from None
    # Their lines could pass for rows.
    if re.match(r'\s*((\[\s*)?\{\s*"|<(\?xml|!|html))', text):
        raise DataError(f"{path} is JSON or markup, and not a table. {_FORMATS}")
    return read_delimited(path, text, request.use("separator"), is_header, notes, fewest)


def _read_parquet(path: Path, content: bytes, notes: list[str]) -> Table:
    import pyarrow.parquet as pq

    with files.reading(path, "Parquet"):
        file = pq.ParquetFile(pa.BufferReader(content))
        groups = [file.metadata.row_group(i) for i in range(file.metadata.num_row_groups)]
        files.check_size(path, sum(g.total_byte_size for g in groups), files.MAX_BYTES, "Parquet")
        cells = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        if cells > MAX_PARQUET_CELLS:
            raise DataError(f"{path} is past the limit of {MAX_PARQUET_CELLS:,} cells. Use npz.")
        stored = file.read()
        # pandas stores an index of evenly spaced numbers only as its range.
        for index in (stored.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and index["name"] not in (None, *stored.column_names):
                ids = range(index["start"], index["stop"], index["step"])
                if len(ids) == len(stored):
                    stored = stored.add_column(0, str(index["name"]), pa.array(ids))
    return typed_table(path, zip(stored.column_names, stored.columns, strict=True), "row", notes)


def read_frame(path: Path, rows: Any, notes: list[str]) -> Table:
    """Return the table in a DataFrame, a list of dicts or one dict, which is called `path`.

    A DataFrame's index is a column too, if it has a name or holds text.
    """
    import pandas as pd

    rows = [rows] if isinstance(rows, Mapping) else rows
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        # As objects, whole numbers stay whole beside a gap.
        rows = pd.DataFrame(list(rows), dtype=object)
    if not isinstance(rows, pd.DataFrame):
        raise DataError(f"Give {path} as a file, a DataFrame, or a list of dicts.")
    has_names = not isinstance(rows.columns, pd.RangeIndex)
    if rows.index.name is None and pd.api.types.is_string_dtype(rows.index):
        rows = rows.rename_axis("id")
    if rows.index.name is not None and rows.index.name not in rows.columns:
        rows = rows.reset_index()
    try:
        columns = [(str(key), _as_arrow(column)) for key, column in rows.items()]
    except UnicodeError:
        raise DataError(f"A cell of {path} is not valid Unicode.") from None
    table = typed_table(path, columns, "row", notes)
    return table if has_names else replace(table, names=None)


def _as_arrow(column: Any) -> Any:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)


def typed_table(
    path: Path, stored: Iterable[tuple[str, Any]], unit: str, notes: list[str]
) -> Table:
    """Return named Arrow columns of any type as a table, which knows those that held numbers."""
    named: list[tuple[str, Texts]] = []
    typed: set[int] = set()
    for name, column in stored:
        if not (parts := _as_texts(name.strip(), column)):
            notes.append(f"{path.name}: left out column {name!r}, of type {column.type}.")
        kind = getattr(column.type, "value_type", column.type)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            typed.update(range(len(named), len(named) + len(parts)))
        named += parts
    if not named or (unit == "row" and not len(named[0][1])):
        raise NoRowsError(path, "holds no rows")
    names, columns = map(list, zip(*named, strict=True))
    rows = np.arange(1, len(columns[0]) + 1)
    return Table(path, names, columns, rows, unit, typed=frozenset(typed))


def _as_texts(name: str, column: Any) -> list[tuple[str, Texts]]:
    """Return an Arrow column as text: a named column for each entry of a vector, or else one."""
    # A gap turns ids into floats, which Arrow writes with an exponent from 1e10 on.
    with suppress(pa.ArrowInvalid):
        column = pc.cast(column, pa.int64()) if pa.types.is_float64(column.type) else column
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


def is_workbook(content: bytes) -> bool:
    """Return whether `content` is an xlsx file. A zip file lists its members at its end."""
    return content.startswith(b"PK") and b"xl/workbook.xml" in content


def _read_sheet(path: Path, content: bytes, role: str, is_header: IsHeader) -> str:
    """Return a sheet as tab-separated text: the one in `path`, the only one, or that of `role`."""
    import openpyxl
    import pandas as pd

    with files.reading(path, "Excel"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        unpacked = sum(each.file_size for each in archive.filelist)
        files.check_size(path, unpacked, files.MAX_PARSED_BYTES, "Excel")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheet = _chosen_sheet(path, book.worksheets, role)
        # Some programs state a wrong size, which would cut the sheet short.
        sheet.reset_dimensions()
        rows = [_without_tail(row) for row in sheet.iter_rows(values_only=True)]
        if len(rows) * (width := max(map(len, rows), default=0)) > MAX_SHEET_CELLS:
            raise DataError(
                f"The sheet in {path} spans {len(rows):,} rows and {width:,} columns, and the "
                f"limit is {MAX_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
            )
        cells = pd.DataFrame(rows, dtype=object).to_numpy(copy=True, na_value="")
        merged = _merged_ranges(path, archive, sheet._worksheet_path)
        for left, top, _, bottom in map(openpyxl.utils.range_boundaries, merged):
            column = cells[top - 1 : bottom, left - 1 : left]
            # The lower row of a tall header must not pass for a node.
            if column.size and not is_header([*map(str, cells[top - 1])]):
                column[:] = column[:1]
    margin = (cells != "").any(axis=0).cumsum() == 0
    text = pd.DataFrame(cells[:, ~margin]).to_csv(sep="\t", header=False, index=False)
    # openpyxl leaves this escape of a carriage return in its cells.
    return text.replace("_x000D_", "")


def _merged_ranges(path: Path, archive: zipfile.ZipFile, member: str) -> list[str]:
    """Return a sheet's merged ranges, and refuse formulas without a value. openpyxl hides both."""
    # Programs that cannot calculate ask for that on opening, and store nothing or 0.
    placeholder = "0" if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") else ""
    merged, formulas = [], []
    for _, element in iterparse(archive.open(member)):
        if element.tag == f"{_SHEET_XML}mergeCell":
            merged.append(element.attrib["ref"])
        elif element.tag == f"{_SHEET_XML}row":
            element.clear()
        elif element.find(f"{_SHEET_XML}f") is not None and element.get("t", "n") == "n":
            value = element.findtext(f"{_SHEET_XML}v")
            if not value or value == placeholder:
                formulas.append(element.get("r", "?"))
    if formulas:
        raise DataError(
            f"{path} has formulas with no stored value, in the cells {preview(formulas)}. "
            "Recalculate and save it in a spreadsheet program."
        )
    return merged


def _without_tail(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return `row` without the empty cells at its end, which formatting leaves behind."""
    return row[: max((c + 1 for c, value in enumerate(row) if value is not None), default=0)]


def _chosen_sheet(path: Path, sheets: list[Any], role: str) -> Any:
    file, wanted = files.file_and_sheet(path)
    filled = [sheet for sheet in sheets if next(sheet.iter_rows(), None) is not None] or sheets[:1]
    named = [sheet for sheet in sheets if name_key(sheet.title) == name_key(wanted or role)]
    if found := named or (filled if len(filled) == 1 and not wanted else []):
        return found[0]
    raise UsageError(
        f"{file} has the sheets {preview([sheet.title for sheet in filled], 12)}. Name the one "
        f"with the {role}, as in --{role} '{file.name}#{filled[0].title}'."
    )
