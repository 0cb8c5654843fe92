"""Score a model on held-out nodes, which gives one row of each accuracy matrix."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch

from engine.data.graph import Floats, Graph, Ids
from engine.errors import DivergedError
from engine.evaluation.evidence import Confusion, NodePredictions
from engine.evaluation.heads import mask_heads
from engine.evaluation.metrics import Row, Score, Scores
from engine.evaluation.views import HELD_OUT, ViewGraph, task_by_task, view_graphs
from engine.scenario.plan import Role
from engine.scenario.stream import Stream

Predict = Callable[[Graph, Ids], Floats]


def score(
    stream: Stream, predict: Predict, task: int, of_one_task: Predict | None = None
) -> tuple[Scores, dict[str, str]]:
    """Score tasks 0 to `task` in every view, for test and validation nodes.

    `of_one_task`, if given, predicts in the `local` view, with each task's nodes apart.
    Returns the scores, and the headline view's `TaskFinished.predictions`.
    """
    scores: Scores = {role.name.lower(): {} for role in HELD_OUT}
    kept = {}
    for view in stream.protocol.scored_views:
        if pooling := of_one_task if view == "local" else None:
            predicted = _classify(stream, pooling, task_by_task(stream, task), task)
        else:
            predicted = _classify(stream, predict, view_graphs(stream, view, task), task)
        for role in HELD_OUT:
            row = scores[role.name.lower()][view] = row_of(stream, predicted, role, task)
            row["confusion"] = _confusion(stream, predicted, role, task).packed()
            row["base_classes"] = stream.seen(0)
            if pooling:
                row["task_given"] = True
        if view == stream.protocol.view:
            kept["learnt"] = _test_nodes(stream, predicted, task, task).packed()
            if task == len(stream) - 1:
                kept["final"] = _test_nodes(stream, predicted, 0, task).packed()
    return scores, kept


def score_on_arrival(stream: Stream, predict: Predict, task: int) -> dict[str, list[Score]]:
    """Score the earlier tasks after the nodes of `task` join the graph and before it is learnt.

    Returns the scores by split. It is empty unless the graph is evolving, as only that graph grows.
    """
    if stream.protocol.graph != "evolving":
        return {}
    old, last = stream.nodes(0, task - 1, *HELD_OUT), task - 1
    predicted = _classify(stream, predict, [ViewGraph(stream.graph_so_far(task), old, old)], last)
    return {role.name.lower(): row_of(stream, predicted, role, last)["scores"] for role in HELD_OUT}


def _classify(stream: Stream, predict: Predict, shown: list[ViewGraph], last: int) -> Ids:
    """Return a class for each node of the stream. It is 0 for the nodes that are not shown."""
    seen = stream.seen(last)
    predicted = np.zeros(len(stream.labels), np.int64)
    for graph, nodes, stream_nodes in shown:
        if not len(nodes):
            continue
        logits = torch.as_tensor(predict(graph, nodes))[:, :seen]
        if logits.isnan().any():
            raise DivergedError(f"The model's outputs are NaN after task {last + 1}")
        logits = mask_heads(logits, stream.heads(last), stream.task_of[stream_nodes])
        predicted[stream_nodes] = logits.numpy().argmax(1)
    return predicted


def row_of(stream: Stream, predicted: Ids, role: Role, last: int) -> Row:
    """Score the nodes with `role` in tasks 0 to `last`, given a class for each node."""
    labels, average = stream.labels, stream.protocol.average
    nodes = stream.nodes(0, last, role)
    ends = np.searchsorted(stream.task_of[nodes], np.arange(last + 2))
    tasks = [nodes[start:end] for start, end in pairwise(ends)]
    right = predicted == labels
    return Row(
        scores=[task_score(right[nodes], labels[nodes], average) for nodes in tasks],
        hits=[int(right[nodes].sum()) for nodes in tasks],
        counts=[len(nodes) for nodes in tasks],
    )


def _confusion(stream: Stream, predicted: Ids, role: Role, last: int) -> Confusion:
    nodes = stream.nodes(0, last, role)
    labels = stream.labels[nodes]
    # A held-out node can arrive before any training node of its class.
    size = max(stream.seen(last), int(labels.max(initial=-1)) + 1)
    cells, counts = np.unique(labels * size + predicted[nodes], return_counts=True)
    return Confusion(size, cells.tolist(), counts.tolist())


def _test_nodes(stream: Stream, predicted: Ids, first: int, last: int) -> NodePredictions:
    nodes = stream.nodes(first, last, Role.TEST)
    indices = stream.dataset_nodes[nodes].tolist()
    ids = [stream.node_ids[index] for index in indices] if stream.node_ids else None
    return NodePredictions(indices, ids, stream.labels[nodes].tolist(), predicted[nodes].tolist())


def task_score(right: np.ndarray, labels: Ids, average: str) -> Score:
    """Return the accuracy (`micro`) or the mean recall (`macro`) of some nodes, in percent."""
    if not len(labels):
        return None
    if average == "micro":
        return 100 * int(right.sum()) / len(right)
    return 100 * float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))
