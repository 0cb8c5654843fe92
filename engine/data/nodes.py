"""Describe single nodes: the features that set them apart, and their neighbours' classes."""

from collections import Counter
from typing import Any

import numpy as np
import scipy.sparse as sp

from engine.data.graph import Dataset, Features, Ids

TOP_FEATURES = 5
_SAMPLED_ROWS = 50_000
_UNLABELLED = "(no label)"


def describe_nodes(dataset: Dataset, nodes: Ids) -> list[dict[str, Any]]:
    """Return each node's `features` and `neighbours`.

    `features` has the values, by name or number, that are the most standard deviations above their
    mean in the graph. `neighbours` counts them by their true class, the commonest first.
    """
    graph, classes = dataset.graph, [*dataset.class_names, _UNLABELLED]
    means, deviations = _moments(graph.features)
    described = []
    for node in nodes.tolist():
        values = features_of(dataset, node)
        above = (values - means) / np.where(deviations > 0, deviations, np.inf)
        top = [c for c in np.argsort(-above, kind="stable")[:TOP_FEATURES] if above[c] > 0]
        names = (dataset.feature_names[c] if dataset.feature_names else str(c) for c in top)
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


def _moments(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean and standard deviation, over evenly spaced rows."""
    sample = features[:: features.shape[0] // _SAMPLED_ROWS + 1].astype(np.float64)
    means, squares = (np.asarray(each.mean(axis=0)).ravel() for each in (sample, sample * sample))
    return means, np.sqrt(np.maximum(squares - means**2, 0))
