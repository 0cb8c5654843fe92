"""Online runs: the order in which nodes arrive, and the part of the graph that one step shows."""

from collections.abc import Sequence

import numpy as np

from engine.data.graph import Dataset, Graph, Ids, Times
from engine.errors import UsageError
from engine.scenario.plan import DROPPED, Plan, Role
from engine.seeding import random_stream

SCORED_POINTS = 10


def as_stream(dataset: Dataset, plan: Plan, times: Times | None, batch: int, seed: int) -> Plan:
    """Put the nodes of `plan` in one stream, and cut that into ten tasks of whole steps.

    The stream goes through the tasks of `plan`, and within each by `times` and then at random.
    The new tasks only say when the model is scored, and no method is told of them.
    """
    kept = np.flatnonzero(plan.task_of != DROPPED)
    shuffled = kept[random_stream(seed, "stream").permutation(len(kept))]
    keys = [key[shuffled] for key in (times, plan.task_of) if key is not None]
    order = _after_a_training_node(dataset, plan, shuffled[np.lexsort(keys)])

    steps = -(-len(order) // batch)
    count = min(SCORED_POINTS, steps)
    parts = np.split(order, [batch * (steps * part // count) for part in range(1, count)])
    task_of, arrival, classes = plan.task_of.copy(), np.zeros_like(plan.task_of), []
    arrival[order] = np.arange(len(order))
    for task, nodes in enumerate(parts):
        task_of[nodes] = task
        labels = dataset.labels[nodes[plan.role_of[nodes] != Role.UNSCORED]]
        classes.append(list(dict.fromkeys(labels.tolist())))
    notes = [
        f"Nodes arrive {batch:,} at a time, in {steps:,} steps. Each of the {count} tasks is a "
        "part of that stream, after which the model is scored."
    ]
    return Plan(
        *(classes, plan.leftover, task_of, plan.role_of),
        notes=plan.notes + notes,
        arrival=arrival,
        before_stream=plan,
    )


def _after_a_training_node(dataset: Dataset, plan: Plan, order: Ids) -> Ids:
    """Delay each held-out node until its class has had a training node, and so has an output."""
    labels, roles = dataset.labels[order], plan.role_of[order]
    places, is_held_out = np.arange(len(order)), np.isin(roles, (Role.VALIDATION, Role.TEST))
    first = np.full(len(dataset.class_names), np.inf)
    np.minimum.at(first, labels[roles == Role.TRAIN], places[roles == Role.TRAIN])
    earliest = np.where(is_held_out, first[labels] + 0.5, 0)
    if np.isinf(earliest).any():
        raise UsageError(
            f"The class {dataset.class_names[labels[earliest.argmax()]]} has no training node, so "
            "an online run would never meet it. Use a random split, as in split=[60,20,20]."
        )
    return order[np.argsort(np.maximum(places, earliest), kind="stable")]


def sampled_neighbourhood(graph: Graph, nodes: Ids, fanouts: Sequence[int], among: range) -> Graph:
    """Return `nodes`, followed by at most `fanouts[k]` neighbours of each node at hop k.

    Only neighbours in `among` count, and only the edges that were followed are kept. The
    neighbours are taken at even distances in order of arrival, so that a hub's row is never read.
    """
    indices, indptr = graph.adjacency.indices, graph.adjacency.indptr
    # With bounds of another type, `searchsorted` would convert the whole row.
    bounds = np.array([among.start, among.stop], indices.dtype)
    position = {node: place for place, node in enumerate(nodes.tolist())}
    sources, targets, expanded = [], [], 0
    for fanout in fanouts:
        frontier, expanded = list(position)[expanded:], len(position)
        for node in frontier:
            row = indices[indptr[node] : indptr[node + 1]]
            row = row[slice(*row.searchsorted(bounds))]
            if len(row) > fanout:
                row = row[(2 * np.arange(fanout) + 1) * len(row) // (2 * fanout)]
            sources += [position[node]] * len(row)
            targets += [position.setdefault(other, len(position)) for other in row.tolist()]
    ends = np.array([sources, targets], np.int64)
    edges = Graph.from_edges(ends[0], ends[1], np.zeros((len(position), 0))).adjacency
    return Graph(edges, graph.features[np.array(list(position))])
