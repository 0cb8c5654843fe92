"""What a file of any format is read into: a table of text cells, or a matrix of features."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from engine.data.graph import Features, Ids, side_by_side, stacked
from engine.data.preparation.cells import Mask, Texts, counted
from engine.errors import DataError, UsageError, preview, quoted

GRAPH_NODE = "node"
"""The `unit` of a node table from a graph file."""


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
    files: tuple[tuple[int, Path], ...] = ()
    """If several files were joined: what is added to each file's locations, and its path."""
    not_features: dict[int, str] = field(default_factory=dict)
    """The columns that are features only if `--columns` names them, each with the reason."""
    is_reviewed: bool = False
    """Whether its labels are those that a person gave in a review of a model's guesses."""
    is_numbered: bool = False
    """Whether its rows had no ids, and a last column was added that counts them."""

    def __len__(self) -> int:
        return len(self.locations)

    def where(self, row: int) -> str:
        """Return the location of `row` in the file, such as "line 12"."""
        location = self.locations[row]
        for offset, path in reversed(self.files):
            if location > offset:
                return f"{self.unit} {location - offset:,} of {path.name}"
        return f"{self.unit} {location:,}"

    def error_at(self, row: int, problem: str) -> DataError:
        """Return an error that reports `problem` with the file and the location of `row`."""
        place = f"On {self.where(row)}" if self.files else f"{self.path}, {self.where(row)}"
        return DataError(f"{place}: {problem}.")

    def refuse(self, wrong: Mask, column: int, problem: str) -> None:
        """Raise an error that quotes the first cell of `column` that is `wrong`, if any is."""
        if wrong.any():
            cell = quoted(self.cell(row := int(wrong.argmax()), column))
            raise self.error_at(row, f"{cell} in {self.title(column)} {problem}")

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

    def name(self, column: int) -> str:
        """Return the name of `column`, or else its number from 1."""
        return (self.names[column] if self.names else "") or str(column + 1)

    def has(self, wanted: str) -> bool:
        """Return whether `find` would find the column `wanted`, or several of that name."""
        if is_position(wanted):
            return wanted.lower() == "last" or 0 < abs(int(wanted)) <= len(self.columns)
        return any(self._named(wanted, form) for form in _FORMS)

    def _named(self, wanted: str, form: Callable[[str], str]) -> list[int]:
        key = form(wanted)
        return [index for index, name in enumerate(self.names or []) if key and form(name) == key]

    def with_row_numbers(self, first: int = 0) -> "Table":
        """Return the table with a last column that counts its rows from `first`."""
        if self.separator and len(self.columns) == 1 and (np.diff(self.locations) > 1).any():
            raise self.error_at(
                int((np.diff(self.locations) > 1).argmax()) + 1,
                "the line above is blank, so it is unclear which node this row is. Delete blank "
                "lines, or write NA for a node that has no value",
            )
        names = self.names and [*self.names, "(row)"]
        columns = [*self.columns, counted(len(self), first)]
        return replace(self, names=names, columns=columns, is_numbered=True)

    def filter(self, kept: Mask) -> "Table":
        """Return the table with only the rows where `kept`, of shape [rows], is true."""
        if kept.all():
            return self
        columns = [column.filter(kept) for column in self.columns]
        return replace(self, columns=columns, locations=self.locations[kept])

    def head(self, rows: int) -> "Table":
        """Return a copy of the first `rows` rows, which does not keep the others in memory."""
        columns = [pa.array(column[:rows].to_pylist(), pa.string()) for column in self.columns]
        return replace(self, columns=columns, locations=self.locations[:rows].copy())

    def below_header(self, row: int, notes: list[str]) -> "Table":
        """Return the rows below `row`, with the cells of `row` as the column names."""
        found = f"{preview(self.row(row))} on {self.where(row)}"
        notes.append(f"{self.path.name}: took {found} as the header.")
        columns = [column[row + 1 :] for column in self.columns]
        # A row that is mostly blank is a title, which a spreadsheet padded to the table's width.
        names = self.row(row) if self.row(row).count("") <= 1 else None
        return replace(self, names=names, columns=columns, locations=self.locations[row + 1 :])

    def find(self, wanted: str, flag: str) -> int:
        """Return the index of the column `wanted`, which the user gave to the option `flag`.

        An exact name is tried first, then a number or `last`, then a name in another case or
        spacing.
        """
        names, width = self.names or [], len(self.columns) - self.is_numbered
        for form in _FORMS:
            found = self._named(wanted, form)
            if len(found) > 1:
                raise UsageError(
                    f"{self.path} has {len(found)} columns named {wanted!r}. Give {flag} a "
                    f"number: {' or '.join(str(index + 1) for index in found)}."
                )
            if found and (form is str.strip or not is_position(wanted)):
                return found[0]
        number = -1 if wanted.lower() == "last" else int(wanted) if is_position(wanted) else 0
        if 0 < abs(number) <= width:
            return number - 1 if number > 0 else width + number
        begins = "Its columns are" if names else f"Its {self.where(0)} holds"
        raise UsageError(
            f"{self.path} has no column {wanted!r}. {begins} {preview(names or self.row(0), 12)}. "
            f"Give {flag} a name, a number from 1 to {width}, or last."
        )


def is_position(wanted: str) -> bool:
    """Return whether `wanted` gives a column by its number, or as `last`."""
    return re.fullmatch(r"last|-?[0-9]{1,9}", wanted.lower()) is not None


def name_key(name: str) -> str:
    """Return a column name in a form in which `Node ID`, `node_id` and `nodeId` are equal."""
    return re.sub(r"[\W_]+", "", name.casefold())


def _untyped_key(name: str) -> str:
    """Return the `name_key` of a header of Neo4j without its type, as `year` for `year:int`."""
    return name_key(re.sub(r"(?<=.):\w+(\[\]|\(.*\))?$", "", name))


_FORMS: tuple[Callable[[str], str], ...] = (str.strip, name_key, _untyped_key)


def name_keys(cells: Iterable[str]) -> set[str]:
    """Return each key by which a column with one of these headers can be asked for."""
    return {form(cell) for cell in cells for form in (name_key, _untyped_key)}


def joined(tables: Sequence[Table]) -> Table:
    """Return the rows of all `tables`. Columns are matched by name, and absent ones are empty."""
    if len(tables) == 1:
        return tables[0]
    keyed = [{name_key(t.name(c)) or t.name(c): c for c in range(len(t.columns))} for t in tables]
    pairs, names = list(zip(tables, keyed, strict=True)), dict[str, str]()
    for table, keys in pairs:
        is_alike = table.names and tables[0].names if table.names else keys == keyed[0]
        if len(keys) < len(table.columns) or not is_alike:
            raise DataError(
                f"The columns of {table.path} cannot be matched with those of {tables[0].path}. "
                "Give each file a header with distinct names, or the same columns."
            )
        names |= {key: table.name(column) for key, column in keys.items() if key not in names}
    columns = [
        pa.concat_arrays(
            [t.columns[own[key]] if key in own else pa.repeat("", len(t)) for t, own in pairs]
        )
        for key in names
    ]
    typed = (all(key not in own or own[key] in t.typed for t, own in pairs) for key in names)
    offsets = np.cumsum([0, *(table.locations[-1] for table in tables[:-1])]).tolist()
    return replace(
        tables[0],
        names=tables[0].names and [*names.values()],
        columns=columns,
        locations=np.concatenate([t.locations + o for t, o in zip(tables, offsets, strict=True)]),
        # Semicolons in any file make 1.234 ambiguous.
        separator=max((table.separator for table in tables), key=";".__eq__),
        typed=frozenset(np.flatnonzero(list(typed)).tolist()),
        files=tuple(zip(offsets, (table.path for table in tables), strict=True)),
    )


class NamedMatrix(NamedTuple):
    """A [rows, features] matrix, and its column names if known.

    `listed` says that the input listed each node's nonzero features, as JSON lists do.
    """

    matrix: Features
    names: list[str] | None
    listed: bool = False
    numbers: Ids | None = None
    """Each column's number in its file, counted from 1, if columns were left out."""

    @property
    def width(self) -> int:
        """The number of features."""
        return self.matrix.shape[1]

    def title(self, column: int) -> str:
        """Return how messages refer to `column`: by its name, or else by its number in the file."""
        number = column + 1 if self.numbers is None else self.numbers[column]
        return f"column {quoted(self.names[column]) if self.names else number}"

    def select(self, columns: Sequence[int]) -> "NamedMatrix":
        """Return the matrix with only `columns`, in that order."""
        names = self.names and [self.names[column] for column in columns]
        places = np.array(columns, np.int64)
        numbers = places + 1 if self.numbers is None else self.numbers[places]
        return NamedMatrix(self.matrix[:, places], names, self.listed, numbers)

    def rows(self, rows: Ids) -> "NamedMatrix":
        """Return the matrix with only `rows`, in that order. Row -1 is zeros."""
        count, width = self.matrix.shape
        if len(rows) == count and (rows == np.arange(count)).all():
            return self
        return self._replace(matrix=stacked([self.matrix, np.zeros((1, width), np.float32)])[rows])

    def beside(self, other: "NamedMatrix") -> "NamedMatrix":
        """Return these columns, followed by those of `other`."""
        if not (self.width and other.width):
            return self if self.width else other
        names = self.names and other.names and [*self.names, *other.names]
        matrix = side_by_side([self.matrix, other.matrix])
        return NamedMatrix(matrix, names, self.listed or other.listed)
