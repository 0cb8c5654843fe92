"""Turn a method's logits into the rows of the matrices."""

from collections.abc import Callable

import numpy as np

from engine.data.graph import Floats, Graph, Ids
from engine.errors import DivergedError
from engine.evaluation.metrics import Row, Score, Scores
from engine.evaluation.views import HELD_OUT, Scene, scenes
from engine.scenario.stream import Stream

Predict = Callable[[Graph, Ids], Floats]


def score(stream: Stream, predict: Predict, task: int) -> Scores:
    """Row `task` of every view, for test and for validation nodes."""
    scores: Scores = {role.name.lower(): {} for role in HELD_OUT}
    for view in stream.protocol.scored_views:
        for split, row in _rows(stream, predict, scenes(stream, view, task), task).items():
            scores[split][view] = row
    return scores


def score_on_arrival(stream: Stream, predict: Predict, task: int) -> dict[str, list[Score]]:
    """By split, the old tasks among the old classes, once `task`'s nodes are in the graph.

    Only an evolving graph has this moment, so for the others the result is empty.
    """
    if stream.protocol.graph != "evolving":
        return {}
    old = stream.nodes(0, task - 1, *HELD_OUT)
    rows = _rows(stream, predict, [Scene(stream.graph_so_far(task), old, old)], task - 1)
    return {split: row["scores"] for split, row in rows.items()}


def _rows(stream: Stream, predict: Predict, shown: list[Scene], last: int) -> dict[str, Row]:
    seen = stream.seen(last)
    right = np.zeros(len(stream.labels), bool)
    for graph, nodes, stream_nodes in shown:
        if not len(nodes):
            continue
        logits = predict(graph, nodes)[:, :seen]
        if np.isnan(logits).any():
            raise DivergedError(f"The model's outputs are NaN after task {last + 1}")
        if stream.protocol.setting == "task":
            own_head = stream.task_of_class[:seen] == stream.task_of[stream_nodes, None]
            logits = np.where(own_head, logits, -np.inf)
        right[stream_nodes] = logits.argmax(1) == stream.labels[stream_nodes]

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
