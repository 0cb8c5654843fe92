"""Read a sheet of an Excel workbook as text, so that the rules for CSV files apply to it."""

import csv
import io
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

from engine.data.importing.formats import files
from engine.data.importing.table import name_key, preview
from engine.errors import DataError, UsageError

MAX_CELLS = 50_000_000
_DAMAGED = (
    zipfile.BadZipFile,
    zlib.error,
    SyntaxError,
    LookupError,
    ValueError,
    TypeError,
    OSError,
)


def is_workbook(content: bytes) -> bool:
    """Return whether `content` is an xlsx file. A zip file lists its members at its end."""
    return content.startswith(b"PK") and b"xl/workbook.xml" in content


def read_sheet(path: Path, content: bytes, role: str) -> str:
    """Return a sheet as tab-separated text: the one in `path`, the only one, or that of `role`."""
    import openpyxl

    try:
        unpacked = sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(content)).filelist)
        files.check_parsed_size(path, unpacked, "Excel")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheet = _chosen(path, book.worksheets, role)
            # Some programs state a wrong size, which would cut the sheet short.
            sheet.reset_dimensions()
            rows = [_without_tail(row) for row in sheet.iter_rows(values_only=True)]
    except _DAMAGED as error:
        raise DataError(f"{path} is cut short or damaged ({error}). Save it again.") from None
    if len(rows) * (width := max(map(len, rows), default=0)) > MAX_CELLS:
        raise DataError(
            f"The sheet in {path} spans {len(rows):,} rows and {width:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells. Delete stray cells, or save it as CSV."
        )
    first = min((next(c for c, v in enumerate(r) if v is not None) for r in rows if r), default=0)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows((*row, *[None] * (width - len(row)))[first:] for row in rows)
    return text.getvalue()


def _without_tail(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return `row` without the empty cells at its end, which formatting leaves behind."""
    return row[: max((c + 1 for c, value in enumerate(row) if value is not None), default=0)]


def _chosen(path: Path, sheets: list[Any], role: str) -> Any:
    file, wanted = files.file_and_sheet(path)
    filled = [sheet for sheet in sheets if next(sheet.iter_rows(), None) is not None] or sheets[:1]
    named = [sheet for sheet in sheets if name_key(sheet.title) == name_key(wanted or role)]
    if found := named or (filled if len(filled) == 1 and not wanted else []):
        return found[0]
    raise UsageError(
        f"{file} has the sheets {preview([sheet.title for sheet in filled], 12)}. Name the one "
        f"with the {role}, as in --{role} '{file.name}#{filled[0].title}'."
    )
