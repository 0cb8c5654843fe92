"""Read the node table: find its header and its id, label and time columns, and check its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from engine.data.importing.formats import GRAPHML_NODE
from engine.data.importing.numbers import NUMBER
from engine.data.importing.request import Request
from engine.data.importing.table import (
    Table,
    Texts,
    as_mask,
    is_empty,
    is_missing,
    is_position,
    matches,
    name_key,
    positions,
    preview,
    quoted,
)
from engine.errors import DataError, UsageError

ID_NAMES = ("id", "nodeid", "node", "vertexid", "vertex")
_TOTAL_OR_HEADER = r"(?i)(grand )?totals?:?|sum:?|average|mean|id|node[ _]?id"
_LABEL_NAMES = ("label", "class", "target", "category")


@dataclass(frozen=True)
class NodeTable:
    """A table with one row per node, and the indices of its id, label and time columns."""

    table: Table
    id: int
    label: int | None
    time: int | None

    @property
    def ids(self) -> Texts:
        """The id of each node."""
        return self.table.columns[self.id]

    @property
    def roles(self) -> dict[str, int]:
        """The indices of the columns that hold the "ids", "labels" and "times", where present."""
        columns = {"ids": self.id, "labels": self.label, "times": self.time}
        return {role: column for role, column in columns.items() if column is not None}

    def key(self, column: int) -> str:
        """Return the `name_key` of `column`, or "" if it has no name other than a number."""
        key = name_key(self.table.names[column]) if self.table.names else ""
        return "" if key.isdigit() else key


def is_node_header(request: Request, cells: list[str]) -> bool:
    """Return whether the row `cells` holds a column name from `request`, or the usual names."""
    keys = set(map(name_key, cells))
    named = [c for c in (request.label, request.id, request.time) if c and not is_position(c)]
    if request.header is False:
        return False
    if named:
        is_wide = sum(map(bool, cells)) > 1 or request.no_labels
        return is_wide and any(name_key(name) in keys for name in named)
    has_label = request.no_labels or not keys.isdisjoint(_LABEL_NAMES)
    return has_label and not keys.isdisjoint(ID_NAMES)


def find_columns(
    table: Table, request: Request, edge_ends: Sequence[Texts], notes: list[str]
) -> NodeTable:
    """Return `table` with its id, label and time columns identified, and one row per node.

    `edge_ends` are the edge table's columns. A first row whose id occurs there is not a header.
    """
    if table.separator:
        request.use("header")
    if table.names is None and _begins_with_header(table, request, edge_ends):
        notes.append(f"{table.path.name}: took {table.where(0)} as the header.")
        table = table.below_header(0)
    id_, width = id_column(table, request), len(table.columns)
    request.uses.note("nodes", table, {id_: "id"})
    if request.label is None and width != 2 and not request.no_labels:
        known = f" Its columns are {preview(table.names, 12)}." if table.names else ""
        raise UsageError(
            f"Name the column of {table.path} that holds the class: --label.{known} If none does, "
            "add --no-labels."
        )
    unnamed = None if request.no_labels else 1 - id_
    label = unnamed if request.label is None else table.find(request.label, "--label")
    time = table.find(request.time, "--time") if request.time else None
    for role, flag, column in (("ids", "--id", id_), ("times", "--time", time)):
        if label is not None and label == column:
            raise UsageError(
                f"In {table.path}, {table.title(label)} cannot hold both the {role} and the "
                f"labels. Columns count from 1; check --label and {flag}."
            )
    roles = {
        column: use for column, use in ((time, "time"), (label, "class")) if column is not None
    }
    request.uses.change("nodes", roles)
    if (empty := is_empty(table.columns[id_])).any():
        raise table.error_at(
            int(empty.argmax()), f"{table.title(id_)} has no id. Fill it or check --id"
        )
    _refuse_stray_rows(table, id_, edge_ends)
    return NodeTable(without_repeats(table, id_, notes), id_, label, time)


def id_column(table: Table, request: Request) -> int:
    """Return the index of the id column: `--id`, one named like `id`, or the first."""
    if request.id:
        return table.find(request.id, "--id")
    if table.unit == GRAPHML_NODE:
        return 0
    keys = [name_key(name) for name in table.names or []]
    return next((keys.index(name) for name in ID_NAMES if name in keys), 0)


def _begins_with_header(table: Table, request: Request, edge_ends: Sequence[Texts]) -> bool:
    if request.header and len(table) == 1:
        raise DataError(
            f"{table.path} has a header, but no rows. Check the file, or drop --header."
        )
    if request.header is not None or len(table) == 1:
        return bool(request.header)
    first, wanted = table.row(0), (request.id, request.label)
    if any(column and not is_position(column) for column in wanted):
        return False  # No line has that name. `Table.find` reports this later.
    id_ = table.find(request.id or "1", "--id")
    label = table.find(request.label or "last", "--label")
    if _is_named_in(edge_ends, table.columns[id_][:1]):
        return False
    if name_key(first[id_]) in ("", *ID_NAMES) or any(map(has_word_above_numbers, table.columns)):
        return True
    if matches(table.columns[id_][:1], NUMBER)[0]:
        return False
    if first[label] and as_mask(pc.equal(table.columns[label][1:], first[label])).any():
        return False
    raise table.error_at(
        0,
        f"{preview(first)} may be the header, or a node without edges. Add --header or --no-header",
    )


def has_word_above_numbers(column: Texts) -> bool:
    """Return whether `column` starts with a word and continues with numbers, as under a header."""
    numbers, missing = matches(column[:100], NUMBER), is_missing(column[:100])
    return bool(not (numbers | missing)[0] and numbers.any() and (numbers | missing)[1:].all())


def _is_named_in(edge_ends: Sequence[Texts], ids: Texts) -> bool:
    return any(pc.any(pc.is_in(column, ids)).as_py() for column in edge_ends)


def _refuse_stray_rows(table: Table, id_: int, edge_ends: Sequence[Texts]) -> None:
    """Refuse a comment, a total or a second header that would be read as a node without edges."""
    if not table.separator:
        return
    at_an_end = np.isin(np.arange(len(table)), [0, len(table) - 1])
    suspects = {
        "a comment. Delete the line, or put a space after the mark": (
            matches(table.columns[0], "(#|%|//).*")
        ),
        "a total or a header. Delete the line or, if it is a node, move it among the others": (
            at_an_end & matches(table.columns[0], _TOTAL_OR_HEADER)
        ),
    }
    for what, rows in suspects.items():
        if rows.any() and not _is_named_in(edge_ends, table.filter(rows).columns[id_]):
            row = int(rows.argmax())
            first = quoted(table.cell(row, 0))
            raise table.error_at(row, f"{first} has no edge, and may begin {what}")


def without_repeats(table: Table, id_: int, notes: list[str]) -> Table:
    """Return `table` without duplicate rows. Refuse two different rows that have one id."""
    first = positions(table.columns[id_], table.columns[id_])
    is_new = first == np.arange(len(table))
    if not len(later := np.flatnonzero(~is_new)):
        return table
    for index, column in enumerate(table.columns):
        differs = as_mask(pc.not_equal(column.take(later), column.take(first[later])))
        if differs.any():
            row = int(later[differs.argmax()])
            raise table.error_at(
                row,
                f"the id {quoted(table.cell(row, id_))} is also on {table.where(first[row])}, with "
                f"another value in {table.title(index)}. Keep one row per node, or check --id",
            )
    notes.append(f"Repeated rows in {table.path.name}: {len(later):,}, dropped.")
    return table.filter(is_new)
