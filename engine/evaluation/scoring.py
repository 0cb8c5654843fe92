"""Score a model on held-out nodes, which gives one row of each accuracy matrix."""

from collections.abc import Callable

import numpy as np
import torch

from engine.data.graph import Floats, Graph, Ids
from engine.errors import DivergedError
from engine.evaluation.heads import mask_heads
from engine.evaluation.metrics import Row, Score, Scores
from engine.evaluation.views import HELD_OUT, ViewGraph, view_graphs
from engine.scenario.stream import Stream

Predict = Callable[[Graph, Ids], Floats]


def score(stream: Stream, predict: Predict, task: int) -> Scores:
    """Return the scores on tasks 0 to `task` in every view, for test and validation nodes."""
    scores: Scores = {role.name.lower(): {} for role in HELD_OUT}
    for view in stream.protocol.scored_views:
        for split, row in _rows(stream, predict, view_graphs(stream, view, task), task).items():
            scores[split][view] = row
    return scores


def score_on_arrival(stream: Stream, predict: Predict, task: int) -> dict[str, list[Score]]:
    """Score the earlier tasks after the nodes of `task` join the graph and before it is learnt.

    Returns the scores by split. It is empty unless the graph is evolving, as only that graph grows.
    """
    if stream.protocol.graph != "evolving":
        return {}
    old = stream.nodes(0, task - 1, *HELD_OUT)
    rows = _rows(stream, predict, [ViewGraph(stream.graph_so_far(task), old, old)], task - 1)
    return {split: row["scores"] for split, row in rows.items()}


def _rows(stream: Stream, predict: Predict, shown: list[ViewGraph], last: int) -> dict[str, Row]:
    seen = stream.seen(last)
    right = np.zeros(len(stream.labels), bool)
    for graph, nodes, stream_nodes in shown:
        if not len(nodes):
            continue
        logits = torch.as_tensor(predict(graph, nodes))[:, :seen]
        if logits.isnan().any():
            raise DivergedError(f"The model's outputs are NaN after task {last + 1}")
        logits = mask_heads(logits, stream.heads(last), stream.task_of[stream_nodes])
        right[stream_nodes] = logits.numpy().argmax(1) == stream.labels[stream_nodes]

    rows = {}
    for role in HELD_OUT:
        tasks = [stream.nodes(task, task, role) for task in range(last + 1)]
        rows[role.name.lower()] = Row(
            scores=[_average(right[n], stream.labels[n], stream.protocol.average) for n in tasks],
            hits=[int(right[nodes].sum()) for nodes in tasks],
            counts=[len(nodes) for nodes in tasks],
        )
    return rows


def _average(right: np.ndarray, labels: Ids, average: str) -> Score:
    if not len(labels):
        return None
    if average == "micro":
        return 100 * int(right.sum()) / len(right)
    return 100 * float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))
