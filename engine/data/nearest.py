"""Make the edges of a table that has none, by linking the nodes that are most alike."""

import numpy as np

from engine.data.graph import Features, Graph, Times, as_seconds, dense
from engine.errors import UsageError

MAX_NODES, MAX_NEIGHBOURS = 200_000, 100
_SIMILARITIES_AT_ONCE = 2**24


def check_nearest(k: int, nodes: int) -> None:
    """Raise a `UsageError` if `k` or `nodes` is past its limit."""
    if not 1 <= k <= MAX_NEIGHBOURS:
        raise UsageError(f"--knn must be from 1 to {MAX_NEIGHBOURS}, and is {k}.")
    if nodes > MAX_NODES:
        raise UsageError(
            f"--knn compares all pairs, for up to {MAX_NODES:,} nodes, and there are {nodes:,}. "
            "Import them without edges, or give --edges."
        )


def nearest_graph(features: Features, k: int, times: Times | None = None) -> Graph:
    """Link each node to the `k` with the largest positive cosine. Ties go to the earlier node.

    With `times`, a node chooses none that comes later, so that later nodes decide no earlier edge.
    """
    from sklearn.preprocessing import normalize

    size = features.shape[0]
    check_nearest(k, size)
    if not features.shape[1]:
        raise UsageError("--knn needs features, and the table gives none. Add --prepare.")
    unit, step = normalize(features), max(1, _SIMILARITIES_AT_ONCE // max(features.shape))
    seconds = None if times is None else np.nan_to_num(as_seconds(times), nan=np.inf)
    pairs = []
    for start in range(0, size, step):
        cosines = (unit @ dense(unit[start : start + step]).T).T
        cosines[np.arange(len(cosines)), start + np.arange(len(cosines))] = 0
        if seconds is not None:
            cosines[seconds[start : start + step, None] < seconds] = 0
        least = np.partition(cosines, -min(k, size), axis=1)[:, [-min(k, size)]]
        above, tied = cosines > least, cosines == least
        chosen = above | (tied & (tied.cumsum(axis=1) <= k - above.sum(axis=1, keepdims=True)))
        pairs.append(np.argwhere(chosen & (cosines > 0)) + np.array([start, 0]))
    sources, targets = np.concatenate(pairs).T
    return Graph.from_edges(sources, targets, features)
