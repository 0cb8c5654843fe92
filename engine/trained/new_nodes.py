"""The next batch: which of a graph's nodes a model has yet to learn, and their tasks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.data.graph import UNLABELLED, Dataset, Ids
from engine.errors import DataError
from engine.scenario.plan import DROPPED, Plan, Role, comparable_axes, fingerprint, plan_tasks
from engine.scenario.protocol import Protocol
from engine.trained.merge_graphs import Source
from engine.training.metadata import Card
from engine.training.node_index import UNKNOWN, Marks


@dataclass(frozen=True, eq=False)
class Batch:
    parent: Card
    source: Source
    labels: Ids
    """The data set's own, with none for the nodes that are not to be learned."""
    notes: list[str]

    @classmethod
    def find(cls, parent: Card, dataset: Dataset, name: str, setting: str) -> "Batch":
        notes: list[str] = []
        source = Source.find(parent, dataset, name, notes)
        places, labelled = source.places, dataset.labels != UNLABELLED
        met = (places != UNKNOWN) & (parent.task_of[places] != DROPPED)
        learned = met & (parent.role_of[places] != Role.UNSCORED)
        if met.any():
            notes.append(f"Nodes of earlier tasks in {name}: {met.sum():,}, not learned again.")

        fresh, why = labelled & ~learned, "it has no labelled node that the model has not met"
        if setting == "task" and (old := fresh & (parent.labels_of(dataset) >= 0)).any():
            fresh &= ~old
            why = "its new nodes are all of old classes, and with setting=task no class recurs"
            notes.append(
                f"New nodes of old classes ({old.sum():,}) join the graph unlabelled: with "
                "setting=task no class recurs."
            )
        if not fresh.any():
            raise DataError(
                f"There is nothing to learn from {name}: {why}. Give the next batch as --dataset."
            )
        return cls(parent, source, np.where(fresh, dataset.labels, UNLABELLED), notes)

    def as_one_task(self, setting: str) -> dict[str, Any]:
        """The axes that make one task of it."""
        return {"periods": 1} if setting == "time" else {"sizes": [len(self._classes())]}

    def taught(self, protocol: Protocol, seed: int, digest: str) -> tuple[Card, Source]:
        """The parent's card with this batch's tasks added, and the batch's places on it."""
        parent, dataset = self.parent, self.source.dataset
        own, plan = self._plan(protocol, seed)
        places = parent.roster.extended(self.source.places)
        roster = parent.roster.joined_by(Marks.of(dataset), places)

        added = 0, len(roster) - len(parent.roster)
        task_of = np.pad(parent.task_of, added, constant_values=DROPPED)
        role_of = np.pad(parent.role_of, added, constant_values=Role.UNSCORED)
        # A node that an earlier task showed without a label moves here once it has one.
        is_labelled = plan.role_of != Role.UNSCORED
        arriving = (plan.task_of != DROPPED) & (is_labelled | (task_of[places] == DROPPED))
        task_of[places[arriving]] = plan.task_of[arriving] + len(parent.tasks)
        role_of[places[arriving]] = plan.role_of[arriving]

        tasks, known = plan.describe(own), set(parent.classes)
        named = dict.fromkeys(name for task in tasks for name in task["classes"])
        classes = [*parent.classes, *(name for name in named if name not in known)]
        number = {name: label for label, name in enumerate(classes)}
        numbered = [[number[name] for name in task["classes"]] for task in tasks]
        inherited = {"data": digest, "parent": fingerprint(parent.axes)}
        card = replace(
            parent,
            classes=classes,
            task_classes=parent.task_classes + numbered,
            tasks=parent.tasks + tasks,
            leftover=[own.class_names[label] for label in plan.leftover],
            axes=comparable_axes(own, protocol, plan) | inherited,
            roster=roster,
            task_of=task_of,
            role_of=role_of,
            at_hand=np.pad(parent.at_hand, added),
        )
        return card, Source(dataset, places)

    def _classes(self) -> Ids:
        return np.unique(self.labels[self.labels != UNLABELLED])

    def _plan(self, protocol: Protocol, seed: int) -> tuple[Dataset, Plan]:
        """The batch as a data set of its own classes, and its tasks."""
        dataset, classes = replace(self.source.dataset, labels=self.labels), self._classes()
        if protocol.setting == "time":
            if (time := dataset.time) is not None:
                # Or the old nodes would stretch the first new period back to their own times.
                first = np.sort(time[self.labels != UNLABELLED])[0]
                is_old = (self.source.places != UNKNOWN) & (self.labels == UNLABELLED)
                dataset = replace(dataset, time=np.where(is_old, first, time))
            return dataset, plan_tasks(dataset, protocol, seed)
        labels = np.where(self.labels < 0, UNLABELLED, np.searchsorted(classes, self.labels))
        own = replace(dataset, labels=labels, class_names=[dataset.class_names[c] for c in classes])
        # A class is split by its number in the whole data set, as it would be in an unbroken run.
        whole = plan_tasks(dataset, Protocol(classes_per_task=1, split=protocol.split), seed)
        return own, replace(plan_tasks(own, protocol, seed), role_of=whole.role_of)
