"""A table of text cells from any file format, and helpers for its columns."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from engine.data.graph import Ids
from engine.errors import DataError, UsageError

Texts = Any
"""An Arrow array of text, trimmed and without nulls. Arrow has no type annotations."""
Mask = NDArray[np.bool_]

NO_VALUE = ("na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n", "?", "-")
"""How programs and people write a missing value, in lower case."""
_MAX_LISTED = 5


@dataclass(frozen=True)
class Table:
    """Columns of text, with each row's location in its file for error messages."""

    path: Path
    names: list[str] | None
    """The column names, or None if the file has no header."""
    columns: list[Texts]
    locations: Ids
    """Each row's number in the file, counted in `unit`s such as lines."""
    unit: str = "line"
    separator: str = ""
    """The separator of a text file. It is empty for other formats."""
    typed: frozenset[int] = frozenset()
    """The columns that the file stored as numbers. Their text always has a decimal point."""

    def __len__(self) -> int:
        return len(self.locations)

    def where(self, row: int) -> str:
        """Return the location of `row` in the file, such as "line 12"."""
        return f"{self.unit} {self.locations[row]:,}"

    def error_at(self, row: int, problem: str) -> DataError:
        """Return an error that reports `problem` with the file and the location of `row`."""
        return DataError(f"{self.path}, {self.where(row)}: {problem}.")

    def cell(self, row: int, column: int) -> str:
        """Return the text of one cell."""
        return self.columns[column][row].as_py()

    def row(self, row: int) -> list[str]:
        """Return the texts of one row."""
        return [column[row].as_py() for column in self.columns]

    def title(self, column: int) -> str:
        """Return how messages refer to `column`: by its name, or else by its number from 1."""
        name = self.names[column] if self.names else ""
        return f"column {quoted(name) if name else column + 1}"

    def filter(self, kept: Mask) -> "Table":
        """Return the table with only the rows where `kept`, of shape [rows], is true."""
        if kept.all():
            return self
        chosen = pa.array(kept)
        columns = [column.filter(chosen) for column in self.columns]
        return replace(self, columns=columns, locations=self.locations[kept])

    def head(self, rows: int) -> "Table":
        """Return a copy of the first `rows` rows, which does not keep the others in memory."""
        columns = [pa.array(column[:rows].to_pylist(), pa.string()) for column in self.columns]
        return replace(self, columns=columns, locations=self.locations[:rows].copy())

    def below_header(self, row: int) -> "Table":
        """Return the rows below `row`, with the cells of `row` as the column names."""
        columns = [column[row + 1 :] for column in self.columns]
        # A row that is mostly blank is a title, which a spreadsheet padded to the table's width.
        names = self.row(row) if self.row(row).count("") <= 1 else None
        return replace(self, names=names, columns=columns, locations=self.locations[row + 1 :])

    def find(self, wanted: str, flag: str) -> int:
        """Return the index of the column `wanted`, which the user gave to the option `flag`.

        An exact name is tried first, then a number or `last`, then a name in another case or
        spacing.
        """
        names, width = self.names or [], len(self.columns)
        for form in (str.strip, name_key):
            found = [index for index, name in enumerate(names) if form(name) == form(wanted) != ""]
            if len(found) > 1:
                raise UsageError(
                    f"{self.path} has {len(found)} columns named {wanted!r}. Give {flag} a "
                    f"number: {' or '.join(str(index + 1) for index in found)}."
                )
            if found and not (form is name_key and is_position(wanted)):
                return found[0]
        number = -1 if wanted.lower() == "last" else int(wanted) if is_position(wanted) else 0
        if 0 < abs(number) <= width:
            return number - 1 if number > 0 else width + number
        begins = f"Its columns are {preview(names, 12)}" if names else self._first_row()
        raise UsageError(
            f"{self.path} has no column {wanted!r}. {begins}. Give {flag} a name, a number from "
            f"1 to {width}, or last."
        )

    def _first_row(self) -> str:
        return f"Its {self.where(0)} holds {preview(self.row(0), 12)}"


def is_position(wanted: str) -> bool:
    """Return whether `wanted` gives a column by its number, or as `last`."""
    return re.fullmatch(r"last|-?[0-9]{1,9}", wanted.lower()) is not None


def name_key(name: str) -> str:
    """Return a column name in a form in which `Node ID`, `node_id` and `nodeId` are equal."""
    return re.sub(r"[\W_]+", "", name.casefold())


def quoted(text: str) -> str:
    """Return `text` in quotes for a message, shortened if it is long."""
    return repr(text if len(text) <= 60 else text[:60] + "…")


def preview(texts: Sequence[str], most: int = _MAX_LISTED) -> str:
    """Return the first `most` of `texts` in quotes for a message, and a count of the rest."""
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + more


def as_mask(booleans: Any) -> Mask:
    """Return an Arrow array of booleans as a NumPy array."""
    return booleans.to_numpy(zero_copy_only=False)


def matches(texts: Texts, pattern: str) -> Mask:
    """Return, for each of `texts`, whether the regular expression matches all of it."""
    return as_mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def is_empty(texts: Texts) -> Mask:
    """Return, for each of `texts`, whether it is the empty string."""
    return as_mask(pc.equal(texts, ""))


def is_missing(texts: Texts) -> Mask:
    """Return, for each of `texts`, whether it is empty or one of `NO_VALUE`."""
    return as_mask(pc.is_in(pc.utf8_lower(texts), pa.array(["", *NO_VALUE])))


def positions(texts: Texts, among: Texts) -> NDArray[np.int32]:
    """Return the index of the first occurrence of each of `texts` in `among`, or -1."""
    return np.asarray(pc.index_in(texts, among).fill_null(-1)).copy()


def trimmed(column: Any) -> Texts:
    """Return an Arrow column of scalars as trimmed text, with nulls as empty strings."""
    texts = pc.utf8_trim_whitespace(pc.cast(column, pa.string()).fill_null(""))
    if pc.all(pc.string_is_ascii(texts)).as_py() is False:
        texts = _composed(texts)
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def _composed(texts: Texts) -> Texts:
    """Return `texts` in NFC form. Some systems write é as one character and some as two.

    Arrow's own `utf8_normalize` would do, but in version 17 it leaves every é as two characters.
    """
    distinct = pc.unique(texts.filter(pc.invert(pc.string_is_ascii(texts)))).to_pylist()
    if not (others := [text for text in distinct if not unicodedata.is_normalized("NFC", text)]):
        return texts
    composed = pa.array([unicodedata.normalize("NFC", text) for text in others])
    return pc.coalesce(composed.take(pc.index_in(texts, pa.array(others))), texts)


def without_point_zero(texts: Texts) -> Texts:
    """Return `texts` with 7.0 as 7. pandas writes integers so if their column has a gap."""
    return pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1")
