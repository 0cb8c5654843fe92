"""Open the files of an import as tables of nodes and tables of edges."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from engine.data.graph import Features
from engine.data.importing.edges import is_edge_header
from engine.data.importing.formats.files import read_bytes
from engine.data.importing.formats.graphs import graph_format, read_graph_file
from engine.data.importing.formats.tabular import is_workbook, read_table
from engine.data.importing.nodes import (
    NodeTable,
    find_columns,
    id_column,
    is_node_header,
    nodes_in_edges,
)
from engine.data.importing.request import Request
from engine.data.importing.reviewed import reviewed
from engine.data.importing.table import NamedMatrix, Table
from engine.data.preparation.cells import Texts
from engine.errors import NoRowsError

_SAMPLES, _SAMPLE_WIDTH, _MOST_SAMPLED = 3, 48, 10_000


class Tables(NamedTuple):
    """The tables of an import. `nodes` is empty if the nodes are to be found in the edges."""

    nodes: list[Table]
    edges: list[Table]
    matrix: Features | None
    """The features that a MATLAB file holds, in the order of its nodes."""


def read_tables(request: Request, ids: Sequence[str] = (), classes: Sequence[str] = ()) -> Tables:
    """Return the tables in the files of `request`. An update's graph has `ids` and `classes`."""
    nodes, edges, matrices = list[Table](), dict[Path, Table | bytes](), []
    for path in dict.fromkeys([*request.edges, *request.nodes]):
        with may_be_empty(request):
            content, own, matrix = read_bytes(path), None, None
            its_edges: Table | bytes = content
            if form := graph_format(content):
                own, its_edges, matrix = read_graph_file(path, content, form, request)
            elif path in request.nodes:
                is_header = partial(is_node_header, request)
                own = read_table(path, content, "nodes", request, is_header, fewest=1)
                if path in request.edges and not is_workbook(content):
                    for end in filter(own.has, (request.source or "", request.target or "")):
                        own.not_features[own.find(end, "--target")] = "it holds the edges"
                    own = None if _has_row_per_edge(own, request) else own
            if own is not None and (path in request.nodes or not request.nodes):
                nodes.append(reviewed(own, request, ids, classes))
                matrices.append(matrix)
            if path in request.edges:
                edges[path] = its_edges
    known = [] if request.no_ids else [each.columns[id_column(each, request)] for each in nodes]
    is_header = partial(is_edge_header, request, pa.chunked_array(known, pa.string()))
    tables = list[Table]()
    for path, found in edges.items():
        with may_be_empty(request):
            tables.append(
                found
                if isinstance(found, Table)
                else read_table(path, found, "edges", request, is_header)
            )
    return Tables(nodes, tables, matrices[0] if len(matrices) == 1 else None)


def column_samples(path: Path, role: str) -> dict[str, str]:
    """Return the first cells of each column of a table, by a name that `--label` would take.

    If the first row holds a number or a name twice, it is no header, and the names are positions.
    """
    table = read_table(path, read_bytes(path), role, Request(), lambda row: any(row[1:]))
    names = table.names or []
    samples = [", ".join(column[:_SAMPLES].to_pylist())[:_SAMPLE_WIDTH] for column in table.columns]
    if len(set(names)) < len(samples) or any(name.isdigit() for name in names):
        names = [str(place) for place in range(1, len(samples) + 1)]
    return dict(islice(zip(names, samples, strict=True), _MOST_SAMPLED))


def find_nodes(
    tables: Tables,
    request: Request,
    known: Sequence[Texts] = (),
    first_number: Callable[[], int] = lambda: 0,
) -> NodeTable:
    """Return the node table, or else the ends of the edges. An update's graph has `known` ids."""
    if not tables.nodes:
        return nodes_in_edges(tables.edges, request)
    ends = [*known, *(column for table in tables.edges for column in table.columns)]
    nodes = find_columns(tables.nodes, request, ends, first_number)
    return (
        nodes if tables.matrix is None else replace(nodes, matrix=NamedMatrix(tables.matrix, None))
    )


@contextmanager
def may_be_empty(request: Request) -> Iterator[None]:
    """Pass over a file without rows in an update, as a month may have none."""
    try:
        yield
    except NoRowsError as error:
        if request.first is None:
            raise
        request.notes.append(f"{error.path.name} has no rows.")


def _has_row_per_edge(table: Table, request: Request) -> bool:
    """Return whether a table that is given for both nodes and edges has ids in differing rows."""
    rows = pc.binary_join_element_wise(*table.columns, "\0")
    return len(pc.unique(table.columns[id_column(table, request)])) < len(pc.unique(rows))
