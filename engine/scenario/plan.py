"""Which nodes make each task, and which of them train, validate and test."""

import hashlib
import json
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from engine.data.graph import UNLABELLED, Dataset, Graph, Ids
from engine.data.times import span_text
from engine.errors import UsageError, unknown
from engine.scenario.periods import period_starts
from engine.scenario.protocol import Protocol, hops_of
from engine.seeding import random_stream

DROPPED = -1


class TaskSummary(TypedDict):
    classes: list[str]
    train: int
    validation: int
    test: int
    period: NotRequired[str]
    """In the time setting, the first and last time of the task's nodes."""


class Role(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    UNSCORED = 3
    """In the graph, but never trained on or scored."""


@dataclass(frozen=True, eq=False)
class Plan:
    """The tasks and the split, in the data set's own node ids and labels."""

    classes: list[list[int]]
    leftover: list[int]
    task_of: Ids
    """For each node its task, or `DROPPED`."""
    role_of: NDArray[np.int8]
    periods: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    """What the user should know about these tasks."""

    def describe(self, dataset: Dataset) -> list[TaskSummary]:
        summaries = []
        for task, classes in enumerate(self.classes):
            roles = self.role_of[self.task_of == task]
            train, validation, test, _ = np.bincount(roles, minlength=len(Role)).tolist()
            names = [dataset.class_names[label] for label in classes]
            summaries.append(
                TaskSummary(classes=names, train=train, validation=validation, test=test)
            )
            if self.periods:
                summaries[-1]["period"] = self.periods[task]
        return summaries


def plan_tasks(dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
    if not dataset.class_names:
        raise UsageError(
            "The graph has no labelled nodes, so there is nothing to learn. Give one that has "
            "some; `ngil predict` can label this one."
        )
    plan = (_by_period if protocol.setting == "time" else _by_class)(dataset, protocol, seed)
    if not dataset.graph.feature_count:
        plan.notes.append("The graph has no features, so each task computes structural ones.")
    return plan


def _by_class(dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
    order = _class_order(dataset.class_names, protocol.order, seed)
    ends = np.cumsum(_task_sizes(len(order), protocol)).tolist()
    classes = [order[start:end] for start, end in zip([0, *ends[:-1]], ends, strict=True)]
    leftover, notes = order[ends[-1] :], []
    if protocol.leftover == "join":
        classes[-1] += leftover
    if leftover:
        fate = "joined to the last task" if protocol.leftover == "join" else "dropped"
        names = (dataset.class_names[label] for label in leftover)
        notes.append(f"Leftover classes {fate}: {', '.join(names)}.")
    if len(classes) == 1 and dataset.time is not None:
        notes.append("The classes make one task. --protocol time makes tasks of periods.")

    task_of_class = np.full(len(order), DROPPED)
    for task, members in enumerate(classes):
        task_of_class[members] = task
    unlabelled = dataset.labels == UNLABELLED
    task_of = _follow_nearest(dataset.graph, task_of_class[dataset.labels], unlabelled)
    if unlabelled.any():
        notes.append(
            f"Unlabelled nodes ({unlabelled.sum():,}) arrive with the nearest labelled node, "
            "and are never scored."
        )
    roles = np.full(len(task_of), Role.UNSCORED, np.int8)
    roles[~unlabelled] = _split(dataset.labels[~unlabelled], protocol.split, seed)
    return Plan(classes, leftover, task_of, roles, notes=notes)


def _by_period(dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
    time, labels, notes = dataset.time, dataset.labels, []
    if time is None or np.isnan(time[labels != UNLABELLED]).all():
        raise UsageError(
            "The time setting needs a time for each node, and this graph has none. Import it "
            "with --time COLUMN, add an array named time to its npz, or choose another protocol."
        )
    assert protocol.periods
    undated = np.isnan(time)
    scored = ~undated & (labels != UNLABELLED)
    starts = period_starts(time[scored], protocol.periods)
    task_of = _follow_nearest(dataset.graph, np.searchsorted(starts, time, "right"), undated)

    classes, periods, roles = [], [], np.full(len(labels), Role.UNSCORED, np.int8)
    for task in range(len(starts) + 1):
        members = np.flatnonzero(scored & (task_of == task))
        roles[members] = _split(labels[members], protocol.split, seed, task)
        classes.append(np.unique(labels[members]).tolist())
        periods.append(span_text(time[~undated & (task_of == task)]))

    if isinstance(protocol.periods, int) and len(periods) < protocol.periods:
        notes.append(f"Periods: {len(periods)}, not {protocol.periods}, as no more times differ.")
    if undated.any():
        notes.append(
            f"Nodes without a time ({undated.sum():,}) arrive with the nearest node that has "
            "one, and are never scored."
        )
    if unlabelled := np.count_nonzero(~undated & ~scored):
        notes.append(f"Unlabelled nodes ({unlabelled:,}) arrive in their period, unscored.")
    return Plan(classes, [], task_of, roles, periods, notes)


def _follow_nearest(graph: Graph, task_of: Ids, waiting: NDArray[np.bool_]) -> Ids:
    """Give each `waiting` node the task of the nearest other node, the earliest of a tie.

    No way leads through a dropped node. A node that reaches none is there from the start.
    """
    if not waiting.any():
        return task_of
    task_of, waiting = np.where(waiting, 0, task_of), waiting.copy()
    frontier = np.flatnonzero(~waiting & (task_of != DROPPED))
    while len(frontier):
        # With the frontier in task order, a node's first mention is by its earliest task.
        frontier = frontier[np.argsort(task_of[frontier], kind="stable")]
        rows = graph.adjacency[frontier]
        offered, is_new = np.repeat(task_of[frontier], np.diff(rows.indptr)), waiting[rows.indices]
        frontier, first = np.unique(rows.indices[is_new], return_index=True)
        task_of[frontier], waiting[frontier] = offered[is_new][first], False
    return task_of


def _class_order(names: list[str], order: str | list[int | str], seed: int) -> list[int]:
    labels = list(range(len(names)))
    if isinstance(order, str):
        shuffled = random_stream(seed, "order").permutation(labels).tolist()
        return shuffled if order == "shuffle" else labels
    by_name = {name: label for label, name in enumerate(names)}
    numbered = all(isinstance(entry, int) for entry in order) and not all(map(str.isdigit, names))
    index = {str(label): label for label in labels} if numbered else by_name
    for entry in map(str, order):
        if entry not in index:
            raise UsageError(unknown("class in order", entry, index))
    first = [index[str(entry)] for entry in order]
    if len(set(first)) < len(first):
        raise UsageError(f"order = {order} names a class twice. List each class once.")
    return first + sorted(set(labels) - set(first))


def _task_sizes(classes: int, protocol: Protocol) -> list[int]:
    each = protocol.classes_per_task or 0
    sizes = protocol.sizes or [each] * max(1, classes // each)
    if sum(sizes) > classes:
        key = "sizes" if protocol.sizes else "classes_per_task"
        raise UsageError(
            f"{key} = {getattr(protocol, key)} needs {sum(sizes)} classes, and the graph has "
            f"{classes}. Lower it with --set {key}=…"
        )
    return sizes


def _split(labels: Ids, shares: list[float], seed: int, *period: int) -> NDArray[np.int8]:
    """Split each class on its own stream, so that task order leaves the split alone."""
    roles = np.full(len(labels), Role.TRAIN, np.int8)
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    for label, members in enumerate(by_class):
        if not len(members):
            continue
        nodes = random_stream(seed, "split", label, *period).permutation(members)
        # A small class gives its first node to training and its second to test.
        test = min(max(1, round(len(nodes) * shares[Role.TEST] / 100)), len(nodes) - 1)
        validation = min(round(len(nodes) * shares[Role.VALIDATION] / 100), len(nodes) - 1 - test)
        roles[nodes[:test]] = Role.TEST
        roles[nodes[test : test + validation]] = Role.VALIDATION
    return roles


def comparable_axes(dataset: Dataset, protocol: Protocol, plan: Plan) -> dict[str, Any]:
    """What two runs must share for their scores to compare, however it was spelt."""
    order = [label for classes in plan.classes for label in classes]
    by_label = order == list(range(len(order)))
    is_walked = (hops_of(protocol.view) or 0) > 2
    tasks = {
        "sizes": [len(classes) for classes in plan.classes],
        "order": "shuffle" if protocol.order == "shuffle" else "label" if by_label else order,
    }
    return {
        "data": dataset.digest,
        "setting": protocol.setting,
        "graph": protocol.graph,
        "view": protocol.view,
        **({"view_walks": protocol.view_walks} if is_walked and protocol.view_walks else {}),
        **({"periods": plan.periods} if plan.periods else tasks),
        "split": protocol.split,
        "average": protocol.average,
    }


def fingerprint(axes: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(axes, sort_keys=True).encode()).hexdigest()[:12]
