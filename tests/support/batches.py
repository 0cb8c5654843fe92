"""Parts of a graph, as the batches in which a user's data would come."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from engine.data.graph import UNLABELLED, Dataset, Graph


def named(dataset):
    return replace(dataset, node_ids=[f"n{node}" for node in range(dataset.graph.size)])


def part(dataset, classes=None, nodes=None):
    """Return the nodes of `classes`, or `nodes` in that order, with only their own classes."""
    nodes = np.flatnonzero(np.isin(dataset.labels, classes)) if nodes is None else nodes
    labels = dataset.labels[nodes]
    present = np.unique(labels[labels != UNLABELLED])
    return Dataset(
        dataset.graph.subgraph(nodes),
        np.where(labels == UNLABELLED, UNLABELLED, np.searchsorted(present, labels)),
        [dataset.class_names[label] for label in present],
        None if dataset.time is None else dataset.time[nodes],
        dataset.node_ids and dataset.ids_of(nodes),
        dataset.feature_names,
    )


def refreshed(dataset, columns=slice(1), seed=0):
    """Return the same nodes, with new values in some feature columns."""
    features = sp.csr_array(dataset.graph.features).toarray()
    features[:, columns] = np.random.default_rng(seed).random(features[:, columns].shape)
    return replace(dataset, graph=Graph(dataset.graph.adjacency, features))


def rewired(dataset, seed=0):
    """Return the same nodes, with other edges."""
    order = np.random.default_rng(seed).permutation(dataset.graph.size)
    adjacency = dataset.graph.subgraph(order).adjacency
    return replace(dataset, graph=Graph(adjacency, dataset.graph.features))


def with_names_swapped(dataset):
    """Return the same labels, with the names of the first two classes swapped."""
    first, second, *others = dataset.class_names
    return replace(dataset, class_names=[second, first, *others])


def last_row(rows, tasks):
    """Return the accuracy on each task, computed from the output of `ngil predict`."""
    right = [
        [r["label"] == r["true_label"] for r in rows if r["task"] == t + 1] for t in range(tasks)
    ]
    return [100 * sum(each) / len(each) if each else None for each in right]
