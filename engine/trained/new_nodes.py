"""The labelled nodes of a graph that a model has not learnt yet, and the tasks that they make."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from engine.config.run import RunConfig
from engine.data.graph import UNLABELLED, Dataset, Ids
from engine.errors import NothingToLearnError
from engine.scenario.checks import outdated_note
from engine.scenario.fingerprint import comparable_axes, fingerprint
from engine.scenario.plan import DROPPED, Plan, Role
from engine.scenario.planning import may_be_learnt, plan_new_tasks
from engine.scenario.protocol import Protocol
from engine.trained.merge_graphs import MatchedGraph
from engine.training.metadata import ModelMetadata
from engine.training.node_index import UNKNOWN


@dataclass(frozen=True, eq=False)
class NewNodes:
    """The nodes of `source` that continue the model which `parent` describes."""

    parent: ModelMetadata
    given: Dataset
    """The graph as it was loaded."""
    source: MatchedGraph
    labels: Ids
    """The data set's labels for the new nodes, and `UNLABELLED` for all others."""
    notes: list[str]
    corrected: Ids
    """The indices of the old nodes whose label an update has changed."""
    removed: Ids
    """The indices of the old nodes that an update has removed."""

    @classmethod
    def find(cls, parent: ModelMetadata, dataset: Dataset, config: RunConfig) -> Self:
        """Find the new nodes in `dataset`, or raise `NothingToLearnError` if it has none."""
        assert config.lineage
        name, protocol, notes = config.run.dataset, config.protocol, list[str]()
        source = MatchedGraph.find(parent, dataset, name, notes, way := config.lineage.match_nodes)
        indices, labelled = source.indices, dataset.labels != UNLABELLED
        met = (indices != UNKNOWN) & (parent.task_of[indices] != DROPPED)
        had_label = met & (parent.role_of[indices] != Role.UNSCORED)
        corrected, removed = np.zeros_like(met), indices[:0]
        if way == "update":
            corrected = (
                had_label & labelled & ~parent.could_have(indices, parent.labels_of(dataset))
            )
            removed = np.setdiff1d(parent.node_index.latest_indices(), indices)
            if (parent.label_of[indices[had_label]] < 0).any():
                notes.append(
                    "The model is from ngil 0.1.0, so a label that was corrected to another class "
                    "of the same task is not learnt again."
                )
        learned = had_label & ~corrected
        if old := np.count_nonzero(met & ~(labelled & ~learned)):
            notes.append(f"Nodes of earlier tasks in {name}: {old:,}, not learned again.")

        fresh, why = labelled & ~learned, "it has no labelled node that the model has not seen"
        withheld = met & ~had_label & (parent.label_of[indices] != UNLABELLED)
        fresh &= may_be_learnt(dataset, withheld, protocol, config.run.seed)
        if protocol.has_heads and (recurring := fresh & (parent.labels_of(dataset) >= 0)).any():
            fresh &= ~recurring
            why = "its new nodes are all of old classes, and with setting=task no class recurs"
            notes.append(
                f"New nodes of old classes ({recurring.sum():,}) join the graph unlabelled: with "
                "setting=task no class recurs."
            )
        labels = np.where(fresh, dataset.labels, UNLABELLED)
        new = cls(parent, dataset, source, labels, notes, indices[corrected], removed)
        if not fresh.any():
            way_on = "Give the next batch as --dataset."
            raise new._nothing(name, why, "" if way == "update" else way_on)
        if not (fresh & ~(corrected & (parent.role_of[indices] != Role.TRAIN))).any():
            raise new._nothing(name, "only labels of validation and test nodes are new")
        return new

    def _nothing(self, name: str, why: str, way_on: str = "") -> NothingToLearnError:
        parts = (
            f"There is nothing to learn from {name}: {why}.",
            way_on,
            outdated_note(self.outdated),
        )
        return NothingToLearnError(" ".join(filter(None, parts)))

    @property
    def outdated(self) -> dict[str, int]:
        """How many of the `corrected` and of the `removed` nodes the model was trained on."""
        is_trained = (self.parent.role_of == Role.TRAIN) & (self.parent.task_of != DROPPED)
        kinds = {"corrected": self.corrected, "removed": self.removed}
        return {kind: int(is_trained[nodes].sum()) for kind, nodes in kinds.items()}

    @property
    def class_count(self) -> int:
        """The number of classes among the new nodes."""
        return len(np.unique(self.labels[self.labels != UNLABELLED]))

    def add_tasks(self, protocol: Protocol, seed: int) -> tuple[ModelMetadata, MatchedGraph]:
        """Return the updated model metadata, and the graph with each node's index in it."""
        parent, dataset = self.parent, self.source.dataset
        is_old = (self.source.indices != UNKNOWN) & (self.labels == UNLABELLED)
        new = replace(dataset, labels=self.labels)
        roles = np.where(
            np.isin(self.source.indices, self.corrected),
            parent.role_of[self.source.indices],
            Role.UNSCORED,
        )
        own, plan = plan_new_tasks(new, is_old, roles.astype(np.int8), protocol, seed)
        indices = parent.node_index.extended(self.source.indices)
        node_index = parent.node_index.updated(self.given, dataset, indices)

        added = 0, len(node_index) - len(parent.node_index)
        task_of = np.pad(parent.task_of, added, constant_values=DROPPED)
        role_of = np.pad(parent.role_of, added, constant_values=Role.UNSCORED)
        # A node that an earlier task showed without a label moves here once it has one.
        is_labelled = plan.role_of != Role.UNSCORED
        arriving = (plan.task_of != DROPPED) & (is_labelled | (task_of[indices] == DROPPED))
        task_of[indices[arriving]] = plan.task_of[arriving] + len(parent.tasks)
        role_of[indices[arriving]] = plan.role_of[arriving]
        arrival = None if parent.arrival is None else np.pad(parent.arrival, added)
        if arrival is not None and plan.arrival is not None:
            arrival[indices[arriving]] = plan.arrival[arriving]

        tasks, known = plan.describe(own), set(parent.classes)
        if len(self.corrected) and not all(task["train"] for task in tasks):
            raise NothingToLearnError(
                "There is nothing to learn in one of the new tasks: only labels of its validation "
                "and test nodes are new."
            )
        if any(self.outdated.values()):
            tasks[0]["outdated"] = self.outdated
        named = dict.fromkeys(name for task in tasks for name in task["classes"])
        classes = [*parent.classes, *(name for name in named if name not in known)]
        number = {name: label for label, name in enumerate(classes)}
        numbered = [[number[name] for name in task["classes"]] for task in tasks]
        inherited = {"data": self.given.digest, "parent": fingerprint(parent.axes)}
        metadata = replace(
            parent,
            classes=classes,
            task_classes=parent.task_classes + numbered,
            tasks=parent.tasks + tasks,
            leftover=[own.class_names[label] for label in plan.leftover],
            axes=comparable_axes(own, protocol, plan) | inherited,
            node_index=node_index,
            task_of=task_of,
            role_of=role_of,
            label_of=np.pad(parent.label_of, added, constant_values=-1),
            present=np.pad(parent.present, added),
            arrival=arrival,
            edges_before=_edges_before(parent, plan),
            removed=tuple(sorted({*parent.removed, *self.removed.tolist()} - {*indices.tolist()})),
        )
        metadata.label_of[indices[arriving]] = metadata.labels_of(own)[arriving]
        return metadata, MatchedGraph(dataset, indices)


def _edges_before(parent: ModelMetadata, plan: Plan) -> list[float] | None:
    """Return the ends of the old and the new tasks' periods, of which none is after the next."""
    if not (parent.edges_before or plan.edges_before):
        return None
    old = parent.edges_before or [np.inf] * len(parent.tasks)
    new = plan.edges_before or [np.inf] * len(plan.classes)
    return [min(end, new[0]) for end in old] + new
