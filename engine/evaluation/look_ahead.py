"""Score a model on a task that it has not learnt yet, for `forward` and `unknown_auroc`."""

import numpy as np
import torch
from numpy.typing import NDArray

from engine.data.graph import Floats, Graph, Ids
from engine.evaluation.heads import mask_heads
from engine.evaluation.metrics import Ahead, Score
from engine.evaluation.scoring import Predict, row_of, task_score
from engine.evaluation.views import HELD_OUT, view_graphs
from engine.scenario.plan import Role
from engine.scenario.stream import Stream


class Remembering:
    """Wraps `predict`, so that a second call on the same graph predicts only the new nodes.

    It remembers its first call or, if `graph` is given, its first call on that.
    """

    def __init__(self, predict: Predict, graph: Graph | None = None) -> None:
        self._predict, self._graph = predict, graph
        self._first: tuple[Graph, Ids, Floats] | None = None

    def __call__(self, graph: Graph, nodes: Ids) -> Floats:
        """Return the logits of `nodes`. The first call's are reused if `nodes` starts with them."""
        if self._graph not in (None, graph):
            return self._predict(graph, nodes)
        if self._first is None:
            self._first = graph, nodes, self._predict(graph, nodes)
            return self._first[2]
        first_graph, known, logits = self._first
        if graph is not first_graph or not np.array_equal(nodes[: len(known)], known):
            return self._predict(graph, nodes)
        rest = nodes[len(known) :]
        return np.concatenate([logits, self._predict(graph, rest)]) if len(rest) else logits


def look_ahead(stream: Stream, predict: Predict, task: int) -> dict[str, Ahead]:
    """Score the model of the task before `task`, in the headline view with the nodes of `task`.

    Returns the results by split. All classes seen compete, even with a head for each task, because
    a new node has no head yet. Only `on_arrival` scores the old nodes with their heads.
    """
    known, labels = stream.seen(task - 1), stream.labels
    if not known:
        return {}
    predicted, doubt = np.zeros(len(labels), np.int64), np.zeros(len(labels))
    as_scored, heads = predicted.copy(), stream.heads(task - 1)
    for graph, nodes, stream_nodes in view_graphs(stream, stream.protocol.view, task):
        if len(nodes):
            logits = predict(graph, nodes)[:, :known]
            predicted[stream_nodes], doubt[stream_nodes] = logits.argmax(1), _doubt(logits)
            masked = mask_heads(torch.as_tensor(logits), heads, stream.task_of[stream_nodes])
            as_scored[stream_nodes] = masked.numpy().argmax(1)

    trained = labels[stream.nodes(0, task - 1, Role.TRAIN)]
    commonest = np.bincount(trained).argmax() if len(trained) else None
    recurs = bool((labels[stream.nodes(task, task, Role.TRAIN, *HELD_OUT)] < known).any())
    found = {}
    for role in HELD_OUT:
        own, so_far = stream.nodes(task, task, role), stream.nodes(0, task, role)
        truth, average = labels[own], stream.protocol.average
        is_new = labels[so_far] >= known
        found[role.name.lower()] = Ahead(
            score=task_score(predicted[own] == truth, truth, average),
            commonest=None if commonest is None else task_score(truth == commonest, truth, average),
            recurs=recurs,
            unknown_auroc=auroc(doubt[so_far[is_new]], doubt[so_far[~is_new]]),
            on_arrival=row_of(stream, as_scored, role, task - 1)["scores"],
        )
    return found


def _doubt(logits: Floats) -> NDArray[np.float64]:
    """Return 1 / p for each row's largest softmax probability p."""
    top = logits.max(1, keepdims=True)
    if not np.isfinite(top).all():
        raise ValueError("its outputs are not finite")
    # In single precision, p would be exactly 1 for all confident nodes.
    return np.exp(logits - top, dtype=np.float64).sum(1)


def auroc(higher: NDArray[np.float64], lower: NDArray[np.float64]) -> Score:
    """Return how often a value of `higher` exceeds one of `lower`, in percent. Ties count half."""
    if not (len(higher) and len(lower)):
        return None
    lower = np.sort(lower)
    twice = np.searchsorted(lower, higher, "left") + np.searchsorted(lower, higher, "right")
    return 50 * int(twice.sum()) / (len(higher) * len(lower))
