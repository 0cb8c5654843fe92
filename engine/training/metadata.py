"""What a checkpoint says of its model, so that the model outlives its data."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from engine.data.graph import Dataset, Ids
from engine.scenario.plan import DROPPED, Plan, TaskSummary, comparable_axes
from engine.scenario.protocol import Protocol
from engine.training.columns import Columns
from engine.training.node_index import Marks, Roster


@dataclass(frozen=True, eq=False)
class Card:
    """It covers all of a run's tasks, its parent's too, and no method ever sees it."""

    columns: Columns
    classes: list[str]
    """In order of arrival, which is that of the logits."""
    task_classes: list[list[int]]
    tasks: list[TaskSummary]
    leftover: list[str]
    axes: dict[str, Any]

    roster: Roster
    task_of: Ids
    """For each node of the roster; likewise `role_of` and `at_hand`."""
    role_of: NDArray[np.int8]
    at_hand: NDArray[np.bool_]
    """Whether the node was in the run's graph."""

    @classmethod
    def of(cls, dataset: Dataset, protocol: Protocol, plan: Plan) -> "Card":
        arrived = dict.fromkeys(label for classes in plan.classes for label in classes)
        arrival = {label: number for number, label in enumerate(arrived)}
        return cls(
            columns=Columns.of(dataset),
            classes=[dataset.class_names[label] for label in arrival],
            task_classes=[[arrival[label] for label in classes] for classes in plan.classes],
            tasks=plan.describe(dataset),
            leftover=[dataset.class_names[label] for label in plan.leftover],
            axes=comparable_axes(dataset, protocol, plan),
            roster=Roster(Marks.of(dataset), [dataset.graph.size]),
            task_of=plan.task_of,
            role_of=plan.role_of,
            at_hand=np.ones(dataset.graph.size, bool),
        )

    def heads(self, tasks: int) -> Ids:
        """For each class of the first `tasks` tasks, the task that brought it."""
        first: dict[int, int] = {}
        for task, classes in enumerate(self.task_classes[:tasks]):
            first = dict.fromkeys(classes, task) | first
        return np.array([first[label] for label in range(len(first))])

    def labels_of(self, dataset: Dataset) -> Ids:
        """Each node's class by the model's numbers, and -1 where the model has none such."""
        number = {name: label for label, name in enumerate(self.classes)}
        return np.array([*(number.get(name, -1) for name in dataset.class_names), -1])[
            dataset.labels
        ]

    def stream_order(self) -> Ids:
        """The places of the nodes, in the order in which a method's graphs number them."""
        kept = np.flatnonzero(self.at_hand & (self.task_of != DROPPED))
        return kept[np.argsort(self.task_of[kept], kind="stable")]

    def as_state(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        facts |= {"columns": vars(self.columns), "batch_ends": self.roster.batch_ends}
        arrays = {
            **self.roster.marks._asdict(),
            "task_of": self.task_of.astype(np.int32),
            "role_of": self.role_of,
            "at_hand": self.at_hand,
        }
        return {"facts": json.dumps(facts)} | {k: torch.from_numpy(v) for k, v in arrays.items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Card":
        facts = json.loads(state["facts"])
        marks = Marks(state["ids"].numpy(), state["contents"].numpy())
        return cls(
            **{name: facts[name] for name in _PLAIN_FIELDS},
            columns=Columns(**facts["columns"]),
            roster=Roster(marks, facts["batch_ends"]),
            task_of=state["task_of"].numpy().astype(np.int64),
            role_of=state["role_of"].numpy(),
            at_hand=state["at_hand"].numpy(),
        )


_PLAIN_FIELDS = ("classes", "task_classes", "tasks", "leftover", "axes")
