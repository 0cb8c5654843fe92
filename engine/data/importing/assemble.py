"""Build a data set from an import request, with notes on what was dropped, merged or assumed."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from engine.data import structural
from engine.data.datasets.named import SOURCES
from engine.data.graph import UNLABELLED, Dataset, Graph, Times
from engine.data.imported import check_name, save_imported
from engine.data.importing import features
from engine.data.importing.column_uses import UNUSED
from engine.data.importing.edges import Ends, is_edge_header, read_edges
from engine.data.importing.features import NamedMatrix
from engine.data.importing.files import read_bytes
from engine.data.importing.formats import is_graphml, read_graphml, read_table
from engine.data.importing.labels import read_labels
from engine.data.importing.nodes import NodeTable, find_columns, is_node_header
from engine.data.importing.request import Request
from engine.data.importing.table import Table, preview
from engine.data.importing.times import read_times
from engine.data.info import describe_dataset
from engine.errors import EngineError, UsageError

_MIN_CLASS_SIZE = 3


@dataclass(frozen=True)
class Imported:
    """An imported data set, and the notes that tell the user how the files were read."""

    dataset: Dataset
    notes: list[str]


def import_graph(name: str, request: Request, replace: bool = False) -> Imported:
    """Read the files of `request`, and store the graph so that `--dataset NAME` finds it."""
    _check_name(name, replace)
    imported = read_graph(request)
    save_imported(name, imported.dataset, replace)
    return imported


def preview_import(name: str, request: Request, replace: bool = False) -> dict[str, Any]:
    """Return what `import_graph` would do, and store nothing.

    `columns` has the use of each column. Then there is the `error` that would stop the import, or
    else the graph's description and the `notes`. Before an error, an undecided use is None.
    """
    request = dataclasses.replace(request)
    try:
        imported = _read(request)
    except EngineError as error:
        return {"name": name, "columns": request.uses.described(None), "error": str(error)}
    found = {"name": name, "columns": request.uses.described(UNUSED), "notes": imported.notes}
    try:
        _check_name(name, replace)
    except UsageError as error:
        return found | {"error": str(error)}
    return found | describe_dataset(imported.dataset) | {"error": None}


def _check_name(name: str, replace: bool) -> None:
    if name in SOURCES:
        raise UsageError(f"{name} is one of the named data sets. Choose another, as in my-{name}.")
    check_name(name, replace)


def read_graph(request: Request) -> Imported:
    """Read the files of `request` into a data set, without storing it."""
    # The copy starts with no record of which options were used.
    return _read(dataclasses.replace(request))


def _read(request: Request) -> Imported:
    notes: list[str] = []
    node_table, edge_table = _tables(request, notes)
    request.uses.note("nodes", node_table, {})
    request.uses.note("edges", edge_table, {})
    nodes = find_columns(node_table, request, edge_table.columns, notes)
    labels, class_names = read_labels(nodes.table, nodes.label, request, notes)
    ends, ids = read_edges(edge_table, nodes.ids, request, notes)
    del edge_table

    block = features.read_features(nodes, ids, labels, request, notes)
    _note_features(block, notes)
    graph = Graph.from_edges(ends[0], ends[1], block.matrix)
    labels = np.pad(labels, (0, len(ids) - len(labels)), constant_values=UNLABELLED)
    time = _times(nodes, len(ids), request, notes)
    names = ids.to_pylist(), block.names or None
    dataset = Dataset(graph, labels, class_names, time, *names, listed_features=block.listed)
    notes += _edge_notes(ends, graph) + _class_notes(dataset) + request.unused_notes()
    return Imported(dataset, notes)


def _tables(request: Request, notes: list[str]) -> tuple[Table, Table]:
    nodes = edges = None
    if is_graphml(edge_content := read_bytes(request.edges)):
        nodes, edges = read_graphml(request.edges, edge_content)
    if request.nodes and not (edges is not None and request.nodes == request.edges):
        if is_graphml(content := read_bytes(request.nodes)):
            nodes, _ = read_graphml(request.nodes, content)
        else:
            is_header = partial(is_node_header, request)
            nodes = read_table(request.nodes, content, request, is_header, notes, request.no_labels)
    if nodes is None:
        raise UsageError(f"{request.edges} holds only edges. Give the nodes' labels: --nodes FILE.")
    if edges is None:
        is_header = partial(is_edge_header, request, nodes)
        edges = read_table(request.edges, edge_content, request, is_header, notes)
    return nodes, edges


def _note_features(block: NamedMatrix, notes: list[str]) -> None:
    if not block.matrix.shape[1]:
        notes.append(f"No features: each task computes {structural.WIDTH} structural ones.")
    elif block.names:
        notes.append(f"Features: {preview(block.names)}.")
    features.note_scale(block.matrix, notes)


def _times(nodes: NodeTable, count: int, request: Request, notes: list[str]) -> Times | None:
    if nodes.time is None:
        return None
    time = read_times(nodes.table, nodes.time, request)
    if added := count - len(time):
        gap = np.datetime64("NaT", "s") if time.dtype.kind == "M" else np.nan
        time = np.concatenate([time, np.full(added, gap)])
    if undated := np.count_nonzero(np.isnan(time)):
        notes.append(f"Nodes without a time: {undated:,}, never scored under --protocol time.")
    return time


def _edge_notes(ends: Ends, graph: Graph) -> list[str]:
    loops = np.count_nonzero(ends[0] == ends[1])
    counts = {
        "Self-loops: {:,}, dropped.": loops,
        "Duplicate edges, in either direction: {:,}, merged.": (
            ends.shape[1] - loops - graph.edge_count
        ),
        "Nodes without an edge: {:,}, kept.": np.count_nonzero(graph.degrees == 0),
    }
    return [note.format(count) for note, count in counts.items() if count]


def _class_notes(dataset: Dataset) -> list[str]:
    sizes = np.bincount(dataset.labels[dataset.labels != UNLABELLED])
    small = [dataset.class_names[label] for label in np.flatnonzero(sizes < _MIN_CLASS_SIZE)]
    if not small:
        return []
    if sizes.max() == 1:
        return [
            "Every labelled node has a class of its own, so a run would have no test node. If the "
            "labels are names or ids, give another column as --label."
        ]
    return [
        f"Classes too small to split three ways: {preview(small)}, kept. The first node of "
        "such a class is for training, and the second for testing."
    ]
