"""Descriptions of data sets as dictionaries, for `ngil datasets` and `ngil data info`."""

from typing import Any

import numpy as np

from engine.data import prepared, structural
from engine.data.graph import UNLABELLED, Dataset, Graph, Ids
from engine.data.imported import imported_folder
from engine.data.options import data_options
from engine.data.sources import SOURCES, dataset_names, prepared_folder
from engine.data.times import node_times, span_text
from engine.data.versions.folder import read_log
from engine.errors import DataError
from engine.options import describe_options

_NODES_AT_ONCE = 2**13


def list_datasets() -> list[dict[str, Any]]:
    """Return a description of each named and imported data set, without loading any graph."""
    return [
        {"name": name, "imported": name not in SOURCES, "version": None}
        | (_named_entry(name) if name in SOURCES else _imported_entry(name))
        | {"options": describe_options(data_options(name))}
        for name in dataset_names()
    ]


def _named_entry(name: str) -> dict[str, Any]:
    source, keys = SOURCES[name], ("summary", "credit", "nodes", "features", "classes")
    ready = source.remote is None or prepared_folder(name).exists()
    return {"ready": ready} | {key: getattr(source, key) for key in keys}


def _imported_entry(name: str) -> dict[str, Any]:
    entry = {"ready": True, "summary": "Imported.", "credit": ""}
    try:
        features = prepared.read_contents(imported_folder(name))["shape"][1]
        newest = read_log(imported_folder(name))[-1]
    except (*prepared.UNREADABLE, DataError) as error:
        unknown = dict.fromkeys(("nodes", "features", "classes"))
        return entry | unknown | {"ready": False, "summary": f"Imported, but unreadable: {error}"}
    if newest["version"] > 1:
        entry["summary"] = f"Imported, and updated to version {newest['version']}."
    sizes = {key: newest[key] for key in ("nodes", "classes", "version")}
    return entry | sizes | {"features": features or structural.WIDTH}


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    """Return the sizes, classes, degrees, homophily and time span of `dataset`."""
    graph, degrees, classes = dataset.graph, dataset.graph.degrees, len(dataset.class_names)
    ends = edge_ends(graph, dataset.labels, classes).sum(axis=0)
    sizes = np.bincount(dataset.labels[dataset.labels != UNLABELLED], minlength=classes)
    if (times := node_times(dataset)) is not None:
        times = times[~np.isnan(times)]
    return {
        "synthetic": dataset.synthetic,
        "version": dataset.version,
        "digest": dataset.digest,
        "nodes": graph.size,
        "edges": graph.edge_count,
        "features": graph.feature_count or structural.WIDTH,
        "structural_features": not graph.feature_count,
        "classes": classes,
        "class_sizes": [
            {"name": name, "nodes": size}
            for name, size in zip(dataset.class_names, sizes.tolist(), strict=True)
        ],
        "unlabelled": graph.size - int(sizes.sum()),
        "isolated": int(np.count_nonzero(degrees == 0)),
        "mean_degree": float(degrees.mean()),
        "max_degree": int(degrees.max()),
        "homophily": float(ends[1] / ends.sum()) if ends.any() else None,
        "time": span_text(times) if times is not None and len(times) else None,
        "public_splits": 0 if dataset.masks is None else len(dataset.masks),
        "domains": [] if dataset.domain is None else sorted(set(dataset.domain.tolist()) - {""}),
    }


def edge_ends(graph: Graph, groups: Ids, count: int) -> Ids:
    """Count the edge ends of each group of nodes, by the group at the other end.

    `groups` has shape [nodes] and values below `count`. The result has shape [count, 3]: the
    neighbours in a lower group, in the same group, and in a higher group. Nodes whose group is
    negative are not counted.
    """
    found, degrees, adjacency = np.zeros(3 * count, np.int64), graph.degrees, graph.adjacency
    narrow = groups.astype(np.int32)
    for start in range(0, graph.size, _NODES_AT_ONCE):
        end = min(start + _NODES_AT_ONCE, graph.size)
        own = np.repeat(narrow[start:end], degrees[start:end])
        other = narrow[adjacency.indices[adjacency.indptr[start] : adjacency.indptr[end]]]
        kinds = 3 * own + 1 + np.sign(other - own)
        found += np.bincount(kinds[(own >= 0) & (other >= 0)], minlength=3 * count)
    return found.reshape(count, 3)
