"""Build a data set from an import request, with notes on what was dropped, merged or assumed."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.data import structural
from engine.data.feature_checks import Caution, cautions
from engine.data.graph import (
    UNLABELLED,
    Dataset,
    Graph,
    Times,
    as_seconds,
    from_seconds,
    node_times,
)
from engine.data.imported import check_name, save_imported
from engine.data.importing.choosing import Chooser
from engine.data.importing.edges import Edges, Ends, check_nearest, nearest_graph, read_edges
from engine.data.importing.feature_files import read_sources
from engine.data.importing.inputs import read_tables
from engine.data.importing.labels import read_labels
from engine.data.importing.meanings import NodeRows, joined_times, read_meanings
from engine.data.importing.nodes import find_columns, nodes_in_edges
from engine.data.importing.request import Request
from engine.data.importing.schema import UNUSED, Schema, usual_in
from engine.data.importing.table import NamedMatrix, preview
from engine.data.info import describe_dataset
from engine.errors import DataError, EngineError, UsageError

_MIN_CLASS_SIZE = 3


@dataclass(frozen=True)
class ImportResult:
    """An imported data set, and the notes that tell the user how the files were read."""

    dataset: Dataset
    notes: list[str]
    schema: Schema
    columns: list[dict[str, Any]]

    def described(self, name: str) -> dict[str, Any]:
        """Return the graph's description, all `notes`, and those of them that are `warnings`."""
        warnings = [note for note in self.notes if isinstance(note, Caution)]
        told = {"columns": self.columns, "notes": self.notes, "warnings": warnings}
        return {"name": name, **describe_dataset(self.dataset), **told}


def import_graph(name: str, request: Request, replace: bool = False) -> ImportResult:
    """Read the files of `request`, and store the graph so that `--dataset NAME` finds it."""
    check_name(name, replace)
    imported = read_graph(request)
    facts = {"files": request.file_names(), "options": imported.schema.model_dump()}
    version = save_imported(name, imported.dataset, replace, **facts)
    dataset = dataclasses.replace(imported.dataset, version=version)
    return dataclasses.replace(imported, dataset=dataset)


def preview_import(name: str, request: Request, replace: bool = False) -> dict[str, Any]:
    """Return what `import_graph` would do, and store nothing.

    `columns` has the use of each column. Then there is the `error` that would stop the import, or
    else the graph's description and the `notes`. Before an error, an undecided use is None.
    """
    encoder, request = request.encoder, dataclasses.replace(request, encoder=None)
    try:
        imported = _read(request)
        if encoder:
            imported.notes.append(
                f"This preview hashes the text. The import embeds it with {encoder}."
            )
    except EngineError as error:
        return {
            "name": name,
            "columns": request.uses.described(None, Schema()),
            "error": str(error),
        }
    try:
        check_name(name, replace)
    except UsageError as error:
        return {"name": name, "columns": imported.columns, "error": str(error)}
    return imported.described(name) | {"error": None}


def read_graph(request: Request) -> ImportResult:
    """Read the files of `request` into a data set, without storing it."""
    # The copy starts with no record of which options were used.
    return _read(dataclasses.replace(request))


def _read(request: Request) -> ImportResult:
    notes: list[str] = []
    if request.knn is not None and request.files("edges"):
        raise UsageError("--knn makes the edges of a table that has none. Drop it, or --edges.")
    tables = read_tables(request, notes)
    for role, each in (("nodes", tables.nodes), ("edges", tables.edges)):
        if each:
            request.uses.note(role, each[0], {})
    if tables.nodes:
        ends = [column for table in tables.edges for column in table.columns]
        nodes = find_columns(tables.nodes, request, ends, notes)
        del ends
    else:
        nodes = nodes_in_edges(tables.edges, request, notes)
    labels, class_names = read_labels(nodes.table, nodes.label, request, notes)
    edges = read_edges(tables.edges, nodes.ids, request, notes)
    tables.edges.clear()
    if request.knn is not None:
        check_nearest(request.knn, len(edges.ids))

    own, file = read_sources(nodes, edges.ids, tables.matrix, request, notes)
    meanings = read_meanings([each for each in (own, file) if isinstance(each, NodeRows)], request)
    labels = np.pad(labels, (0, len(edges.ids) - len(labels)), constant_values=UNLABELLED)
    block, prepared = Chooser(nodes, labels, request, notes).features(own, file)
    graph = _linked(edges, block, meanings.get("time"), request, notes)
    meanings |= _with_edge_times(graph, edges.ends, edges.times, meanings.get("time"), notes)
    dataset = Dataset(
        graph,
        labels,
        class_names,
        node_ids=edges.ids.to_pylist(),
        feature_names=block.names or None,
        listed_features=block.listed,
        reviewed=labels != UNLABELLED if nodes.table.is_reviewed else None,
        **meanings,
        **prepared,
    )
    if not block.matrix.shape[1]:
        notes.append(f"No features: each task computes {structural.WIDTH} structural ones.")
    notes += cautions(graph.features, block.title) + _time_notes(dataset) + _class_notes(dataset)
    schema = request.schema()
    schema.usual = usual_in(dataset, request.fill)
    columns = request.uses.described(UNUSED, schema)
    return ImportResult(dataset, notes + request.unused_notes(), schema, columns)


def _linked(
    edges: Edges, block: NamedMatrix, times: Times | None, request: Request, notes: list[str]
) -> Graph:
    if request.knn is not None:
        notes.append(f"The edges are derived: each node is linked to the {request.knn} most alike.")
        return nearest_graph(block.matrix, request.knn, times)
    graph = Graph.from_edges(edges.ends[0], edges.ends[1], block.matrix)
    if request.files("edges"):
        notes += _edge_notes(edges.ends, graph)
    elif not graph.feature_count:
        raise UsageError("The table gives no features and no edges. Add --prepare or --edges FILE.")
    return graph


def _with_edge_times(
    graph: Graph, ends: Any, times: Times | None, own: Times | None, notes: list[str]
) -> dict[str, Any]:
    """Return the `edge_time` of `graph`, and the nodes' `own` `time`, which may be all gaps.

    `ends`, of shape [2, edges], are the edges as the files list them, and `times` are theirs.
    """
    if times is None:
        return {}
    edge_time = graph.earliest(ends[0], ends[1], as_seconds(times))
    both = times if own is None else joined_times([times, own], "--time and --edge-time")
    seconds = np.full(graph.size, np.nan) if own is None else as_seconds(own)
    if undated := np.count_nonzero(np.isnan(edge_time)) // 2:
        notes.append(f"Edges without a time: {undated:,}. Each arrives with its later end.")
    time = from_seconds(seconds, both.dtype.kind == "M")
    return {"time": time, "edge_time": edge_time}


def _time_notes(dataset: Dataset) -> list[str]:
    if (times := node_times(dataset)) is None or not (undated := np.isnan(times).sum()):
        return []
    if undated == len(times):
        raise DataError("The column holds no time in any row. Check --time and --edge-time.")
    return [f"Nodes without a time: {undated:,}, never scored under --protocol time."]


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
        f"Classes too small to split three ways: {preview(small)}, kept. "
        f"--min-class-size {_MIN_CLASS_SIZE} leaves their nodes unlabelled."
    ]
