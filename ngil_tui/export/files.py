"""Write to a file or to stdout: whole or not at all, and as CSV that is safe to open."""

import csv
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from engine.data.paths import typed_path
from engine.errors import UsageError
from ngil_tui.common.stdout import results
from ngil_tui.common.text import printable, value_text

if TYPE_CHECKING:
    from engine.data.graph import Floats

# While a command runs, opening one of these would give standard error. See `private_stdout`.
_NAMES_OF_STDOUT = ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
# Text that looks escaped already is escaped again, so that taking one ' away always restores it.
_FORMULA = re.compile(r"(?!-[0-9.]+$)'*\s*[-+=@]")
SHORT_FOR = {"md": "markdown", "tex": "latex", "htm": "html", "ngil": "bundle", "zip": "bundle"}
_FORMATS = re.compile(
    r"csv|tsv|jsonl?|markdown|latex|html|svg|png|pdf|bundle|xls[xmb]?|ods|parquet|feather|arrow"
    r"|np[yz]|mat|h5|hdf5|pkl|pickle|pt|db|sqlite3?|xml|toml|ya?ml|docx?|odt|pptx?|jpe?g|gif|tiff?"
    r"|webp|eps|gz|bz2|xz|zst|7z|tar|tgz|py"
)
"""The suffixes by which people and programs expect a format. Others, such as .txt, promise none."""
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384
_WIDEST, _MEASURED_ROWS = 80, 1000
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
_EMBEDDING_SUFFIXES = (".npz", ".npy", ".csv")


def named(output: Path | None) -> Path | None:
    """Return the path that `--output` gives, or None for stdout: no value, or a dash."""
    return None if output is None or str(output) == "-" else typed_path(output)


def is_stream(path: Path) -> bool:
    """Return whether `path` is stdout, a pipe or a device, so that nothing belongs beside it."""
    return str(path) in _NAMES_OF_STDOUT or not path.is_file()


def check_suffix(path: Path | None, form: str) -> None:
    """Raise a `UsageError` if the suffix of `path` names another format than `form`."""
    suffix = path.suffix.lower().removeprefix(".") if path else ""
    if (promised := SHORT_FOR.get(suffix, suffix)) != form and _FORMATS.fullmatch(promised):
        raise UsageError(
            f"{path} is named like {suffix}, but would hold {form}. Change its suffix."
        )


@contextmanager
def writing(path: Path | None, flag: str = "--output") -> Iterator[IO[bytes]]:
    """Yield a binary file for `path`, or stdout for None.

    An existing file keeps its old content unless all of the new content is written. An error
    names `flag` as the option that gave the path.
    """
    if path is None or str(path) in _NAMES_OF_STDOUT:
        yield results().buffer
        results().flush()
        return
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device is written directly, because a rename would replace it.
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
            partial = Path(scratch, "export")
            with partial.open("wb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Check its folder, or choose another {flag}."
        ) from None


def as_csv(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    """Return `header` and `rows` as CSV text, with every value passed through `csv_field`."""
    file = io.StringIO()
    # All text is quoted, so that a spreadsheet which splits at semicolons finds no formula either.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(csv_field, header))
    writer.writerows(map(csv_field, row) for row in rows)
    return file.getvalue()


def csv_field(value: Any) -> Any:
    """Return a number unchanged, and other values as printable text that starts no formula."""
    if value is None or type(value) in (int, float):
        return value
    text = printable(value if isinstance(value, str) else value_text(value), lines=True)
    return f"'{text}" if _FORMULA.match(text) else text


def as_workbook(columns: Mapping[str, Sequence[Any]]) -> bytes:
    """Return an xlsx file in which text is text, so that 007, 1-2 and =A1 stay as they are."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter

    rows = max(map(len, columns.values()))
    if len(columns) > _SHEET_COLUMNS or rows >= _SHEET_ROWS:
        raise UsageError("The table is too large for a sheet. Write it as .csv.")
    book, file = Workbook(write_only=True), io.BytesIO()
    sheet, wrapped = book.create_sheet("nodes"), Alignment(wrap_text=True)
    for number, (name, values) in enumerate(columns.items(), 1):
        # The heading leaves room for the button that sorts.
        widest = max(len(str(value)) for value in (f"{name}  ", *values[:_MEASURED_ROWS]))
        sheet.column_dimensions[get_column_letter(number)].width = min(widest, _WIDEST) + 2
    sheet.freeze_panes = "A2"
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(columns))}{rows + 1}"

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, _NOT_IN_XML.sub("\ufffd", printable(value, lines=True)))
        # The format keeps what a person types there as text too.
        text.data_type, text.number_format = "s", "@"
        if len(value) > _WIDEST:
            text.alignment = wrapped
        return text

    headings = list(map(cell, columns))
    for heading in headings:
        heading.font = Font(bold=True)
    sheet.append(headings)
    for row in zip(*columns.values(), strict=True):
        sheet.append([cell(value) for value in row])
    book.save(file)
    return file.getvalue()


def check_embeddings_name(path: Path) -> None:
    """Raise a `UsageError` unless `path` ends in one of `_EMBEDDING_SUFFIXES`."""
    if path.suffix.lower() not in _EMBEDDING_SUFFIXES:
        raise UsageError(
            f"Embeddings go into a file ending in {', '.join(_EMBEDDING_SUFFIXES)}, not {path}."
        )


def write_embeddings(path: Path, ids: Sequence[str], embeddings: "Floats") -> None:
    """Write `embeddings` [nodes, width] in the format of the file's suffix. An npy has no ids."""
    import numpy as np

    with writing(path, "--embeddings") as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, ids=np.array(ids, str), embeddings=embeddings)
        elif path.suffix.lower() == ".npy":
            np.save(file, embeddings)
        else:
            columns = ["id", *map(str, range(embeddings.shape[1]))]
            rows = ([id_, *row.tolist()] for id_, row in zip(ids, embeddings, strict=True))
            file.write(as_csv(columns, rows).encode(errors="replace"))
