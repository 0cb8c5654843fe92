"""Read the feature columns that an import has decided on. Nothing is guessed here."""

from collections.abc import Collection
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.columns import Columns, MismatchError, cells_of
from engine.data.graph import Dataset, stacked
from engine.data.importing.lists import read_lists
from engine.data.importing.numbers import read_amounts, read_numbers
from engine.data.importing.request import Request
from engine.data.importing.sources import Source
from engine.data.importing.table import NamedMatrix, no_features
from engine.data.preparation.cells import Texts
from engine.errors import DataError


def transform(
    sources: list[Source], request: Request, before: Dataset | None, lacking: Collection[str]
) -> tuple[NamedMatrix, dict[str, Texts]]:
    """Return the features that are taken as they are, and the cells that are to be prepared.

    An update gives its nodes as they were `before`. They keep that in the `lacking` columns, and
    where a source has no row for them.
    """
    leading = Columns.of(before).leading() if before else None
    spare = before.preparation.get("spare", ()) if before and before.preparation else ()
    given, cells = no_features(len(sources[0].rows)), dict[str, Texts]()
    has_row = np.ones(len(sources[0].rows), bool)
    for source in sources:
        table, listed = source.table, leading.listed if leading else None
        lists = (read_lists(table, column, request, listed) for column in source.of_kind("list"))
        own = (each.rows(source.rows) for each in lists)
        if (block := reduce(NamedMatrix.beside, own, read_plain(source, request))).width:
            given, has_row = given.beside(block), has_row & (source.rows >= 0)
        for column, found in read_cells(source, request, spare).items():
            cells[name := table.name(column)] = found
            if before:
                cells[name] = pc.if_else(source.rows < 0, cells_of(before, name), found)
    if before is None or leading is None:
        return given, cells
    old = NamedMatrix(before.graph.features[:, : leading.count], leading.names, leading.listed)
    if given.width:
        names = enumerate(leading.names or ())
        kept = [at for at, name in names if name in lacking or name.rpartition("[")[0] in lacking]
        given = given.beside(old.select(kept))
        is_matched = leading.names or sources[0].matrix
        theirs = Columns(given.width, given.names if is_matched else None, given.listed)
        try:
            new = leading.matched(theirs, given.matrix, request.notes, "graph")
        except MismatchError as mismatch:
            raise DataError(f"The new features do not match the graph's: {mismatch}.") from None
        rows = np.arange(len(has_row)) + len(has_row) * has_row
        old = old._replace(matrix=stacked([old.matrix, new])[rows])
    prepared = () if before.cells is None else before.cells.column_names
    return old, {name: cells.get(name, before.cells[name]) for name in prepared}


def read_plain(source: Source, request: Request) -> NamedMatrix:
    """Return the matrix of `source`, or else its plain numbers with `--fill` in their gaps."""
    if source.matrix is not None:
        return source.matrix
    table, plain = source.table, source.of_kind("plain")
    matrix, filled = np.empty((len(table), len(plain)), np.float32, order="F"), 0
    advice = request.for_import(" or --prepare") + " to fill such gaps"
    advice += request.for_import(", or skip the column with --ignore")
    for place, values in enumerate(read_numbers(table, plain, request, are_features=True)):
        filled += int((gaps := np.isnan(values)).sum())
        if request.fill is None:
            table.refuse(gaps, plain[place], f"is missing. Add --fill 0{advice}")
        matrix[:, place] = np.where(gaps, request.fill or 0, values)
    if filled:
        fill = request.use("fill")
        request.notes.append(f"Missing feature values: {filled:,}, filled with {fill:g}.")
    names = [table.names[column] for column in plain] if table.names else None
    return NamedMatrix(matrix, names, numbers=np.array(plain, np.int64) + 1).rows(source.rows)


def read_cells(source: Source, request: Request, spare: Collection[str] = ()) -> dict[int, Texts]:
    """Return the columns that are to be prepared, each with a cell for every node."""
    table, numbers = source.table, source.of_kind("number")
    cells = {c: table.columns[c] for c in sorted(source.of_kind("number", "category", "text"))}
    try:
        cells |= zip(numbers, read_amounts(table, numbers, request), strict=True)
    except DataError:
        # A `spare` column gives no feature and must not stop an update, so it stays as written.
        numbers = [column for column in numbers if table.name(column) not in spare]
        cells |= zip(numbers, read_amounts(table, numbers, request), strict=True)
    rows = pa.array(source.rows, mask=source.rows < 0)
    return {column: each.take(rows).fill_null("") for column, each in cells.items()}
