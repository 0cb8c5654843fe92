"""Wrong labels and random edges.

Each draw belongs to a node's row in the data set, and to nothing that comes later. So a run has
the same noise when it is resumed, continued or asked to predict, and more noise adds to less.
"""

import numpy as np
from numpy.typing import NDArray

from engine.data.graph import Graph, Ids
from engine.scenario.plan import Mask
from engine.seeding import random_stream

Draws = NDArray[np.float64]


def node_draws(seed: int, purpose: str, rows: Ids, count: int) -> Draws:
    """Return `count` uniform numbers for each of the data set's `rows`, [rows, count]."""
    return random_stream(seed, purpose).random((rows.max(initial=0) + 1, count))[rows]


def with_wrong_labels(labels: Ids, classes: Ids, share: float, draws: Draws) -> Ids:
    """Give each label, with probability `share`, another of the sorted `classes` at random.

    `draws` has two numbers for each label.
    """
    shift = 1 + (draws[:, 1] * (len(classes) - 1)).astype(np.int64)
    others = classes[(np.searchsorted(classes, labels) + shift) % len(classes)]
    return np.where(draws[:, 0] < share, others, labels)


def with_random_edges(
    graph: Graph, edge_task: Ids | None, present: Ids, kind: Mask, share: float, draws: Draws
) -> tuple[Graph, Ids | None]:
    """Move the earlier end of each edge, with probability `share`, to a random node of its `kind`.

    The nodes are in order of arrival. Once a node has arrived, the first `present[node]` are there,
    and an end moves only among those. So an edge arrives when it would have, and no graph depends
    on a later one. `draws` has six numbers for each node. `edge_task` is the task of each entry of
    the adjacency, if edges have times, and is returned for the new graph.
    """
    late, early = graph.ends()
    once = late > early
    late, early = late[once], early[once]
    moves = (draws[late, 0] + draws[early, 1]) % 1 < share

    kept, moved = late[moves], early[moves]
    coin, place = ((draws[kept, 2:4] + draws[moved, 4:]) % 1).T
    swap = (present[kept] == present[moved]) & (coin < 0.5)
    kept, moved = np.where(swap, moved, kept), np.where(swap, kept, moved)
    of_kind = kind[moved]
    for value in (False, True):
        members, own = np.flatnonzero(kind == value), of_kind == value
        there = np.searchsorted(members, present[kept[own]])
        moved[own] = members[(place[own] * there).astype(np.int64)]
    late[moves], early[moves] = kept, moved

    noisy = Graph(
        Graph.from_edges(late, early, np.zeros((graph.size, 0))).adjacency, graph.features
    )
    if edge_task is None:
        return noisy, None
    return noisy, noisy.earliest(late, early, edge_task[once].astype(float)).astype(np.int64)
