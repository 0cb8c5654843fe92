"""Read the files of an update that name what goes: nodes, labels or edges."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from engine.data.history import History
from engine.data.importing.edges import Edges, is_edge_header, read_edges
from engine.data.importing.formats.files import read_bytes
from engine.data.importing.formats.tabular import read_table
from engine.data.importing.inputs import may_be_empty
from engine.data.importing.nodes import ID_NAMES, column_named_id
from engine.data.importing.request import Request
from engine.data.importing.reviewed import reviewed
from engine.data.importing.table import Table, is_position, name_keys
from engine.data.preparation.cells import Texts, preview
from engine.errors import DataError, UsageError


def edges_in(path: Path, ids: Texts, history: History, request: Request) -> Edges:
    """Return the edges in `path` among `ids`, without their times."""
    table = _table(path, "edges", partial(is_edge_header, request, ids), request)
    quiet = replace(request, unknown="add", notes=[])
    if table and len(table.columns) == 2:
        quiet = replace(quiet, source=None, target=None, edge_time=None)
    ends, named, _ = read_edges([table] if table else [], ids, quiet)
    _refuse_strangers(path, named[len(ids) :], history, request)
    return Edges(ends[:, (ends < len(ids)).all(axis=0)], ids, None)


def ids_in(path: Path | None, history: History, request: Request) -> Texts:
    """Return the ids in `path`, which has one on each line or is a table of nodes."""
    wanted, width = request.id or "1", request.first and request.first.width
    usual = name_keys([*ID_NAMES, *([] if is_position(wanted) else [wanted])])
    read = partial(_table, role="nodes", is_header=lambda cells: bool(usual & name_keys(cells)))
    table = path and read(path, request=request)
    if path and table and table.separator == " " and not width:
        # The spaces are within the ids.
        table = read(path, request=replace(request, separator="tab"))
    if not table:
        return pa.array([], pa.string())
    table = reviewed(table, replace(request, label=None, notes=[]), history.ids, ())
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
    _refuse_strangers(table.path, table.columns[column], history, request)
    return table.columns[column]


def _table(
    path: Path, role: str, is_header: Callable[[list[str]], bool], request: Request
) -> Table | None:
    with may_be_empty(request):
        fewest, quiet = 1 if role == "nodes" else 2, replace(request, notes=[])
        return read_table(path, read_bytes(path), role, quiet, is_header, fewest)
    return None


def _refuse_strangers(path: Path, ids: Texts, history: History, request: Request) -> None:
    """Refuse ids that no node has had. Removed ones pass, so the same file may come twice."""
    strangers = [each for each in ids.to_pylist() if each not in history.ids_ever]
    if strangers and not ("unknown" in request.given and request.use("unknown") == "drop"):
        raise DataError(
            f"{path} has ids that match no node: {preview(strangers)}. Correct them, name the "
            "column of ids with --id, or add --unknown drop to pass over them."
        )
