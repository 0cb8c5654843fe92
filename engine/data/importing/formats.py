"""Read tables from text, Parquet and GraphML files. The format is detected from the content."""

import io
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.importing import files
from engine.data.importing.delimited import MAX_COLUMNS, IsHeader, read_delimited
from engine.data.importing.request import Request
from engine.data.importing.table import Table, Texts, trimmed
from engine.errors import DataError

MAX_CELLS = 500_000_000
MAX_GRAPHML_BYTES = 500_000_000
GRAPHML_NODE = "node"


def is_graphml(content: bytes) -> bool:
    """Return whether `content` begins like an XML document."""
    return re.match(rb"(\xef\xbb\xbf)?\s*<(\?xml|!|graphml)", content) is not None


def read_table(
    path: Path,
    content: bytes,
    request: Request,
    is_header: IsHeader,
    notes: list[str],
    allow_one_column: bool = False,
) -> Table:
    """Return the table in `content`, which is Parquet or delimited text.

    `is_header` recognises the header row of a text file.
    """
    if content.startswith(b"PAR1"):
        return _read_parquet(path, content, notes)
    text = files.decode(path, content, request.use("encoding"))
    return read_delimited(path, text, request.use("separator"), is_header, notes, allow_one_column)


def _read_parquet(path: Path, content: bytes, notes: list[str]) -> Table:
    import pyarrow.parquet as pq

    named: list[tuple[str, Texts]] = []
    typed: set[int] = set()
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        groups = [file.metadata.row_group(i) for i in range(file.metadata.num_row_groups)]
        cells = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        if cells > MAX_CELLS or sum(g.total_byte_size for g in groups) > files.MAX_BYTES:
            raise DataError(
                f"{path} is past the limit of {MAX_CELLS:,} cells or {files.MAX_BYTES / 1e9:g} "
                "GB unpacked. Use a part of the graph, or save it as an npz file."
            )
        stored = file.read()
        for name, column in zip(stored.column_names, stored.columns, strict=True):
            if not (parts := _as_texts(name.strip(), column)):
                notes.append(f"{path.name}: left out column {name!r}, of type {column.type}.")
            if _holds_numbers(column.type):
                typed.update(range(len(named), len(named) + len(parts)))
            named += parts
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} is cut short or damaged ({error}). Copy it again.") from None
    if not len(stored) or not named:
        raise DataError(f"{path} holds no rows. Check that it is the right file.")
    names, columns = map(list, zip(*named, strict=True))
    return Table(path, names, columns, np.arange(1, len(stored) + 1), "row", typed=frozenset(typed))


def _holds_numbers(kind: Any) -> bool:
    kind = getattr(kind, "value_type", kind)
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _as_texts(name: str, column: Any) -> list[tuple[str, Texts]]:
    """Return a Parquet column as named text columns: one, or one for each entry of a vector."""
    try:
        if not pa.types.is_nested(column.type):
            return [(name, trimmed(column))]
        lengths = pc.unique(pc.list_value_length(column)).to_pylist()
        if len(lengths) != 1 or not 0 < (lengths[0] or 0) <= MAX_COLUMNS:
            return []
        return [(f"{name}[{i}]", trimmed(pc.list_element(column, i))) for i in range(lengths[0])]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return []


def read_graphml(path: Path, content: bytes) -> tuple[Table, Table]:
    """Return the node table (ids, then a column for each attribute) and the edge table."""
    import networkx as nx

    if len(content) > MAX_GRAPHML_BYTES:
        raise DataError(
            f"{path} is over {MAX_GRAPHML_BYTES / 1e6:g} MB, the limit for GraphML. Save the "
            "nodes and the edges as CSV files."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = nx.read_graphml(io.BytesIO(content), force_multigraph=True)
    except (SyntaxError, nx.NetworkXError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"Cannot read {path} as GraphML: {error}. Export it again.") from None
    if not graph:
        raise DataError(f"{path} holds no nodes. Check that it is the right file.")

    def texts(values: Any) -> Texts:
        return trimmed(pa.array([str(value) for value in values], pa.string()))

    defaults = graph.graph.get("node_default", {})
    rows = [defaults | attributes for _, attributes in graph.nodes(data=True)]
    names = list(dict.fromkeys(name for row in rows for name in row))
    columns = [texts(graph), *(texts(row.get(name, "") for row in rows) for name in names)]
    textual = {name for row in rows for name, value in row.items() if isinstance(value, str)}
    typed = frozenset(column for column, name in enumerate(names, 1) if name not in textual)
    locations = np.arange(1, len(rows) + 1)
    nodes = Table(path, ["", *names], columns, locations, GRAPHML_NODE, typed=typed)
    ends = [texts(edge[end] for edge in graph.edges()) for end in (0, 1)]
    return nodes, Table(path, ["source", "target"], ends, np.arange(1, len(ends[0]) + 1), "edge")
