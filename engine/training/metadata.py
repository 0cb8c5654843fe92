"""What a checkpoint records about its model, so that the model can be used without its data."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from engine.data.graph import Dataset, Ids
from engine.scenario.fingerprint import comparable_axes
from engine.scenario.plan import DROPPED, Plan, TaskSummary, first_tasks
from engine.scenario.protocol import Protocol
from engine.training import checkpoint
from engine.training.columns import Columns
from engine.training.node_index import NodeHashes, NodeIndex


@dataclass(frozen=True, eq=False)
class ModelMetadata:
    """The features, classes, tasks and nodes of a run, including those of its parent.

    No method ever sees it.
    """

    columns: Columns
    classes: list[str]
    """The class names in order of arrival, which is the order of the logits."""
    task_classes: list[list[int]]
    tasks: list[TaskSummary]
    leftover: list[str]
    axes: dict[str, Any]

    node_index: NodeIndex
    task_of: Ids
    """The task of each node in `node_index`. `role_of` and `present` are indexed alike."""
    role_of: NDArray[np.int8]
    present: NDArray[np.bool_]
    """Whether the node was in the run's graph."""

    @classmethod
    def of(cls, dataset: Dataset, protocol: Protocol, plan: Plan) -> Self:
        """Return the metadata of a run that has no parent."""
        arrival = {label: number for number, label in enumerate(first_tasks(plan.classes))}
        return cls(
            columns=Columns.of(dataset),
            classes=[dataset.class_names[label] for label in arrival],
            task_classes=[[arrival[label] for label in classes] for classes in plan.classes],
            tasks=plan.describe(dataset),
            leftover=[dataset.class_names[label] for label in plan.leftover],
            axes=comparable_axes(dataset, protocol, plan),
            node_index=NodeIndex(NodeHashes.of(dataset), [dataset.graph.size]),
            task_of=plan.task_of,
            role_of=plan.role_of,
            present=np.ones(dataset.graph.size, bool),
        )

    @classmethod
    def in_checkpoint(cls, content: bytes) -> Self:
        """Read the metadata from the bytes of a checkpoint."""
        return cls.from_state(checkpoint.metadata_in(checkpoint.load(content)))

    def heads(self, tasks: int) -> Ids:
        """Return the task that first had each class of the first `tasks` tasks."""
        return np.array([*first_tasks(self.task_classes[:tasks]).values()])

    def labels_of(self, dataset: Dataset) -> Ids:
        """Return each node's class as the model numbers it, or -1 if the model lacks that class."""
        number = {name: label for label, name in enumerate(self.classes)}
        return np.array([*(number.get(name, -1) for name in dataset.class_names), -1])[
            dataset.labels
        ]

    def stream_order(self) -> Ids:
        """Return the nodes' indices in the order in which a method's graphs number them."""
        kept = np.flatnonzero(self.present & (self.task_of != DROPPED))
        return kept[np.argsort(self.task_of[kept], kind="stable")]

    def as_state(self) -> dict[str, Any]:
        """Return the metadata as text and tensors, for a checkpoint."""
        facts = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        facts |= {"columns": vars(self.columns), "batch_ends": self.node_index.batch_ends}
        arrays = {
            **self.node_index.hashes._asdict(),
            "task_of": self.task_of.astype(np.int32),
            "role_of": self.role_of,
            "at_hand": self.present,
        }
        return {"facts": json.dumps(facts)} | {k: torch.from_numpy(v) for k, v in arrays.items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the metadata from the result of `as_state`."""
        facts = json.loads(state["facts"])
        hashes = NodeHashes(state["ids"].numpy(), state["contents"].numpy())
        return cls(
            **{name: facts[name] for name in _PLAIN_FIELDS},
            columns=Columns(**facts["columns"]),
            node_index=NodeIndex(hashes, facts["batch_ends"]),
            task_of=state["task_of"].numpy().astype(np.int64),
            role_of=state["role_of"].numpy(),
            present=state["at_hand"].numpy(),
        )


_PLAIN_FIELDS = ("classes", "task_classes", "tasks", "leftover", "axes")
