"""Read the files that hold both nodes and edges as attributes: GraphML, GEXF and GML."""

import io
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from engine.data.importing.formats import files
from engine.data.importing.request import Request
from engine.data.importing.table import Table, Texts, trimmed
from engine.errors import DataError

GRAPH_NODE = "node"
"""The `unit` of a node table from one of these formats."""
_XML = rb"(\xef\xbb\xbf)?\s*(<\?xml|<!|(?=<g))"
_GML_GRAPH = r"(?m)^\s*graph\s*\["


def graph_format(content: bytes) -> str | None:
    """Return "GraphML", "GEXF" or "GML" if `content` begins like that format."""
    start = content[: 2**16]
    if re.match(_XML, start):
        root = re.search(rb"<(?:\w+:)?(graphml|gexf)\b", start)
        return root and {b"graphml": "GraphML", b"gexf": "GEXF"}[root[1]]
    return (
        "GML"
        if re.search(_GML_GRAPH.encode(), start[:4096].removeprefix(b"\xef\xbb\xbf"))
        else None
    )


def read_graph_file(path: Path, content: bytes, request: Request) -> tuple[Table, Table]:
    """Return the node table (ids, then a column for each attribute) and the edge table."""
    import networkx as nx

    files.check_parsed_size(path, len(content), form := graph_format(content) or "")
    try:
        with warnings.catch_warnings(action="ignore"):
            if form == "GraphML":
                graph = nx.read_graphml(io.BytesIO(content), force_multigraph=True)
            elif form == "GEXF":
                graph = nx.read_gexf(io.BytesIO(content))
            else:
                text = files.decode(path, content, request.use("encoding"))
                # Published files repeat edges, which networkx allows only in a multigraph.
                text = re.sub(r"(?m)^\s*multigraph\s+\d", "", text)
                graph = nx.parse_gml(re.sub(_GML_GRAPH, r"\g<0> multigraph 1", text, count=1), None)
    except (
        SyntaxError,
        nx.NetworkXError,
        ValueError,
        LookupError,
        TypeError,
        RecursionError,
    ) as error:
        raise DataError(f"Cannot read {path} as {form}: {error}. Export it again.") from None
    if not graph:
        raise DataError(f"{path} holds no nodes. Check that it is the right file.")

    defaults = graph.graph.get("node_default", {})
    rows = [defaults | attributes for _, attributes in graph.nodes(data=True)]
    nodes = _table(path, {"": list(graph)}, rows, GRAPH_NODE)
    ids = nodes.columns[
        nodes.find(request.id, "--id") if request.id and nodes.has(request.id) else 0
    ]
    id_of = dict(zip(graph, ids.to_pylist(), strict=True))
    edges = list(graph.edges(data=True))
    ends = {
        name: [id_of[edge[end]] for edge in edges] for end, name in enumerate(("source", "target"))
    }
    return nodes, _table(
        path, ends, [edge[2] for edge in edges] if request.edge_time else [], "edge"
    )


def _table(path: Path, first: dict[str, list[Any]], rows: list[dict[str, Any]], unit: str) -> Table:
    """Return the columns `first`, and then one for each attribute in `rows`."""
    values = {name: value for row in rows for name, value in row.items()}
    # Positions and colours for drawing are nested attributes.
    names = [name for name, value in values.items() if not isinstance(value, dict)]
    columns = [*map(_texts, first.values()), *(_texts(r.get(n, "") for r in rows) for n in names)]
    textual = {name for row in rows for name, value in row.items() if isinstance(value, str)}
    typed = frozenset(c for c, name in enumerate(names, len(first)) if name not in textual)
    locations = np.arange(1, len(columns[0]) + 1)
    return Table(path, [*first, *names], columns, locations, unit, typed=typed)


def _texts(values: Iterable[Any]) -> Texts:
    return trimmed(pa.array([str(value) for value in values], pa.string()))
