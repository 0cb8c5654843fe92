"""Find the feature columns that repeat the node table's labels, ids or times.

A copy is recognised by its name, by its position in a table of the same width, or by its values.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from engine.data.graph import UNLABELLED, Features, Floats, Ids
from engine.data.importing.nodes import NodeTable
from engine.data.importing.request import Request
from engine.data.importing.table import Mask, Table, matches, name_key, positions

_MAX_CHANCE = 0.01
"""A column counts as a copy if the probability that any matches by chance is below this."""
_SCREENED_ROWS = 100


def copied_columns(table: Table, id_: int, nodes: NodeTable, request: Request) -> dict[int, str]:
    """Return the columns of the features table `table` that repeat one of `nodes.roles`.

    Each column's index maps to its role. `id_` is the index of the id column of `table`.
    """
    keys = [name_key(name) for name in table.names or []]
    copies: dict[int, str] = {}
    rows = positions(table.columns[id_], nodes.ids)
    for role, column in nodes.roles.items():
        names = {nodes.key(column)}
        if role == "labels" and not (request.label and nodes.key(column)):
            names.add("label")
        copies |= {c: role for c, key in enumerate(keys) if key and key in names}
        if len(table.columns) == len(nodes.table.columns) and (rows >= 0).any():
            ours = table.columns[column].filter(rows >= 0)
            if ours.equals(nodes.table.columns[column].take(rows[rows >= 0])):
                copies[column] = role
    return copies


def equal_columns(
    matrix: Features, nodes: NodeTable, labels: Ids, present: Mask
) -> Iterator[tuple[int, str]]:
    """Yield each column of `matrix` that has the values of one of `nodes.roles`, with that role.

    `matrix` has a row for each node. Only the nodes marked in `present` are compared.
    """
    for role, column in nodes.roles.items():
        texts = nodes.table.columns[column]
        known = present & (labels != UNLABELLED) if role == "labels" else present
        rows = np.flatnonzero(known & matches(texts, r"-?\d{1,30}(\.\d*)?"))
        if 2 * len(rows) > known.sum():
            values = pc.cast(texts.take(rows), pa.float64()).to_numpy().astype(np.float32)
            for found in _columns_that_follow(matrix, rows, values, must_equal=True):
                yield found, role


def recoded_labels(matrix: Features, labels: Ids, present: Mask) -> Iterator[int]:
    """Yield each column of `matrix` whose values map one-to-one to the classes."""
    rows = np.flatnonzero(present & (labels != UNLABELLED))
    return _columns_that_follow(matrix, rows, labels[rows], must_equal=False)


def _columns_that_follow(
    matrix: Features, rows: Ids, values: Floats | Ids, must_equal: bool
) -> Iterator[int]:
    """Yield the columns whose `rows` equal `values` or, unless `must_equal`, map one-to-one."""

    def cells(places: Ids, columns: Ids) -> Floats:
        block = matrix[np.ix_(rows[places], columns)]
        return block.toarray() if sp.issparse(block) else block

    _, first, groups, counts = np.unique(values, True, True, True)
    # chance = columns · Π p^n over the values. In a one-to-one map, the first row of each value
    # always matches, so n is one less.
    chance = matrix.shape[1] * np.exp((counts - (not must_equal)) @ np.log(counts / len(rows)))
    if len(counts) < 2 or not matrix.shape[1] or chance >= _MAX_CHANCE:
        return
    # Two rows, and then a few more, rule out nearly all columns before whole ones are compared.
    columns = np.flatnonzero(np.not_equal(*cells(first[:2], np.arange(matrix.shape[1]))))
    for places in (np.arange(len(rows))[:_SCREENED_ROWS], np.arange(len(rows))):
        wanted = values[places, None] if must_equal else cells(first[groups[places]], columns)
        columns = columns[(cells(places, columns) == wanted).all(axis=0)]
    for column, distinct in zip(columns.tolist(), cells(first, columns).T, strict=True):
        if len(np.unique(distinct)) == len(counts):
            yield column
