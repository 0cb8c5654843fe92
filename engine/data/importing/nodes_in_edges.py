"""Make a node table from edge tables that also hold the class of each end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.importing.edges import end_columns
from engine.data.importing.nodes import NodeTable, has_word_above_numbers, without_repeats
from engine.data.importing.request import Request
from engine.data.importing.table import Table, as_mask, is_empty, joined, positions
from engine.errors import UsageError


def nodes_in_edges(tables: Sequence[Table], request: Request, notes: list[str]) -> NodeTable:
    """Return the nodes at the ends of the edges, in order of their first row, with their labels."""
    if not tables:
        raise UsageError("Give a table of nodes as --nodes FILE, or a graph as --edges FILE.")
    first = (request.label or "").partition(",")[0]
    if not (
        request.no_labels or any(each and tables[0].has(each) for each in (request.label, first))
    ):
        raise UsageError(
            f"{tables[0].path} holds only edges. Give the nodes' labels: --nodes FILE, or --label "
            "A,B if two of its columns hold the classes of the two ends."
        )
    both = joined([_ends_as_rows(table, request, notes) for table in tables])
    ids, labels = both.columns
    # A node's label may stand in only some of its rows.
    labelled = without_repeats(both.filter(~is_empty(labels)), 0, Request(), [])
    table = both.filter(positions(ids, ids) == np.arange(len(both)))
    found = labelled.columns[1].take(pc.index_in(table.columns[0], labelled.columns[0]))
    table = replace(table, columns=[table.columns[0], found.fill_null("")])
    return NodeTable(table, 0, 1, is_from_edges=True)


def _ends_as_rows(table: Table, request: Request, notes: list[str]) -> Table:
    ends = end_columns(table, request)
    if table.names is None and has_word_above_numbers(table.columns[ends[0]]):
        table = table.below_header(0)
    if request.id and (own := table.find(request.id, "--id")) != ends[0]:
        if own != ends[1]:
            raise UsageError(f"--id must name an end of the edges in {table.path}, or be left out.")
        ends = ends[1], ends[0]
    columns = _label_columns(table, ends, request) if request.label else []
    for end, column in zip(ends, columns, strict=False):
        notes.append(
            f"{table.path.name}: {table.title(column)} has the class of {table.title(end)}."
        )
    request.uses.note("edges", table, dict.fromkeys(columns, "class"))
    labels = [*(table.columns[column] for column in columns), *[pa.repeat("", len(table))] * 2]
    order = np.arange(2 * len(table)).reshape(2, -1).T.ravel()
    pairs = [table.columns[end] for end in ends], labels[:2]
    stacked = [pa.concat_arrays(pair).take(order) for pair in pairs]
    locations = table.locations.repeat(2)
    return replace(table, names=["id", "label"], columns=stacked, locations=locations)


def _label_columns(table: Table, ends: tuple[int, int], request: Request) -> list[int]:
    """Return the column with the first end's class and, if there is one, with the second's."""
    assert request.label
    wanted = [request.label] if table.has(request.label) else request.label.split(",", 1)
    named = [table.find(each.strip(), "--label") for each in wanted]
    if len(named) == 2:
        return named
    # The second end's column is the one that agrees for the nodes that occur at both ends.
    rows = positions(table.columns[ends[1]], table.columns[ends[0]])
    known = table.columns[named[0]].take(rows[rows >= 0])
    agreeing = [
        column
        for column, cells in enumerate(table.columns)
        if column not in (*ends, *named) and len(known)
        if as_mask(pc.equal(cells.filter(pa.array(rows >= 0)), known)).all()
    ]
    return named + agreeing[:1]
