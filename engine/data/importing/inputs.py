"""Open the files of an import or an update: tables of nodes, of edges, and of what is to go."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from engine.data.history import History
from engine.data.importing.edges import Edges, is_edge_header, read_edges
from engine.data.importing.formats.delimited import IsHeader
from engine.data.importing.formats.files import read_bytes
from engine.data.importing.formats.graphs import graph_format, read_graph_file
from engine.data.importing.formats.tabular import is_workbook, read_frame, read_table
from engine.data.importing.nodes import (
    ID_NAMES,
    NodeTable,
    column_named_id,
    find_columns,
    id_column,
    is_node_header,
    nodes_in_edges,
)
from engine.data.importing.request import Request
from engine.data.importing.reviewed import as_written, holds_predictions, reviewed
from engine.data.importing.table import Table, is_position, name_keys
from engine.data.preparation.cells import Texts
from engine.errors import DataError, NoRowsError, UsageError, preview

_SAMPLES, _SAMPLE_WIDTH, _MOST_SAMPLED = 3, 48, 10_000


def read_inputs(request: Request) -> tuple[NodeTable | None, list[Table]]:
    """Return the nodes and the tables of edges. The edges' ends are nodes if they have labels."""
    nodes, edges, matrices = list[Table](), list[Table](), list[Any]()
    waiting = dict[Path, Table | bytes]()
    for path in dict.fromkeys([*request.edges, *request.nodes]):
        with _may_be_empty(request):
            own, its_edges, matrix = _open(path, request)
            if own is not None and (path in request.nodes or not request.nodes):
                nodes.append(own)
                matrices.append(matrix)
            waiting |= {path: its_edges} if path in request.edges else {}
    if nodes and request.history:
        request = _for_update(nodes, request.history, request)
    nodes = [reviewed(each, request) for each in nodes]
    known = [] if request.no_ids else [each.columns[id_column(each, request)] for each in nodes]
    is_header = partial(is_edge_header, request, pa.chunked_array(known, pa.string()))
    for path, found in waiting.items():
        with _may_be_empty(request):
            if isinstance(found, bytes):
                found = read_table(path, found, "edges", request, is_header)
            edges.append(found)
    for role, tables in (("nodes", nodes), ("edges", edges)):
        if tables:
            request.uses.note(role, tables[0], {})
    if nodes:
        table = find_columns(nodes, request, [column for each in edges for column in each.columns])
        return replace(table, matrix=matrices[0] if len(matrices) == 1 else None), edges
    has_labels = request.first.labels_in_edges or "label" in request.given
    if edges and (has_labels or not request.history):
        return nodes_in_edges(edges, request), edges
    if request.features and not request.nodes:
        raise UsageError("--features needs --nodes too. A file of their ids is enough.")
    return None, edges


def _open(path: Path, request: Request) -> tuple[Table | None, Table | bytes, Any]:
    """Return a file's nodes, its edges or their unread content, and any matrix of features."""
    if path in request.frames:
        table = read_frame(path, request.frames[path], request.notes)
        return table if path in request.nodes else None, table, None
    if form := graph_format(content := read_bytes(path)):
        return read_graph_file(path, content, form, request)
    if path not in request.nodes:
        return None, content, None

    def is_header(cells: list[str]) -> bool:
        return holds_predictions(cells, request) or is_node_header(request, cells)

    table = read_table(path, content, "nodes", as_written(content, request), is_header, fewest=1)
    if path in request.edges and not is_workbook(content):
        for end in filter(table.has, (request.source or "", request.target or "")):
            table.not_features[table.find(end, "--target")] = "it holds the edges"
        # If one id stands in differing rows, the table has a row for each edge.
        rows = pc.unique(pc.binary_join_element_wise(*table.columns, "\0"))
        if len(pc.unique(table.columns[id_column(table, request)])) < len(rows):
            return None, content, None
    return table, content, None


def _for_update(tables: list[Table], history: History, request: Request) -> Request:
    """Return the request with the id and label columns that an update's node `tables` have."""
    table, base, width = tables[0], history.base, request.first.width
    if len({frozenset(name_keys(each.names or ())) for each in tables}) > 1:
        raise DataError("The files in --nodes have different columns. Use an update for each.")
    if table.names and holds_predictions(table.names, request):
        # A person may have added the graph's own column, or renamed ours to it.
        ours = {"id"} if request.no_labels else {"id", "label"}
        for key in ours.intersection(table.names).difference(request.given):
            if not (name := getattr(request, key)) or is_position(name) or not table.has(name):
                request = replace(request, **dict[str, Any]({key: key}))
        return replace(request, no_ids=False, given={*request.given, "id", "label"})
    count = len(table.columns)
    lacks_only_label = request.label == str(width) == str(count + 1)
    if width and count != width and "id" not in request.given and not lacks_only_label:
        raise DataError(
            f"{table.path} has {count:,} columns. The first table had {width:,} and no header, so "
            "an update needs the same ones, or --id and --label."
        )
    is_settled = request.is_kept or request.no_ids or "id" in request.given or not table.names
    if is_settled or (request.id and (table.has(request.id) or table.path not in request.frames)):
        return request
    # Rows that are only to be labelled may lack ids.
    features = [*(base.feature_names or ()), *(base.cells.column_names if base.preparation else ())]
    has_ids = column_named_id(table) is not None or not (request.id or table.name(0) in features)
    return replace(request, id=None, no_ids=not has_ids)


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


def edges_to_remove(path: Path, ids: Texts, request: Request) -> Edges:
    """Return the edges in `path` among `ids`, without their times."""
    table = _table(path, "edges", partial(is_edge_header, request, ids), request)
    quiet = replace(request, unknown="add", notes=[])
    if table and len(table.columns) == 2:
        quiet = replace(quiet, source=None, target=None, edge_time=None)
    ends, named, _ = read_edges([table] if table else [], ids, quiet)
    _refuse_strangers(path, named[len(ids) :], request)
    return Edges(ends[:, (ends < len(ids)).all(axis=0)], ids, None)


def ids_to_remove(path: Path | None, request: Request) -> Texts:
    """Return the ids in `path`, which has one on each line or is a table of nodes."""
    wanted, width = request.id or "1", request.first.width
    usual = name_keys([*ID_NAMES, *([] if is_position(wanted) else [wanted])])
    table = _table(path, "nodes", lambda cells: bool(usual & name_keys(cells)), request)
    if table and table.separator == " " and not width:
        # The spaces are within the ids.
        return ids_to_remove(path, replace(request, separator="tab"))
    if not table:
        return pa.array([], pa.string())
    table = reviewed(table, replace(request, label=None, notes=[]))
    # The first column is not taken on trust, as it may count the rows.
    is_as_at_first = table.names is None and len(table.columns) == width
    column = 0 if len(table.columns) == 1 else column_named_id(table)
    if table.has(wanted) and ("id" in request.given or is_as_at_first or not is_position(wanted)):
        column = table.find(wanted, "--id")
    if column is None:
        raise UsageError(
            f"It is unclear which column of {table.path} has the ids. It begins "
            f"{preview(table.names or table.row(0))}. Name the column with --id."
        )
    _refuse_strangers(table.path, table.columns[column], request)
    return table.columns[column]


def _table(path: Path | None, role: str, is_header: IsHeader, request: Request) -> Table | None:
    with _may_be_empty(request):
        fewest, quiet = 1 if role == "nodes" else 2, replace(request, notes=[])
        return read_table(path, read_bytes(path), role, quiet, is_header, fewest) if path else None
    return None


def _refuse_strangers(path: Path, ids: Texts, request: Request) -> None:
    """Refuse ids that no node has had. Removed ones pass, so the same file may come twice."""
    known = request.history.ids_ever if request.history else ()
    strangers = [each for each in ids.to_pylist() if each not in known]
    if strangers and not ("unknown" in request.given and request.use("unknown") == "drop"):
        raise DataError(
            f"{path} has ids that match no node: {preview(strangers)}. Correct them, name the "
            "column of ids with --id, or add --unknown drop to pass over them."
        )


@contextmanager
def _may_be_empty(request: Request) -> Iterator[None]:
    """Pass over a file without rows in an update, as a month may have none."""
    try:
        yield
    except NoRowsError as error:
        if request.history is None:
            raise
        request.note(f"{error.path.name} has no rows.")
