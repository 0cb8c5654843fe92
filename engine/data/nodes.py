"""Describe single nodes: the features that set them apart, and their neighbours' classes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from engine.data.feature_checks import moments
from engine.data.graph import Dataset, Ids

TOP_FEATURES = 5
_UNLABELLED = "(no label)"


def describe_nodes(dataset: Dataset, nodes: Ids) -> list[dict[str, Any]]:
    """Return each node's `features` and `neighbours`.

    `features` has the values, by name or number, that are the most standard deviations above their
    mean in the graph. `neighbours` counts them by their true class, the commonest first.
    """
    graph, classes = dataset.graph, [*dataset.class_names, _UNLABELLED]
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
    row = dataset.graph.features[[node]]
    return (row.toarray() if sp.issparse(row) else row)[0]


def feature_names_of(dataset: Dataset, node: int, columns: Sequence[int]) -> list[str]:
    """Return the names or numbers of `columns`. A hashed word is named as `node` has it."""
    own: dict[int, str] = {}
    if dataset.preparation:
        from engine.data.preparation.steps import Preparation

        [row] = dataset.cells.slice(node, 1).to_pylist()
        own = Preparation(**dataset.preparation).names_for(row)
    names = dataset.feature_names
    return [own.get(column) or (names[column] if names else str(column)) for column in columns]
