"""Score a model on held-out nodes, which gives one row of each accuracy matrix."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch

from engine.data.graph import Floats, Graph, Ids
from engine.errors import DivergedError
from engine.evaluation.calibration import Calibration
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
        predicted = _classify_in(stream, view, task, predict, of_one_task)
        for role in HELD_OUT:
            row = scores[role.name.lower()][view] = row_of(stream, predicted, role, task)
            row["confusion"] = _confusion(stream, predicted, role, task).packed()
            row["base_classes"] = stream.seen(0)
            if of_one_task and view == "local":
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


def hits_at_the_end(
    stream: Stream, predict: Predict, of_one_task: Predict | None = None
) -> dict[str, list[int]]:
    """Score a model as the last task will be scored, and return each split's `Row.hits`."""
    last = len(stream) - 1
    predicted = _classify_in(stream, stream.protocol.view, last, predict, of_one_task)
    return {role.name.lower(): row_of(stream, predicted, role, last)["hits"] for role in HELD_OUT}


def calibrate(
    stream: Stream, predict: Predict, task: int, shown: list[ViewGraph] | None = None
) -> Calibration | None:
    """Calibrate the model of `task` on the validation nodes, as `shown` or in the full view."""
    for graph, nodes, stream_nodes in shown or view_graphs(stream, "full", task):
        if (wanted := stream.role_of[stream_nodes] == Role.VALIDATION).any():
            logits, own = predict(graph, nodes)[wanted, : stream.seen(task)], stream_nodes[wanted]
            masked = mask_heads(torch.as_tensor(logits), stream.heads(task), stream.task_of[own])
            return Calibration.fit(logits, masked.numpy(), stream.labels[own])
    return None


def _classify_in(
    stream: Stream, view: str, task: int, predict: Predict, of_one_task: Predict | None
) -> Ids:
    if of_one_task and view == "local":
        return _classify(stream, of_one_task, task_by_task(stream, task), task)
    return _classify(stream, predict, view_graphs(stream, view, task), task)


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
        # A model from before task `last` has no output for the later classes.
        heads = None if (every := stream.heads(last)) is None else every[: logits.shape[1]]
        logits = mask_heads(logits, heads, stream.task_of[stream_nodes])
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
