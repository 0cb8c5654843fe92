"""Describe data sets, and single nodes of them, as dictionaries."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.data import prepared, structural
from engine.data.datasets.named import SOURCES
from engine.data.feature_checks import moments
from engine.data.graph import UNLABELLED, Dataset, Graph, Ids, dense, node_times, span_text
from engine.data.imported import contents_of, log_of
from engine.data.options import data_options
from engine.data.sources import dataset_names, prepared_folder
from engine.errors import DataError
from engine.options import describe_options

_NODES_AT_ONCE = 2**13
TOP_FEATURES = 5
_NO_LABEL = "(no label)"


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
        features = contents_of(name)["shape"][1]
        newest = log_of(name)[-1]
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


def describe_nodes(dataset: Dataset, nodes: Ids) -> list[dict[str, Any]]:
    """Return each node's `features` and `neighbours`.

    `features` has the values, by name or number, that are the most standard deviations above their
    mean in the graph. `neighbours` counts them by their true class, the commonest first.
    """
    graph, classes = dataset.graph, [*dataset.class_names, _NO_LABEL]
    means, deviations = moments(graph.features)
    described = []
    for node in nodes.tolist():
        values = features_of(dataset, node)
        above = (values - means) / np.where(deviations > 0, deviations, np.inf)
        top = [c for c in np.argsort(-above, kind="stable")[:TOP_FEATURES] if above[c] > 0]
        names = feature_names_of(dataset, node, top)
        neighbours = Counter(dataset.labels[graph.adjacency[[node]].indices].tolist())
        described.append(
            {
                "features": dict(zip(names, (float(f"{v:.6g}") for v in values[top]), strict=True)),
                "neighbours": {classes[label]: n for label, n in neighbours.most_common()},
            }
        )
    return described


def features_of(dataset: Dataset, node: int) -> np.ndarray:
    """Return one node's features as a dense vector."""
    return dense(dataset.graph.features[[node]])[0]


def feature_names_of(dataset: Dataset, node: int, columns: Sequence[int]) -> list[str]:
    """Return the names or numbers of `columns`. A hashed word is named as `node` has it."""
    own: dict[int, str] = {}
    if dataset.preparation:
        from engine.data.preparation.steps import Preparation

        [row] = dataset.cells.slice(node, 1).to_pylist()
        own = Preparation(**dataset.preparation).names_for(row)
    names = dataset.feature_names
    return [own.get(column) or (names[column] if names else str(column)) for column in columns]
