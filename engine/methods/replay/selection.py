"""Rules for selecting the training nodes to store.

Each returns positions among the training nodes, and covers every class if the count allows.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from engine.data.graph import Features, Floats, Graph, Ids, chunks
from engine.methods.replay.budget import buffer_size as buffer_size
from engine.methods.replay.reweighting import Doubles
from engine.scenario.task import Labelled

Hops = NDArray[np.int32]
UNREACHED = np.iinfo(np.int32).max
_CHUNK_EDGES = 2**20
_MOST_COVERED = 4096


def best_covering(ranking: Ids, labels: Ids, count: int) -> Ids:
    """Return the first `count` of `ranking`, after moving each class's best to the front."""
    _, leaders = np.unique(labels[ranking], return_index=True)
    follows = np.ones(len(ranking), bool)
    follows[leaders] = False
    return ranking[np.argsort(follows, kind="stable")[:count]]


def best_by_class(scores: ArrayLike, labels: Ids, count: int, *, proportional: bool = False) -> Ids:
    """Return the positions of `count` nodes, taking the highest `scores` within each class.

    `scores` and `labels` are [nodes]. The classes get equal shares or, if `proportional`, shares in
    proportion to their sizes.
    """
    ranking = np.argsort(-np.asarray(scores), kind="stable")
    ranked_labels, turn = labels[ranking], np.zeros(len(labels))
    for label, size in zip(*np.unique(labels, return_counts=True), strict=True):
        turn[ranked_labels == label] = np.arange(size) / (size if proportional else 1)
    return ranking[np.argsort(turn, kind="stable")[:count]]


def nearness_to_class_mean(vectors: Features, labels: Ids) -> Doubles:
    """Return the negated squared distance from each row to the mean of its class, [rows]."""
    scores = np.zeros(len(labels))
    for label in np.unique(labels):
        rows = vectors[labels == label].astype(np.float64)
        mean = rows.mean(0)
        scores[labels == label] = 2 * (rows @ mean) - (rows * rows).sum(1) - mean @ mean
    return scores


def coverage_order(vectors: Floats, radius: float, count: int, rng: np.random.Generator) -> Ids:
    """Return the positions of up to `count` rows, each covering the most rows not yet covered.

    A row covers those within `radius` × the mean distance between rows. Once nine in ten are
    covered, covering starts again. With more than 4,096 rows, a random sample of that size is used.
    """
    sample = np.sort(rng.permutation(len(vectors))[:_MOST_COVERED])
    points = torch.from_numpy(vectors[sample])
    distances = torch.cdist(points, points).numpy()
    covers = (distances <= radius * distances.mean()) | np.eye(len(sample), dtype=bool)
    gains, is_covered, chosen = covers.sum(1), np.zeros(len(sample), bool), list[int]()
    for _ in range(min(count, len(sample))):
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        gains -= covers[covers[chosen[-1]] & ~is_covered].sum(0)
        is_covered |= covers[chosen[-1]]
        if is_covered.mean() >= 0.9:
            is_covered = np.isin(np.arange(len(sample)), chosen)
            gains = covers[~is_covered].sum(0)
    return sample[chosen]


def k_center(train: Labelled, count: int, rng: np.random.Generator, *, sample: bool) -> Ids:
    """Return the positions of `count` nodes that are spread over the graph (SEA-ER, Eq. 3).

    The first is drawn in proportion to its degree. With `sample`, each later one is drawn in
    proportion to degree × hops to the nearest selected node (Algorithm 3). Without it, the farthest
    node is taken (section 3.1).
    """
    degrees = train.graph.degrees[train.nodes]
    hops = np.full(train.graph.size, UNREACHED, np.int32)
    free, uncovered = np.ones(len(train), bool), set(train.labels.tolist())
    chosen: list[int] = []
    while len(chosen) < count:
        # Reserve the last picks for classes without a selected node (Proposition 3.1).
        reserved = count - len(chosen) <= len(uncovered)
        allowed = np.isin(train.labels, list(uncovered)) if reserved else free
        distances = _bounded(hops[train.nodes]) * allowed
        weights = degrees * distances if sample or not chosen else distances == distances.max()
        ends = np.cumsum(weights if weights.any() else allowed)
        pick = int(np.searchsorted(ends, rng.random() * ends[-1], "right"))

        chosen.append(pick)
        free[pick] = False
        uncovered.discard(train.labels[pick])
        shorten_hops(train.graph, hops, train.nodes[pick])
    return np.array(chosen, np.int64)


def _bounded(hops: Hops) -> Hops:
    """Count an unreachable node as one hop beyond the farthest reachable one."""
    return np.minimum(hops, (hops * (hops != UNREACHED)).max() + 1)


def shorten_hops(graph: Graph, hops: Hops, source: int) -> None:
    """Lower `hops` [graph.size], in place, to the distance from `source` where that is less.

    The breadth-first search continues only from nodes whose distance improved.
    """
    frontier, depth = np.array([source]), 0
    hops[source] = 0
    while len(frontier):
        depth += 1
        improved = []
        for part in chunks(graph.degrees[frontier], _CHUNK_EDGES):
            neighbours = graph.adjacency[frontier[part]].indices
            nearer = np.sort(neighbours[hops[neighbours] > depth])
            hops[nearer] = depth
            improved.append(nearer[np.diff(nearer, prepend=-1) > 0])
        frontier = np.concatenate(improved)
