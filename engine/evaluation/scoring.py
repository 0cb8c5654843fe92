"""Score a model on held-out nodes: after a task, for a row of each matrix, and just before it."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.data.graph import Floats, Graph, Ids, chunks
from engine.errors import DivergedError
from engine.evaluation.calibration import FEW_EDGES, Calibration, spread
from engine.evaluation.evidence import Confusion, NodePredictions, Outcomes
from engine.evaluation.results import Ahead, Row, Score, Scores
from engine.evaluation.views import HELD_OUT, ViewGraph, task_by_task, view_graphs
from engine.scenario.plan import Role
from engine.scenario.stream import Stream

NO_TASK = -1
_CHUNK_VALUES = 2**20
Predict = Callable[[Graph, Ids], Floats]


def mask_heads(logits: Tensor, heads: Ids | Tensor | None, tasks: Ids | Tensor) -> Tensor:
    """Return `logits` [nodes, classes] with −∞ for the classes outside each node's task.

    `heads` is the task of each class, or None if all classes compete. `tasks` is the task of
    each node. A node whose task is `NO_TASK` keeps every class.
    """
    if heads is None:
        return logits
    own = torch.as_tensor(tasks, device=logits.device)[:, None]
    others = (own != torch.as_tensor(heads, device=logits.device)) & (own != NO_TASK)
    return logits.masked_fill(others, -math.inf)


def score(
    stream: Stream,
    predict: Predict,
    task: int,
    of_one_task: Predict | None = None,
    is_continued: bool = False,
) -> tuple[Scores, dict[str, str]]:
    """Score tasks 0 to `task` in every view, for test and validation nodes.

    `of_one_task`, if given, predicts in the `local` view, with each task's nodes apart.
    Returns the scores, and the headline view's `TaskFinished.predictions`.
    """
    scores: Scores = {role.name.lower(): {} for role in HELD_OUT}
    kept, outputs = {}, Outputs.after(stream, task)
    for view in stream.protocol.scored_views:
        predicted = _classify_in(stream, view, task, predict, of_one_task, outputs)
        for role in HELD_OUT:
            row = scores[role.name.lower()][view] = _row_of(stream, predicted, role, task)
            row["confusion"] = _confusion(stream, predicted, role, task).packed()
            row["base_classes"] = stream.seen(0)
            if of_one_task and view == "local":
                row["task_given"] = True
            if is_continued and task == len(stream) - 1 and view == stream.protocol.view:
                row["outcomes"] = _outcomes(stream, predicted, role)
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
    predicted = _classify(
        stream,
        predict,
        [ViewGraph(stream.graph_so_far(task), old, old)],
        Outputs.after(stream, last),
    )
    return {
        role.name.lower(): _row_of(stream, predicted, role, last)["scores"] for role in HELD_OUT
    }


class Outputs(NamedTuple):
    """What a model's outputs stand for in a stream."""

    classes: Ids
    """The class of each, or -1 if the stream lacks it."""
    heads: Ids | None
    """The task of each, if there is one head per task."""

    @classmethod
    def after(cls, stream: Stream, task: int) -> "Outputs":
        """Return the outputs of a model that has learnt the stream up to `task`."""
        return cls(np.arange(stream.seen(task)), stream.heads(task))


def rows_at_the_end(
    stream: Stream, predict: Predict, of_one_task: Predict | None, outputs: Outputs
) -> dict[str, dict[str, Any]]:
    """Score a parent's model as the last task will be. Return its keys of each split's `Row`."""
    last = len(stream) - 1
    predicted = _classify_in(stream, stream.protocol.view, last, predict, of_one_task, outputs)
    return {
        role.name.lower(): {
            "parent_hits": _row_of(stream, predicted, role, last)["hits"],
            "parent_outcomes": _outcomes(stream, predicted, role),
        }
        for role in HELD_OUT
    }


def _outcomes(stream: Stream, predicted: Ids, role: Role) -> str:
    nodes = stream.nodes(0, len(stream) - 1, role)
    right = (predicted == stream.labels)[nodes].astype(object)
    right[stream.is_reviewed[nodes]] = None
    return Outcomes(right).packed()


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


def calibrate_by_degree(stream: Stream, predict: Predict, task: int) -> Calibration | None:
    """Calibrate in the full view, and again with each of `FEW_EDGES` left to each node."""
    if not (whole := calibrate(stream, predict, task)):
        return None
    nodes = spread(stream.nodes(0, task, Role.VALIDATION))
    sparse = []
    for most in FEW_EDGES:
        graph = stream.with_few_edges(task, nodes, most)
        sparse.append(calibrate(stream, predict, task, [ViewGraph(graph, nodes, nodes)]) or whole)
    return replace(whole, sparse=tuple(sparse))


def _classify_in(
    stream: Stream,
    view: str,
    task: int,
    predict: Predict,
    of_one_task: Predict | None,
    outputs: Outputs,
) -> Ids:
    if of_one_task and view == "local":
        return _classify(stream, of_one_task, task_by_task(stream, task), outputs)
    return _classify(stream, predict, view_graphs(stream, view, task), outputs)


def _classify(stream: Stream, predict: Predict, shown: list[ViewGraph], outputs: Outputs) -> Ids:
    """Return a class for each node of the stream. It is 0 for the nodes that are not shown."""
    predicted = np.zeros(len(stream.labels), np.int64)
    for graph, nodes, stream_nodes in shown:
        if not len(nodes):
            continue
        logits = torch.as_tensor(predict(graph, nodes))[:, : len(outputs.classes)]
        if logits.isnan().any():
            task = stream.task_of[stream_nodes].max()
            raise DivergedError(f"The model's outputs are NaN after task {task + 1}")
        # In an online run, the model has no output for a class without a training node so far.
        heads = None if outputs.heads is None else outputs.heads[: logits.shape[1]]
        logits = mask_heads(logits, heads, stream.task_of[stream_nodes])
        predicted[stream_nodes] = outputs.classes[logits.numpy().argmax(1)]
    return predicted


def _row_of(stream: Stream, predicted: Ids, role: Role, last: int) -> Row:
    """Score the nodes with `role` in tasks 0 to `last`, given a class for each node."""
    nodes, average = stream.nodes(0, last, role), stream.protocol.average
    ends = np.searchsorted(stream.task_of[nodes], np.arange(last + 2))
    labels = stream.labels[nodes]
    right = predicted[nodes] == labels
    tasks = [slice(*pair) for pair in pairwise(ends.tolist())]
    return Row(
        scores=[_task_score(right[task], labels[task], average) for task in tasks],
        hits=np.diff(np.searchsorted(np.flatnonzero(right), ends)).tolist(),
        counts=np.diff(ends).tolist(),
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


def _task_score(right: np.ndarray, labels: Ids, average: str) -> Score:
    """Return the accuracy (`micro`) or the mean recall (`macro`) of some nodes, in percent."""
    if not len(labels):
        return None
    if average == "micro":
        return 100 * int(np.count_nonzero(right)) / len(right)
    return 100 * float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))


class Remembering:
    """Wraps `predict`, so that a second call on the same graph predicts only the new nodes.

    It remembers its first call or, if `graph` is given, its first call on that.
    """

    def __init__(self, predict: Predict, graph: Graph | None = None) -> None:
        self._predict, self._graph = predict, graph
        self._first: tuple[Graph, Ids, Floats] | None = None
        self.seconds: float | None = None
        """How long the call that it remembers took."""

    def __call__(self, graph: Graph, nodes: Ids) -> Floats:
        """Return the logits of `nodes`. The first call's are reused if `nodes` starts with them."""
        if self._graph not in (None, graph):
            return self._predict(graph, nodes)
        if self._first is None:
            start = time.perf_counter()
            self._first = graph, nodes, self._predict(graph, nodes)
            self.seconds = time.perf_counter() - start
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
            score=_task_score(predicted[own] == truth, truth, average),
            commonest=None
            if commonest is None
            else _task_score(truth == commonest, truth, average),
            recurs=recurs,
            unknown_auroc=auroc(doubt[so_far[is_new]], doubt[so_far[~is_new]]),
            on_arrival=_row_of(stream, as_scored, role, task - 1)["scores"],
        )
    return found


def _doubt(logits: Floats) -> NDArray[np.float64]:
    """Return 1 / p for each row's largest softmax probability p."""
    top = logits.max(1, keepdims=True)
    if not np.isfinite(top).all():
        raise ValueError("its outputs are not finite")
    # In single precision, p would be exactly 1 for all confident nodes.
    parts = chunks(np.full(len(logits), logits.shape[1]), _CHUNK_VALUES)
    return np.concatenate([np.exp(logits[p] - top[p], dtype=np.float64).sum(1) for p in parts])


def auroc(higher: NDArray[np.float64], lower: NDArray[np.float64]) -> Score:
    """Return how often a value of `higher` exceeds one of `lower`, in percent. Ties count half."""
    if not (len(higher) and len(lower)):
        return None
    lower = np.sort(lower)
    twice = np.searchsorted(lower, higher, "left") + np.searchsorted(lower, higher, "right")
    return 50 * int(twice.sum()) / (len(higher) * len(lower))
