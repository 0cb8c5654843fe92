"""Read the files that hold a whole graph: GraphML, GEXF, GML, node-link JSON and MATLAB."""

import io
import json
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from engine.data.arrays import finite
from engine.data.graph import Features, canonical, dense
from engine.data.importing.formats import files
from engine.data.importing.formats.tabular import typed_table
from engine.data.importing.request import Request
from engine.data.importing.table import GRAPH_NODE, Table, name_key
from engine.data.preparation.cells import trimmed
from engine.errors import DataError, preview

Record = dict[str, Any]
"""The attributes of a node with its id under "", or of an edge with its source and target."""

_BEGINNINGS = {
    "MATLAB": r"MATLAB 5\.0",
    "GraphML": r"(?s)\s*(<[?!].*?)?<(\w+:)?graphml\b",
    "GEXF": r"(?s)\s*(<[?!].*?)?<(\w+:)?gexf\b",
    "JSON": r'(?s)\s*\{.*?"(nodes|links|edges)"\s*:\s*\[',
    "GML": r"(?sm).{0,4096}?^\s*graph\s*\[",
}
_ENDS = ("source", "target")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_TYPES: Record = {"int": int, "integer": int, "long": int, "float": float, "double": float}
_STARTS = ("start", "startopen", "timestamp", "timestamps", "intervals", "spells", "slices")
_DRAWING = {"x", "y", "z", "r", "g", "b", "size", "color", "vx", "vy", "fx", "fy"}
_DRAWN_BY = ({"r", "g", "b"}, {"x", "y", "size"}, {"x", "y", "color"}, {"x", "y", "vx", "vy"})
"""Gephi, yEd, sigma and d3 leave these together. One alone may be a measurement."""
_ADJACENCY = ("network", "adjacency", "adj", "a", "w", "homo")
_FEATURES = ("attributes", "attrb", "features", "feature", "fea", "x")
_MOST_COLUMNS = 20
_COMPRESSED = 15


def graph_format(content: bytes) -> str | None:
    """Return the name of the graph format that `content` begins like, if any."""
    start = content[: 2**16].decode("utf-8-sig", "replace")
    return next((form for form, pattern in _BEGINNINGS.items() if re.match(pattern, start)), None)


def read_graph_file(
    path: Path, content: bytes, form: str, request: Request
) -> tuple[Table, Table, Features | None]:
    """Return the node table, the edge table and any feature matrix in a file of that `form`."""
    with files.reading(path, form):
        size = _unpacked_size(content) if form == "MATLAB" else len(content)
        files.check_size(path, size, files.MAX_PARSED_BYTES, form)
        if form == "MATLAB":
            return _read_matlab(path, content, request)
        if form in ("GraphML", "GEXF"):
            root = fromstring(content)
            if root.find("*/{*}hyperedge") is not None:
                raise DataError(f"{path} has hyperedges. Export each as edges between two nodes.")
            nodes = [*_xml_records(root, "node", request.time)]
            edges = [*_xml_records(root, "edge", request.edge_time)]
        else:
            text = files.decode(path, content, request.encoding_of(path, content))
            nodes, edges = _gml_records(text) if form == "GML" else _json_records(json.loads(text))
    if not nodes:
        raise DataError(f"{path} holds no nodes. Check that it is the right file.")
    table = _record_table(path, ("",), nodes, GRAPH_NODE)
    if any(all(map(table.has, names)) for names in _DRAWN_BY):
        for column in (c for c, name in enumerate(table.names or []) if name.lower() in _DRAWING):
            table.not_features[column] = "it describes a drawing; --columns includes it"
    id_ = table.find(request.id, "--id") if request.id and table.has(request.id) else 0
    id_of = {str(node[""]): table.cell(row, id_) for row, node in enumerate(nodes)}
    for place, edge in enumerate(edges):
        ends = {end: id_of.get(str(edge.get(end)), edge.get(end)) for end in _ENDS}
        edges[place] = edge | ends if request.edge_time else ends
    return table, _record_table(path, _ENDS, edges, "edge"), None


def _record_table(path: Path, first: tuple[str, ...], records: list[Record], unit: str) -> Table:
    """Return the columns `first`, and then one for each other attribute that is not nested."""
    last = dict.fromkeys(first) | {name: value for each in records for name, value in each.items()}
    names = [name for name, value in last.items() if not isinstance(value, dict)]
    values = [[record.get(name) for record in records] for name in names]
    columns = [trimmed(pa.array([v if v is None else str(v) for v in each])) for each in values]
    typed = frozenset(c for c, each in enumerate(values) if str not in map(type, each))
    return Table(path, names, columns, np.arange(1, len(records) + 1), unit, typed=typed)


def _xml_records(root: Element, kind: str, time: str | None) -> Iterator[Record]:
    """Yield each "node" or "edge" of GraphML or GEXF, in any namespace and at any depth."""
    # networkx refuses valid files for their namespace, spaces, mixed directions and open spells.
    space = root.tag[: root.tag.find("}") + 1]
    declared = [key for key in root.findall("{*}key") if key.get("for", "all") in (kind, "all")]
    declared += root.findall(f"*/{{*}}attributes[@class='{kind}']/*")
    keys = {key.get("id"): key for key in root.findall("{*}key") + declared}
    defaults = dict(_attribute(k, d.text) for k in declared for d in k.findall("{*}default"))
    for element in root.iter(space + kind):
        own = {name: value.strip() for name, value in element.items()}
        record: Record = {"": own["id"]} if kind == "node" else {end: own[end] for end in _ENDS}
        for data in element.findall(space + "data") + element.findall(f"{space}attvalues/*"):
            if not len(data):
                key = keys[data.get("key") or data.get("for")]
                # Of the values that change over time, the first counts.
                record.setdefault(*_attribute(key, data.get("value", data.text)))
            # yEd nests a node's position, colour and label.
            for part in data.findall("*/*"):
                label = {"label": part.text} if part.tag.endswith("NodeLabel") else {}
                record = {n: v for n, v in part.items() if n in _DRAWING} | label | record
        spells = element.findall(f"{space}spells/*") + element.findall(f"{space}slices/*")
        written = (each.get(name) for each in (element, *spells) for name in _STARTS)
        # GEXF 1.3 lists times as <[2001, 2003]>.
        if starts := [re.split(r"[,\]>]", each.lstrip("<[( "))[0] for each in written if each]:
            earliest = min(_value(start, "double") for start in starts)
            record.setdefault(time if time in _STARTS else "start", earliest)
        others = {n: own[n] for n in ("end", "label", "weight", "pid") if n in own.keys() - record}
        yield defaults | record | others


def _attribute(key: Element, text: str | None) -> tuple[str, Any]:
    name = key.get("attr.name") or key.get("title") or key.get("yfiles.type") or key.attrib["id"]
    return name, _value(text or "", key.get("attr.type") or key.get("type", ""))


def _value(text: str, kind: str) -> Any:
    """Return `text` as a value of that `kind`. Any other stays text, for the table's checks."""
    with suppress(KeyError, ValueError):
        return _BOOLEANS[text.strip().lower()] if kind == "boolean" else _TYPES[kind](text)
    return text.strip() or None


def _gml_records(text: str) -> tuple[list[Record], list[Record]]:
    import networkx as nx

    # Published files repeat edges, which networkx allows only in a multigraph.
    text = re.sub(r"(?m)^\s*multigraph\s+\d", "", text)
    graph = nx.parse_gml(re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1", text, count=1), None)
    nodes = [record | {"": id_} for id_, record in graph.nodes(data=True)]
    return nodes, [record | {"source": a, "target": b} for a, b, record in graph.edges(data=True)]


def _json_records(graph: Record) -> tuple[list[Record], list[Record]]:
    """Read the lists of networkx, d3, vis.js, Cytoscape or graphology."""
    graph = graph if "nodes" in graph else graph.get("elements") or graph["graph"]
    nodes, links = (
        [each | each.get("data", {}) | each.get("attributes", {}) for each in graph[part]]
        for part in ("nodes", "links" if "links" in graph else "edges")
    )
    key = next((key for key in ("id", "key", "name") if all(key in node for node in nodes)), "")
    for place, node in enumerate(nodes):
        node[""] = node.pop(key, place)
    # d3 may give an end as the whole node, or as its place in the list of nodes.
    for link in links:
        for end, name in zip(_ENDS, ("from", "to") if "source" not in link else _ENDS, strict=True):
            link[end] = link[name][key or "index"] if isinstance(link[name], dict) else link[name]
    ids = {str(node[""]) for node in nodes}
    ends = [link[end] for link in links for end in _ENDS]
    are_places = all(type(end) is int for end in ends) and not ids.issuperset(map(str, ends))
    if are_places and not all(map(str.isdigit, ids)):
        id_at = {place: node[""] for place, node in enumerate(nodes)}
        links = [link | {end: id_at.get(link[end], link[end]) for end in _ENDS} for link in links]
    return nodes, links


def _read_matlab(
    path: Path, content: bytes, request: Request
) -> tuple[Table, Table, Features | None]:
    """Find the adjacency, the features and the nodes' columns among the file's variables."""
    variables = _matlab_variables(content)
    square = [name for name, each in variables.items() if each.shape[0] == each.shape[1] > 1]
    if not (chosen := _named(square, _ADJACENCY) or (square[0] if len(square) == 1 else None)):
        raise DataError(
            f"{path} has the variables {preview(list(variables), 12)}, and it is unclear which is "
            "the adjacency. Save a square matrix as Network."
        )
    adjacency = sp.coo_array(variables.pop(chosen))
    size = adjacency.shape[0]
    by_node = {n: m if m.shape[0] == size else m.T for n, m in variables.items() if size in m.shape}
    label = next((n for n in by_node if name_key(n) == name_key(request.label or "")), None)
    unused = [n for n in by_node if n != label]
    wide = (n for n in unused if n not in square and by_node[n].shape[1] > _MOST_COLUMNS)
    features = _named(unused, _FEATURES) or next(wide, None)

    columns = {"": np.arange(size)}
    for name, matrix in by_node.items():
        if name == label and matrix.shape[1] > 1:
            columns[name] = _class_numbers(path, name, sp.csr_array(matrix))
        elif name != features and matrix.shape[1] <= _MOST_COLUMNS:
            for number, values in enumerate(dense(matrix).T, 1):
                columns[name if matrix.shape[1] == 1 else f"{name}({number})"] = values
    also = f", and the features {features}" if features else ""
    request.note(f"{path.name}: the edges are {chosen}{also}.")
    stored = ((name, pa.array(values)) for name, values in columns.items())
    nodes = typed_table(path, stored, GRAPH_NODE, [])
    ends = zip(_ENDS, map(pa.array, adjacency.nonzero()), strict=True)
    edges = typed_table(path, ends, "edge", [])
    if features is None:
        return nodes, edges, None
    finite(matrix.data if sp.issparse(matrix := by_node[features]) else matrix, features)
    return nodes, edges, canonical(matrix)


def _matlab_variables(content: bytes) -> dict[str, Any]:
    """Return the variables that are matrices of numbers, or columns of texts."""
    from scipy.io import loadmat

    variables = {}
    for name, value in loadmat(io.BytesIO(content)).items():
        if sp.issparse(value):
            (value := sp.csc_array(value)).check_format(full_check=True)
        elif name.startswith("__"):
            continue
        elif value.dtype.kind == "U":
            value = value.reshape(-1, 1)
        elif value.dtype == "O" and all(c.dtype.kind == "U" and c.ndim == 1 for c in value.flat):
            value = np.array(["".join(cell) for cell in value.flat]).reshape(value.shape)
        if value.ndim == 2 and value.dtype.kind in "biufU":
            variables[name] = value.astype(value.dtype.newbyteorder("="), copy=False)
    return variables


def _unpacked_size(content: bytes) -> int:
    """Add up the sizes that the variables state. Each begins with its type and its length."""
    tag, start, total = "<2I" if content[126:128] == b"IM" else ">2I", 128, 0
    while start + 8 <= len(content):
        kind, size = struct.unpack_from(tag, content, start)
        inner, start = content[start + 8 : start + 4096], start + 8 + size
        if kind == _COMPRESSED:
            _, size = struct.unpack(tag, zlib.decompressobj().decompress(inner, 8))
        total += size
    return total


def _named(names: list[str], usual: tuple[str, ...]) -> str | None:
    return next((name for key in usual for name in names if name_key(name) == key), None)


def _class_numbers(path: Path, name: str, one_hot: Any) -> Any:
    """Return the column, from 1, that is nonzero in each row, or "" where none is."""
    counts = (marks := one_hot != 0).sum(axis=1)
    if several := np.count_nonzero(counts > 1):
        raise DataError(
            f"In {path}, {name} gives several classes to {several:,} nodes, and ngil takes one for "
            "each. Keep one class per node. For one column of a table, write --label 'name(2)'."
        )
    return np.where(counts > 0, (marks.argmax(axis=1) + 1).astype(str), "")
