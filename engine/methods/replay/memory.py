"""Buffer entries that a checkpoint can hold: node ids, or copies of subgraphs."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from engine.data.graph import Csr, Features, Graph, Ids, canonical
from engine.scenario.task import Labelled

Stored = dict[str, Any]
"""A buffer entry: the tensors "nodes", "labels" and any "logits", and in a copy "edges" and
"features"."""


def by_id(chosen: Labelled) -> Stored:
    """Return an entry with the ids and labels of `chosen`, for nodes that stay in the graph."""
    parts = {"nodes": chosen.nodes, "labels": chosen.labels, "logits": chosen.logits}
    return {name: torch.tensor(part) for name, part in parts.items() if part is not None}


def by_copy(chosen: Labelled, hops: int) -> Stored:
    """Return an entry with a copy of the `hops`-hop subgraph of `chosen`; 0 keeps no edges."""
    graph = chosen.graph.subgraph(chosen.graph.neighbourhood(chosen.nodes, hops))
    graph = graph if hops else graph.without_edges()
    return whole(Labelled(graph, np.arange(len(chosen)), chosen.labels, chosen.logits))


def whole(labelled: Labelled) -> Stored:
    """Return an entry with `labelled` and a copy of its entire graph."""
    features = sp.csr_array(labelled.graph.features)
    dense = 2 * features.nnz >= np.prod(features.shape)
    return by_id(labelled) | {
        "edges": _pattern(labelled.graph.adjacency),
        "features": torch.tensor(features.toarray())
        if dense
        else _pattern(features) | {"values": torch.tensor(features.data)},
    }


def edgeless(features: Features, labels: Ids) -> Labelled:
    """Return nodes without edges, with a row of `features` for each of `labels`."""
    return Labelled(Graph.edgeless(canonical(features)), np.arange(len(labels)), labels)


def is_copy(stored: Stored) -> bool:
    """Return whether the entry holds its own graph, and not only node ids."""
    return "features" in stored


def recall(stored: Stored, current: Graph) -> Labelled:
    """Return the entry's nodes, in its own graph if it is a copy and otherwise in `current`."""
    graph = current
    if is_copy(stored):
        features = stored["features"]
        dense = isinstance(features, torch.Tensor)
        graph = Graph(_csr(stored["edges"]), features.numpy() if dense else _csr(features))
    logits = stored["logits"].numpy() if "logits" in stored else None
    return Labelled(graph, stored["nodes"].numpy(), stored["labels"].numpy(), logits)


def _pattern(matrix: Csr) -> Stored:
    return {
        "indices": torch.tensor(matrix.indices, dtype=torch.int32),
        "indptr": torch.tensor(matrix.indptr, dtype=torch.int32),
        "columns": matrix.shape[1],
    }


def _csr(parts: Stored) -> Csr:
    indices, indptr = parts["indices"].numpy(), parts["indptr"].numpy()
    values = parts["values"].numpy() if "values" in parts else np.ones(len(indices), np.float32)
    return sp.csr_array((values, indices, indptr), shape=(len(indptr) - 1, parts["columns"]))
