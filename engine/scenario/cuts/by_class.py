"""Tasks that each bring new classes."""

from dataclasses import replace
from typing import Any

import numpy as np

from engine.data.graph import UNLABELLED, Dataset
from engine.errors import UsageError
from engine.scenario.cuts.base import Cut
from engine.scenario.cuts.order import in_order
from engine.scenario.plan import DROPPED, Mask, Plan, task_of_nearest
from engine.scenario.protocol import Protocol
from engine.scenario.splits import split


class ByClass(Cut):
    """Puts the classes in order, and gives each task the next few with all of their nodes."""

    def plan(self, dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
        order = in_order(dataset.class_names, protocol.order, seed, "class")
        ends = np.cumsum(_task_sizes(len(order), protocol)).tolist()
        classes = [order[start:end] for start, end in zip([0, *ends[:-1]], ends, strict=True)]
        leftover, notes = order[ends[-1] :], []
        if protocol.leftover == "join":
            classes[-1] += leftover
        if leftover:
            notes.append(protocol.leftover_note([dataset.class_names[c] for c in leftover]))
        if len(classes) == 1 and dataset.time is not None:
            notes.append("The classes make one task. --protocol time makes tasks of periods.")

        task_of_class = np.full(len(order), DROPPED)
        for task, members in enumerate(classes):
            task_of_class[members] = task
        unlabelled = dataset.labels == UNLABELLED
        task_of = task_of_nearest(dataset.graph, task_of_class[dataset.labels], unlabelled)
        if unlabelled.any():
            notes.append(
                f"Unlabelled nodes ({unlabelled.sum():,}) arrive with the nearest labelled node, "
                "and are never scored."
            )
        roles = split(dataset, ~unlabelled, protocol, seed)
        return Plan(classes, leftover, task_of, roles, notes=notes)

    def axes(self, protocol: Protocol, plan: Plan) -> dict[str, Any]:
        order = [label for classes in plan.classes for label in classes]
        by_label = order == list(range(len(order)))
        return {
            "sizes": [len(classes) for classes in plan.classes],
            "order": "shuffle" if protocol.order == "shuffle" else "label" if by_label else order,
        }

    def one_task(self, classes: int) -> dict[str, Any]:
        return {"sizes": [classes]}

    def plan_new_nodes(
        self, dataset: Dataset, is_old: Mask, protocol: Protocol, seed: int
    ) -> tuple[Dataset, Plan]:
        """Leave out the classes that no new node has, so that they take no place in a task."""
        classes = np.unique(dataset.labels[dataset.labels != UNLABELLED])
        labels = np.where(dataset.labels < 0, UNLABELLED, np.searchsorted(classes, dataset.labels))
        own = replace(dataset, labels=labels, class_names=[dataset.class_names[c] for c in classes])
        # A class is split by its number in the whole data set, as it would be in an unbroken run.
        roles = split(dataset, dataset.labels != UNLABELLED, protocol, seed)
        later_tasks = protocol.model_copy(update={"base_classes": None})
        return own, replace(self.plan(own, later_tasks, seed), role_of=roles)


def _task_sizes(classes: int, protocol: Protocol) -> list[int]:
    each, base = protocol.classes_per_task or 0, protocol.base_classes
    if protocol.sizes:
        key, sizes = "sizes", protocol.sizes
    elif base is None:
        key, sizes = "classes_per_task", [each] * max(1, classes // each)
    else:
        key = "classes_per_task" if base == "auto" else "base_classes"
        first = (
            max(1, classes - each * max(1, round(classes / 2 / each))) if base == "auto" else base
        )
        sizes = [first] + [each] * max(1, (classes - first) // each)
    if sum(sizes) > classes:
        raise UsageError(
            f"{key} = {getattr(protocol, key)} needs {sum(sizes)} classes, and the graph has "
            f"{classes}. Lower it with --set {key}=…"
        )
    return sizes
