"""Facts about data sets, as plain data."""

from typing import Any

import numpy as np

from engine.data import prepared, structural
from engine.data.graph import UNLABELLED, Dataset, Graph, Ids
from engine.data.imported import imported_folder
from engine.data.options import data_options
from engine.data.sources import SOURCES, dataset_names, prepared_folder
from engine.data.times import span_text
from engine.options import describe_options

_NODES_AT_ONCE = 2**13


def list_datasets() -> list[dict[str, Any]]:
    """The named and the imported data sets, without loading any."""
    return [
        {"name": name, "imported": name not in SOURCES}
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
        manifest = prepared.read_manifest(imported_folder(name))
        (nodes, features), classes = manifest["shape"], len(manifest["class_names"])
    except prepared.UNREADABLE as error:
        unknown = dict.fromkeys(("nodes", "features", "classes"))
        return entry | unknown | {"ready": False, "summary": f"Imported, but unreadable: {error}."}
    return entry | {"nodes": nodes, "features": features or structural.WIDTH, "classes": classes}


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    graph, degrees, classes = dataset.graph, dataset.graph.degrees, len(dataset.class_names)
    ends = edge_ends(graph, dataset.labels, classes).sum(axis=0)
    sizes = np.bincount(dataset.labels[dataset.labels != UNLABELLED], minlength=classes)
    times = None if dataset.time is None else dataset.time[~np.isnan(dataset.time)]
    return {
        "synthetic": dataset.synthetic,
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
    }


def edge_ends(graph: Graph, groups: Ids, count: int) -> Ids:
    """For each group, its nodes' neighbours in a lower group, in their own, and in a higher one.

    Nodes of a negative group are left out.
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
