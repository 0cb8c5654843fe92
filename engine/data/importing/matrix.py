"""A matrix of features with the names of its columns."""

from typing import NamedTuple

import numpy as np

from engine.data.graph import Features, Ids, side_by_side, stacked
from engine.data.importing.table import quoted


class NamedMatrix(NamedTuple):
    """A [rows, features] matrix, and its column names if known.

    `listed` says that the input listed each node's nonzero features, as JSON lists do.
    """

    matrix: Features
    names: list[str] | None
    listed: bool = False
    numbers: Ids | None = None
    """Each column's number in its file, counted from 1, if columns were left out."""

    def title(self, column: int) -> str:
        """Return how messages refer to `column`: by its name, or else by its number in the file."""
        number = column + 1 if self.numbers is None else self.numbers[column]
        return f"column {quoted(self.names[column]) if self.names else number}"

    def select(self, columns: Ids) -> "NamedMatrix":
        """Return the matrix with only `columns`, in that order."""
        names = self.names and [self.names[column] for column in columns]
        numbers = columns + 1 if self.numbers is None else self.numbers[columns]
        return NamedMatrix(self.matrix[:, columns], names, self.listed, numbers)

    def rows(self, rows: Ids) -> "NamedMatrix":
        """Return the matrix with only `rows`, in that order. Row -1 is zeros."""
        count, width = self.matrix.shape
        if len(rows) == count and (rows == np.arange(count)).all():
            return self
        return self._replace(matrix=stacked([self.matrix, np.zeros((1, width), np.float32)])[rows])

    def beside(self, other: "NamedMatrix") -> "NamedMatrix":
        """Return these columns, followed by those of `other`."""
        if not (self.matrix.shape[1] and other.matrix.shape[1]):
            return self if self.matrix.shape[1] else other
        names = self.names and other.names and [*self.names, *other.names]
        matrix = side_by_side([self.matrix, other.matrix])
        return NamedMatrix(matrix, names, self.listed or other.listed)


def no_features(rows: int) -> NamedMatrix:
    """Return a matrix without columns."""
    return NamedMatrix(np.zeros((rows, 0), np.float32), None)
