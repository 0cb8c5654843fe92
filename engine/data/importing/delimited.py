"""Read CSV, TSV and space-separated text: find the table, and parse it with Arrow."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from engine.data.graph import Ids
from engine.data.importing.table import Table, Texts, as_mask, is_empty, matches, quoted, trimmed
from engine.errors import DataError, UsageError

IsHeader = Callable[[list[str]], bool]

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
"""In a tie the first wins: the commas in a file of semicolons are decimal marks."""
MAX_COLUMNS = 100_000
_BLOCK_CHARACTERS, _BLOCK_LINES = 2**22, 10_000
_SAMPLED_LINES = 100
_MAX_TITLE_LINES = 20
_MARKED = r"[ \t]*(#|%|//).*"
# Without the space, #tag may as well be an id.
_COMMENT = r'[ \t]*"?(#+|%+|//+)([ \t].*)?'
_BLANK = r'[\s\pZ,;|"]*|sep=.'


class _Block(NamedTuple):
    lines: Texts
    numbers: Ids


@dataclass(frozen=True)
class _Layout:
    separator: str
    width: int
    header: int | None
    """The index of the header among the sampled lines."""
    rank: tuple[bool, bool, float]


def read_delimited(
    path: Path,
    text: str,
    separator: str | None,
    is_header: IsHeader,
    notes: list[str],
    allow_one_column: bool = False,
) -> Table:
    """Return the table in `text`. Its header is the first line that `is_header` accepts.

    If it accepts none, the table has no column names.
    """
    blocks = _blocks(text)
    if not (first := next(blocks, None)):
        raise DataError(f"{path} holds no rows. Check that it is the right file.")
    sample = first.lines[:_SAMPLED_LINES].to_pylist()
    layout = _layout(path, sample, _separator(separator), is_header, allow_one_column)

    start = _first_row(sample, layout) if layout.header is None else layout.header
    if start:
        title, line = quoted(sample[0]), first.numbers[start]
        notes.append(f"{path.name}: skipped {title} as a title, up to line {line}.")
    if layout.header is not None:
        names, start = _header(sample[start], layout.separator), start + 1
    else:
        # SNAP and NumPy write the header as a comment.
        above = _header(_line(text, first.numbers[start] - 1), layout.separator)
        names = above if len(above) == layout.width and is_header(above) else []

    body = chain([_Block(first.lines[start:], first.numbers[start:])], blocks)
    rows = (_without_comments(block, layout) for block in body)
    parts = [_parse(path, block, layout) for block in rows if len(block.numbers)]
    if not parts:
        raise DataError(f"{path} has a header, but no rows. Check that it is the right file.")
    columns = [pa.concat_arrays([part.columns[c] for part in parts]) for c in range(layout.width)]
    locations = np.concatenate([part.locations for part in parts])
    return _named(replace(parts[0], columns=columns, locations=locations), names, notes)


def _blocks(text: str) -> Iterator[_Block]:
    """Yield the lines that are neither blank nor comments, in blocks to limit memory use."""
    start, number, size = 0, 1, _BLOCK_CHARACTERS
    while start < len(text):
        end = text.find("\n", start + size) + 1 or len(text)
        lines = pc.split_pattern(pa.array([text[start:end]]), "\n").flatten()
        kept = ~matches(lines, f"{_BLANK}|{_COMMENT}")
        block = _Block(lines.filter(pa.array(kept)), number + np.flatnonzero(kept))
        # Each block has a cost for each column, and must not end within a quoted cell.
        if end < len(text) and (len(block.numbers) < _BLOCK_LINES or _opens_a_quote(block.lines)):
            size *= 4
            continue
        if len(block.numbers):
            yield block
        start, number = end, number + len(lines) - 1


def _opens_a_quote(lines: Texts) -> bool:
    return bool((pc.count_substring(lines, '"').to_numpy() % 2).any())


def _line(text: str, number: int) -> str:
    return next(islice(re.finditer(".*\n", text), number - 1, None))[0][:-1] if number else ""


def _separator(chosen: str | None) -> list[str]:
    if chosen is None:
        return list(SEPARATORS.values())
    separator = {**SEPARATORS, "\\t": "\t"}.get(chosen.lower(), chosen)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise UsageError(f"--separator takes one character, or one of {', '.join(SEPARATORS)}.")
    return [separator]


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # The cell is longer than Python's reader takes; Arrow has no such limit.
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _header(line: str, separator: str) -> list[str]:
    return _cells(re.sub(r"^ *(#|%) *(?=\w)", "", line), separator)


def _layout(
    path: Path,
    sample: list[str],
    separators: list[str],
    is_header: IsHeader,
    allow_one_column: bool,
) -> _Layout:
    # The lines within a quoted cell say nothing of the table's width.
    opens = np.cumsum([line.count('"') for line in sample]) % 2
    whole = [
        line
        for line, now, before in zip(sample, opens, [0, *opens], strict=False)
        if not now | before
    ]
    layouts = []
    for separator in separators:
        heads = [_header(line, separator) for line in sample[:_MAX_TITLE_LINES]]
        widths = Counter(len(_cells(line, separator)) for line in reversed(whole or sample))
        width, count = max(widths.items(), key=lambda pair: (pair[1], pair[0] > 1))
        fitting = (i for i, cells in enumerate(heads) if abs(len(cells) - width) <= 1 < len(cells))
        header = next((i for i in fitting if is_header(heads[i])), None)
        if width > 1:
            # Spaces come last, since they also stand in titles and after commas.
            rank = header is not None, separator != " ", count
            layouts.append(_Layout(separator, width, header, rank))
    if not layouts and allow_one_column:
        header = 0 if is_header(_header(sample[0], separators[0])) else None
        return _Layout(separators[0], 1, header, (False, False, 0))
    if not layouts:
        raise DataError(
            f"{path} seems to have one column: it begins with {quoted(sample[0])}. Separate the "
            "columns with commas, tabs or spaces, or name the character with --separator."
        )
    layout = max(layouts, key=lambda layout: layout.rank)
    if layout.width > MAX_COLUMNS:
        raise DataError(
            f"{path} has {layout.width:,} columns, and the limit is {MAX_COLUMNS:,}. Give wide "
            "features as an npy or npz file."
        )
    return layout


def _first_row(sample: list[str], layout: _Layout) -> int:
    """Return the index of the first data row. Lines of words above it are a title."""
    for index, line in enumerate(sample[:_MAX_TITLE_LINES]):
        fits = len(_cells(line, layout.separator)) == layout.width
        if fits or not re.match(r"\W*[^\W\d]", line):
            return index
    return 0


def _without_comments(block: _Block, layout: _Layout) -> _Block:
    """A line such as `#note` is a comment unless it has the cells of a row."""
    lines, kept = block.lines, ~matches(block.lines, _MARKED)
    if kept.all():
        return block
    marked = np.flatnonzero(~kept)
    rows = (_cells(line, layout.separator) for line in lines.take(marked).to_pylist())
    kept[marked] = [len(cells) == layout.width or '"' in "".join(cells) for cells in rows]
    return _Block(lines.filter(pa.array(kept)), block.numbers[kept])


def _regular(lines: Texts, separator: str) -> Texts:
    """Collapse repeated spaces and remove those before an opening quote, as Arrow requires."""
    if separator == " ":
        lines = pc.utf8_trim_whitespace(lines)
        return pc.replace_substring_regex(lines, r"[ \t]{2,}|\t", " ")
    return pc.replace_substring_regex(lines, rf'(^|\x{{{ord(separator):x}}}) +"([^"])', r'\1"\2')


def _parse(path: Path, block: _Block, layout: _Layout) -> Table:
    lines, numbers = _regular(block.lines, layout.separator), block.numbers
    if has_open_quotes := _opens_a_quote(lines):
        numbers = _row_starts(path, lines, numbers, layout.separator)
    bad_rows: list[Any] = []

    def stop_at(row: Any) -> str:
        bad_rows.append(row)
        return "error"

    ended = pc.binary_join_element_wise(lines, "", "\n")
    content = ended.buffers()[2][: pc.sum(pc.binary_length(ended)).as_py()]
    keys = [str(column) for column in range(layout.width)]
    try:
        parsed = arrow_csv.read_csv(
            pa.BufferReader(content),
            # Arrow counts rows only on one thread, and a row must fit into a block.
            arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=2**25),
            arrow_csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=has_open_quotes,
                invalid_row_handler=stop_at,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not bad_rows:
            raise DataError(f"Cannot read {path} as a table: {error}.") from None
        row, name = bad_rows[0], {v: k for k, v in SEPARATORS.items()}.get(layout.separator)
        raise DataError(
            f"{path}, line {numbers[row.number - 1]:,}: {quoted(row.text)} has "
            f"{row.actual_columns} cells, where most rows have {layout.width}, separated by "
            f"{name or layout.separator}s. Fix the line, quote a cell that holds the separator, "
            "or name another with --separator."
        ) from None
    if len(parsed) != len(numbers):
        _row_starts(path, lines, numbers, layout.separator)
        raise DataError(f"{path} has a quote that is never closed. Close or remove it.")
    columns = [trimmed(column) for column in parsed.columns]
    return Table(path, None, columns, numbers, separator=layout.separator)


def _row_starts(path: Path, lines: Texts, numbers: Ids, separator: str) -> Ids:
    """Return the line number at which each row starts, and refuse an unclosed quote."""
    reader = csv.reader((line.as_py() for line in lines), delimiter=separator, strict=True)
    starts = [0]
    try:
        starts.extend(reader.line_num for _ in reader)
    except csv.Error:
        raise DataError(
            f"{path}, line {numbers[starts[-1]]:,}: a quote opens a cell and does not close it. "
            'Quote the whole cell and double the quotes in it, as in """a"" b".'
        ) from None
    return numbers[starts[:-1]]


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
