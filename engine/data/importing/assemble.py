"""Build a data set from an import request, with notes on what was dropped, merged or assumed."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from engine.data import structural
from engine.data.feature_checks import Caution
from engine.data.graph import Dataset, Graph, as_seconds, from_seconds, node_times
from engine.data.imported import check_name, save_imported
from engine.data.importing.edges import Edges, read_edges
from engine.data.importing.inputs import read_inputs
from engine.data.importing.request import Request
from engine.data.importing.rows import read_rows
from engine.data.importing.schema import UNUSED, Schema, usual_in
from engine.data.importing.times import joined_times
from engine.data.info import describe_dataset
from engine.data.nearest import check_nearest, nearest_graph
from engine.errors import DataError, EngineError, UsageError


class ImportResult(NamedTuple):
    """An imported data set, and the notes that tell the user how the files were read."""

    dataset: Dataset
    notes: list[str]
    schema: Schema
    columns: list[dict[str, Any]]

    def described(self, name: str) -> dict[str, Any]:
        """Return what `ngil data import` prints with `--json`."""
        return report(name, self.dataset, self.notes, columns=self.columns)


def report(name: str, dataset: Dataset, notes: list[str], **more: Any) -> dict[str, Any]:
    """Return the graph's description with `more`, all `notes`, and those that are `warnings`."""
    warnings = [note for note in notes if isinstance(note, Caution)]
    return {"name": name, **describe_dataset(dataset), **more, "notes": notes, "warnings": warnings}


def import_graph(name: str, request: Request, replace: bool = False) -> ImportResult:
    """Read the files of `request`, and store the graph so that `--dataset NAME` finds it."""
    check_name(name, replace)
    imported = read_graph(request)
    files = list(dict.fromkeys(path.name for path in request.paths()))
    facts = {"files": files, "options": imported.schema.model_dump()}
    version = save_imported(name, imported.dataset, replace, **facts)
    return imported._replace(dataset=dataclasses.replace(imported.dataset, version=version))


def preview_import(name: str, request: Request, replace: bool = False) -> dict[str, Any]:
    """Return what `import_graph` would do, and store nothing.

    `columns` has the use of each column. Then there is the `error` that would stop the import, or
    else the graph's description and the `notes`. Before an error, an undecided use is None.
    """
    imported = None
    if request.encoder:
        note = f"This preview hashes the text. The import embeds it with {request.encoder}."
        request = dataclasses.replace(request, encoder=None, notes=[note])
    try:
        imported = read_graph(request)
        check_name(name, replace)
    except EngineError as error:
        columns = imported.columns if imported else request.uses.described(None, {})
        return {"name": name, "columns": columns, "error": str(error)}
    return imported.described(name) | {"error": None}


def read_graph(request: Request) -> ImportResult:
    """Read the files of `request` into a data set, without storing it."""
    if request.knn is not None and request.edges:
        raise UsageError("--knn makes the edges of a table that has none. Drop it, or --edges.")
    nodes, tables = read_inputs(request)
    if nodes is None:
        raise UsageError("Give a table of nodes as --nodes FILE, or a graph as --edges FILE.")
    edges = read_edges(tables, nodes.ids, request)
    del tables
    if request.knn is not None:
        check_nearest(request.knn, len(edges.ids))
    rows = read_rows(nodes, edges.ids, request, None, np.ones(len(edges.ids), bool))
    dataset = _timed(_linked(rows, edges, request), edges, request)
    if not dataset.graph.feature_count:
        request.note(f"No features: each task computes {structural.WIDTH} structural ones.")
    schema = request.schema()
    schema.usual = usual_in(dataset, request.fill)
    columns = request.uses.described(UNUSED, schema.usual)
    return ImportResult(dataset, request.all_notes(), schema, columns)


def _linked(nodes: Dataset, edges: Edges, request: Request) -> Dataset:
    """Return `nodes` with `edges`, or with those of `--knn`."""
    features, (sources, targets) = nodes.graph.features, edges.ends
    if (k := request.knn) is not None:
        request.note(f"The edges are derived: each node is linked to the {k} most alike.")
        return dataclasses.replace(nodes, graph=nearest_graph(features, k, nodes.time))
    if not (request.edges or features.shape[1]):
        raise UsageError("The table gives no features and no edges. Add --prepare or --edges FILE.")
    graph, loops = Graph.from_edges(sources, targets, features), np.sum(sources == targets)
    repeats = len(sources) - loops - graph.edge_count
    counts = {
        "Self-loops: {:,}, dropped.": loops,
        "Duplicate edges, in either direction: {:,}, merged.": repeats,
        "Nodes without an edge: {:,}, kept.": np.sum(graph.degrees == 0) if request.edges else 0,
    }
    request.notes.extend(note.format(count) for note, count in counts.items() if count)
    return dataclasses.replace(nodes, graph=graph)


def _timed(dataset: Dataset, edges: Edges, request: Request) -> Dataset:
    """Return `dataset` with the times of `edges`. The nodes' own may then be all gaps."""
    graph, own, notes = dataset.graph, dataset.time, request.notes
    if edges.times is not None:
        edge_time = graph.earliest(edges.ends[0], edges.ends[1], as_seconds(edges.times))
        own = np.full(graph.size, np.nan) if own is None else own
        is_dated = joined_times([edges.times, own], "--time and --edge-time").dtype.kind == "M"
        time = from_seconds(as_seconds(own), is_dated)
        dataset = dataclasses.replace(dataset, time=time, edge_time=edge_time)
        if undated := np.count_nonzero(np.isnan(edge_time)) // 2:
            notes.append(f"Edges without a time: {undated:,}. Each arrives with its later end.")
    if (times := node_times(dataset)) is not None and (undated := np.isnan(times).sum()):
        if undated == len(times):
            raise DataError("The column holds no time in any row. Check --time and --edge-time.")
        notes.append(f"Nodes without a time: {undated:,}, never scored under --protocol time.")
    return dataset
