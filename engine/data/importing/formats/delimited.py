"""Read CSV, TSV and space-separated text.

Arrow splits the rows and cells. This module finds the separator and the header from the first rows,
and removes the titles and comments that published graph files have.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from engine.data.graph import Ids
from engine.data.importing.formats.files import MAX_BYTES
from engine.data.importing.table import Table
from engine.data.preparation.cells import as_mask, is_empty, matches, trimmed
from engine.errors import DataError, NoRowsError, UsageError, quoted

IsHeader = Callable[[list[str]], bool]

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
"""In a tie the earlier one wins, as commas in a semicolon-separated file are decimal marks."""
MAX_COLUMNS = 100_000
_BLOCK_BYTES = 2**25
_SAMPLED_ROWS, _MAX_TITLE_ROWS = 100, 20
_LINE = re.compile(r".*\n|.+")
# A comment needs a space after its mark, because #tag can be an id.
_COMMENT = r"[ \t]*(?:#+|%+|//+)(?:[ \t].*)?"
_BLANK = r'(?:[\s,;|]|"\s*")*|sep=.'


class _Row(NamedTuple):
    """One of the first rows of a file. `offset` is the index of its first character in the text."""

    offset: int
    line: str
    cells: list[str]


class _Dialect(NamedTuple):
    """How a file reads with one separator. `header` is an index into `rows`."""

    separator: str
    width: int
    rows: list[_Row]
    header: int | None

    @property
    def begins_with_sentences(self) -> bool:
        """Whether the first column is free text, in which # and % are no marks of a comment."""
        long = sum(len(row.cells[0].split()) > 2 for row in self.rows)
        return self.header is not None and 2 * long > len(self.rows)


def read_delimited(
    path: Path, text: str, separator: str | None, is_header: IsHeader, notes: list[str], fewest: int
) -> Table:
    """Return the table in `text`. Its header is the first row that `is_header` accepts.

    If it accepts none, the table has no column names. It must have the `fewest` columns or more.
    """
    # Python's reader, which samples the rows, must accept cells as long as Arrow does.
    csv.field_size_limit(MAX_BYTES)
    dialect = _dialect(path, text, separator, is_header, fewest)
    # Rows of words above the first one of the table's width are a title.
    may_start = (
        len(row.cells) == dialect.width or not re.match(r"\W*[^\W\d]", " ".join(row.cells))
        for row in dialect.rows[:_MAX_TITLE_ROWS]
    )
    start = int(np.argmax([*may_start])) if dialect.header is None else dialect.header
    offset, first, cells = dialect.rows[start]
    if start:
        title, line = quoted(dialect.rows[0].line), text.count("\n", 0, offset) + 1
        notes.append(f"{path.name}: skipped {title} as a title, up to line {line}.")
    if dialect.header is not None:
        names = _without_mark(cells)
        below = dialect.rows[start + 1].offset if dialect.rows[start + 1 :] else len(text)
        # With an open quote, the header goes on in the next lines.
        offset = below if first.count('"') % 2 else offset + len(first) + 1
    else:
        # SNAP and NumPy write the header as a comment.
        above = _without_mark([text[:offset][:-1].rpartition("\n")[2].strip()])
        names = _cells(above, dialect.separator)
        names = names if len(names) == dialect.width and is_header(names) else []
    if not len(table := _parse(path, text, offset, dialect)):
        raise NoRowsError(path, "has a header, but no rows")
    return _named(table, names, notes)


def _sample(text: str, separator: str) -> Iterator[_Row]:
    """Yield the rows of `text` that are neither blank nor comments."""
    lines = _LINE.finditer(text)
    for line in lines:
        if not re.fullmatch(f"{_BLANK}|{_COMMENT}", line[0].rstrip("\n")):
            # The reader consumes further lines while a quoted cell is open.
            cells = _cells((each[0] for each in chain([line], lines)), separator)
            yield _Row(line.start(), line[0].rstrip("\n"), cells)


def _cells(lines: Iterable[str], separator: str) -> list[str]:
    """Return the cells of the first row in `lines`."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    cells = next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _without_mark(header: list[str]) -> list[str]:
    return [re.sub(r"^[#%] *(?=\w)", "", header[0]), *header[1:]]


def _dialect(
    path: Path, text: str, chosen: str | None, is_header: IsHeader, fewest: int
) -> _Dialect:
    """Choose the separator that reveals a header, or else gives the most rows of one width."""
    ranked, given = [], chosen and {**SEPARATORS, "\\t": "\t"}.get(chosen.lower(), chosen)
    if given is not None and (len(given) != 1 or not given.isascii() or given in '"\r\n\0'):
        raise UsageError(f"--separator takes one character, or one of {', '.join(SEPARATORS)}.")
    for separator in given or SEPARATORS.values():
        if not (rows := list(islice(_sample(text, separator), _SAMPLED_ROWS))):
            raise NoRowsError(path, "holds no rows")
        widths = Counter(len(row.cells) for row in reversed(rows))
        width, count = max(widths.items(), key=lambda pair: (pair[1], pair[0] > 1))
        heads = [_without_mark(row.cells) for row in rows[: _MAX_TITLE_ROWS if width > 1 else 1]]
        fitting = (i for i, row in enumerate(heads) if len(row) > 1 and abs(len(row) - width) <= 1)
        header = next((i for i in (fitting if width > 1 else [0]) if is_header(heads[i])), None)
        # Spaces rank last, since they also occur in titles and after commas.
        rank = (header is not None, separator != " ", count / len(rows)) if width > 1 else ()
        ranked.append((rank, _Dialect(separator, width, rows, header)))
    dialect = max(ranked, key=lambda pair: pair[0])[1]
    if dialect.width < fewest:
        raise DataError(
            f"{path} seems to have one column: it begins with {quoted(rows[0].line)}. "
            "Separate the columns with commas, tabs or spaces, or name the character with "
            "--separator."
        )
    if dialect.width > MAX_COLUMNS:
        raise DataError(
            f"{path} has {dialect.width:,} columns, and the limit is {MAX_COLUMNS:,}. Give wide "
            "features as an npy or npz file."
        )
    return dialect


def _cleaned(text: str, dialect: _Dialect) -> Any:
    """Return `text` as an Arrow scalar, without the comments and spaces that Arrow cannot skip.

    Comments become empty lines, so that line numbers stay valid. Quoted cells are not changed.
    """
    separator = dialect.separator
    content = pa.scalar(text.replace("\t", " ") if separator == " " else text, pa.large_string())
    cell_start = rf"(^|\x{{{ord(separator):x}}})"
    unwanted = "^ +| +$|( ) +" if separator == " " else "()^sep=.$"
    if not dialect.begins_with_sentences:
        unwanted = f"^{_COMMENT}$|{unwanted}"
    if not pc.match_substring_regex(content, f'(?m){cell_start} +"|{unwanted}').as_py():
        return content
    # A quoted cell matches as a whole and is written back, so nothing inside it can match.
    pattern = f'(?m){cell_start} *("(?:[^"]|"")*")|{unwanted}'
    return pc.replace_substring_regex(content, pattern, r"\1\2\3")


def _parse(path: Path, text: str, offset: int, dialect: _Dialect) -> Table:
    """Return the rows of `text` from `offset` on, without blank rows and comments."""
    misfits: list[Any] = []

    def set_aside(row: Any) -> str:
        misfits.append(row)
        return "skip"

    # The last empty line makes a quote that is still open in the last row span two lines.
    content = _cleaned(text[offset:] + "\n\n", dialect)
    first_line, lines = text.count("\n", 0, offset) + 1, text.count("\n", offset) + 2
    keys = [str(column) for column in range(dialect.width)]
    try:
        parsed = arrow_csv.read_csv(
            pa.BufferReader(content.as_buffer()),
            # Arrow numbers the rows only on one thread, and a row must fit into a block.
            arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=_BLOCK_BYTES),
            arrow_csv.ParseOptions(
                delimiter=dialect.separator,
                newlines_in_values='"' in text,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        _row_starts(path, content.as_py(), first_line, dialect.separator)
        raise DataError(f"Cannot read {path} as a table: {error}.") from None
    starts = first_line + np.arange(lines)
    if len(parsed) + len(misfits) != lines:
        starts = _row_starts(path, content.as_py(), first_line, dialect.separator)
    for row in misfits:
        # A line such as #note is a comment, unless it has the cells of a row.
        if not re.fullmatch(rf'{_BLANK}|[ \t]*"?(#|%|//).*', row.text):
            name = {v: k for k, v in SEPARATORS.items()}.get(dialect.separator, dialect.separator)
            raise DataError(
                f"{path}, line {starts[row.number - 1]:,}: {quoted(row.text)} has "
                f"{row.actual_columns} cells, where most rows have {dialect.width}, separated by "
                f"{name}s. Fix the line, quote a cell that holds the separator, or name another "
                "with --separator."
            )
    starts = np.delete(starts, [row.number - 1 for row in misfits])
    # Each of these is as large as the file.
    del content
    columns = [trimmed(column) for column in parsed.columns]
    del parsed
    # A spreadsheet saves a comment as a row in which only the first cell is filled.
    blank = matches(columns[0], f"|{_COMMENT}")
    for column in columns[1:]:
        blank &= is_empty(column)
    return Table(path, None, columns, starts, separator=dialect.separator).filter(~blank)


def _row_starts(path: Path, text: str, first_line: int, separator: str) -> Ids:
    """Return the line on which each row starts, for text in which cells span lines.

    A stray quote is refused here, because Arrow would read the rows below it as one cell.
    """
    reader = csv.reader(
        (line[0] for line in _LINE.finditer(text)), delimiter=separator, strict=True
    )
    starts = [first_line]
    try:
        starts.extend(first_line + reader.line_num for _ in reader)
    except csv.Error:
        raise DataError(
            f"{path}, line {starts[-1]:,}: a quote opens a cell and does not close it. "
            'Quote the whole cell and double the quotes in it, as in """a"" b".'
        ) from None
    return np.array(starts[:-1])


def _named(table: Table, names: list[str], notes: list[str]) -> Table:
    """Return `table` with the header `names`, ignoring trailing separators and repeated headers."""
    columns = list(table.columns)
    while names and not names[-1]:
        names = names[:-1]
    while len(columns) > max(2, len(names)) and is_empty(columns[-1]).all():
        columns.pop()
    if not names:
        if len(columns) < len(table.columns):
            notes.append(f"{table.path.name}: the columns after column {len(columns)} are empty.")
        return replace(table, columns=columns)
    if len(names) != len(columns):
        raise table.error_at(
            0,
            f"the header has {len(names)} names, but this row has {len(columns)} cells. "
            "Name each column",
        )
    repeats = np.ones(len(table), bool)
    for name, column in zip(names, columns, strict=True):
        if not (repeats := repeats & as_mask(pc.equal(column, name))).any():
            break
    else:
        notes.append(f"{table.path.name}: skipped the header where it is repeated.")
    return replace(table, names=names, columns=columns).filter(~repeats)
