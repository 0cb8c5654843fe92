"""What a checkpoint records about its model, so that the model can be used without its data."""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from engine.data.columns import Columns
from engine.data.graph import Dataset, Ids
from engine.data.history import numbered
from engine.evaluation.calibration import Calibration
from engine.scenario.fingerprint import comparable_axes
from engine.scenario.plan import DROPPED, Mask, Plan, TaskSummary, arrival_order, first_tasks
from engine.scenario.protocol import Protocol
from engine.training import checkpoint
from engine.training.node_index import NodeHashes, NodeIndex, pack_indices

_PLAIN_FIELDS = ("classes", "task_classes", "tasks", "leftover", "axes", "edges_before")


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
    """The task of each node in `node_index`. The next fields are indexed alike."""
    role_of: NDArray[np.int8]
    label_of: Ids
    """The class with which the node was learnt or scored, or -1 if that is not known."""
    present: NDArray[np.bool_]
    """Whether the node was in the run's graph."""
    arrival: Ids | None = None
    """In an online run, the node's place in the stream."""
    edges_before: list[float] | None = None
    removed: tuple[int, ...] = ()
    """The indices of the nodes that updates have removed from the run's graph."""
    stale: tuple[int, ...] = ()
    """The indices of the training nodes whose corrected label the protocol kept from the model."""
    calibration: Calibration | None = None
    """That of the checkpoint's model, in the whole graph, if one was fitted."""
    out_of_fold: tuple[torch.Tensor, ...] = ()
    """Of `fit`: the `Ranked` predictions for the labelled nodes, in the order of their indices."""

    @classmethod
    def of(cls, dataset: Dataset, protocol: Protocol, plan: Plan) -> Self:
        """Return the metadata of a run that has no parent."""
        arrival = {label: number for number, label in enumerate(first_tasks(plan.classes))}
        classes = [dataset.class_names[label] for label in arrival]
        return cls(
            columns=Columns.of(dataset),
            classes=classes,
            task_classes=[[arrival[label] for label in classes] for classes in plan.classes],
            tasks=plan.describe(dataset),
            leftover=[dataset.class_names[label] for label in plan.leftover],
            axes=comparable_axes(dataset, protocol, plan),
            node_index=NodeIndex.of(dataset),
            task_of=plan.task_of,
            role_of=plan.role_of,
            label_of=numbered(dataset, classes),
            present=np.ones(dataset.graph.size, bool),
            arrival=plan.arrival,
            edges_before=plan.edges_before,
        )

    @classmethod
    def in_checkpoint(cls, content: bytes) -> Self:
        """Read the metadata from the bytes of a checkpoint."""
        return cls.from_state(checkpoint.metadata_in(checkpoint.load(content)))

    def without_nodes(self) -> Self:
        """Return only what it takes to label new nodes. No node is known to the result."""
        tasks = [
            TaskSummary(
                classes=t["classes"], train=t["train"], validation=t["validation"], test=t["test"]
            )
            for t in self.tasks
        ]
        return type(self)(
            columns=self.columns,
            classes=self.classes,
            task_classes=self.task_classes,
            tasks=tasks,
            leftover=self.leftover,
            axes={},
            node_index=NodeIndex.empty(),
            task_of=np.zeros(0, np.int64),
            role_of=np.zeros(0, np.int8),
            label_of=np.zeros(0, np.int64),
            present=np.zeros(0, bool),
            calibration=self.calibration and self.calibration.without_nodes(),
        )

    def heads(self, tasks: int) -> Ids:
        """Return the task that first had each class of the first `tasks` tasks."""
        return np.array([*first_tasks(self.task_classes[:tasks]).values()])

    def labels_of(self, dataset: Dataset) -> Ids:
        """Return each node's class as the model numbers it, or -1 if the model lacks that class."""
        return numbered(dataset, self.classes)

    def in_task(self, indices: Ids, labels: Ids) -> Mask:
        """Return whether each label is a class of the task of the node at that index."""
        has_class = np.zeros((len(self.tasks) + 1, len(self.classes) + 1), bool)
        for task, classes in enumerate(self.task_classes):
            has_class[task, classes] = True
        return has_class[self.task_of[indices], labels]

    def could_have(self, indices: Ids, labels: Ids) -> Mask:
        """Return whether each node had that label or, if none is recorded, its task had it."""
        own = self.label_of[indices]
        return np.where(own >= 0, own == labels, self.in_task(indices, labels))

    def possible_classes(self, indices: Ids) -> list[int]:
        """Return the classes that any of these labelled nodes could have had."""
        own = self.label_of[indices]
        of_tasks = (self.task_classes[task] for task in np.unique(self.task_of[indices[own < 0]]))
        return sorted(set(np.unique(own[own >= 0]).tolist()).union(*of_tasks))

    def stream_order(self) -> Ids:
        """Return the nodes' indices in the order in which a method's graphs number them."""
        return arrival_order(np.where(self.present, self.task_of, DROPPED), self.arrival)

    def as_state(self) -> dict[str, Any]:
        """Return the metadata as text and tensors, for a checkpoint."""
        facts, index = {name: getattr(self, name) for name in _PLAIN_FIELDS}, self.node_index
        facts |= {"columns": vars(self.columns), "batch_ends": index.batch_ends}
        graphs = {key: b64encode(packed).decode() for key, packed in index.graphs.items()}
        facts |= {"batch_has_ids": index.batch_has_ids, "graphs": graphs}
        facts |= {"removed": self.removed, "stale": self.stale}
        arrays = {
            **index.hashes._asdict(),
            "task_of": self.task_of.astype(np.int32),
            "role_of": self.role_of,
            "label_of": self.label_of.astype(np.int32),
            "at_hand": self.present,
            **({} if self.arrival is None else {"arrival": self.arrival.astype(np.int32)}),
        }
        state = {"facts": json.dumps(facts)} | {k: torch.from_numpy(v) for k, v in arrays.items()}
        ranked = {"out_of_fold": self.out_of_fold} if self.out_of_fold else {}
        return state | ranked | (self.calibration.as_state() if self.calibration else {})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the metadata from the result of `as_state`."""
        state = _upgraded(state)
        facts = json.loads(state["facts"])
        hashes = NodeHashes(state["ids"].numpy(), state["contents"].numpy())
        graphs = {key: b64decode(text) for key, text in facts["graphs"].items()}
        return cls(
            **{name: facts[name] for name in _PLAIN_FIELDS},
            columns=Columns(**facts["columns"]),
            node_index=NodeIndex(hashes, facts["batch_ends"], facts["batch_has_ids"], graphs),
            task_of=state["task_of"].numpy().astype(np.int64),
            role_of=state["role_of"].numpy(),
            label_of=state["label_of"].numpy().astype(np.int64),
            present=state["at_hand"].numpy(),
            arrival=state["arrival"].numpy().astype(np.int64) if "arrival" in state else None,
            removed=tuple(facts["removed"]),
            stale=tuple(facts["stale"]),
            out_of_fold=state.get("out_of_fold", ()),
            calibration=Calibration.from_state(state) if "temperature" in state else None,
        )


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata of a checkpoint in the present form."""
    if "label_of" in state:
        return state
    # 0.1.0 recorded neither the nodes' labels, nor which nodes each graph had.
    facts, ids = json.loads(state["facts"]), state["ids"].numpy()
    rows = np.arange(len(ids))
    batches = pairwise([0, *facts["batch_ends"]])
    facts |= {
        # A graph is taken to have had no ids if its ids are its row numbers.
        "batch_has_ids": [bool((ids != rows)[start:end].any()) for start, end in batches],
        "graphs": {"unknown": b64encode(pack_indices(rows)).decode()},
        "edges_before": None,
        "removed": [],
        "stale": [],
    }
    return state | {"facts": json.dumps(facts), "label_of": torch.full((len(ids),), -1)}
