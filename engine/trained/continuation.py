"""Continue a trained model on new data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from engine.config.run import Lineage, RunConfig
from engine.data.graph import Dataset, Ids
from engine.errors import DataError, UsageError
from engine.methods.base import Method
from engine.methods.replay.memory import Stored, is_copy
from engine.scenario.plan import DROPPED, Plan, Role
from engine.trained.merge_graphs import MatchedGraph, MergedGraph, merge_graphs
from engine.trained.new_nodes import NewNodes
from engine.training import checkpoint
from engine.training.metadata import ModelMetadata
from engine.training.runner import Resume, Runner
from engine.training.task_loop import Setup


def runner_for(config: RunConfig, dataset: Dataset) -> Runner:
    """Return the runner of any config, whether or not it continues another run."""
    return (ContinuedRunner if config.lineage else Runner)(config, dataset)


class ContinuedRunner(Runner):
    """A run that starts from its parent's checkpoint, and goes through both runs' tasks."""

    _new_ids: Ids
    """For each node id in the checkpoint, its id in this run's graphs, or -1 if it is gone."""
    _outdated: Ids
    """The ids in the checkpoint of the nodes that an update has corrected or removed."""

    def setup(self, resume: Resume | None) -> Setup:
        """Return the merged graph, and the parent's tasks followed by the new ones."""
        config, lineage, dataset = self.config, self.config.lineage, self.dataset
        assert lineage
        if not resume:
            raise UsageError(f"This run needs the model of {lineage.parent} to start from.")
        saved, name, notes = checkpoint.load(resume[1]), config.run.dataset, list[str]()
        before = ModelMetadata.from_state(checkpoint.metadata_in(saved))
        if resume[0] == lineage.parent_tasks:
            new = NewNodes.find(before, dataset, config)
            metadata, source = new.add_tasks(config.protocol, config.run.seed)
            notes += new.notes
            outdated = np.append(new.revisions.corrected, new.revisions.removed)
        else:
            outdated = np.zeros(0, np.int64)
            metadata = replace(before, axes=before.axes | {"data": dataset.digest})
            source = MatchedGraph.find(metadata, dataset, name, notes)
        merged = merge_graphs(metadata, source, dataset.earlier)
        if resume[0] > lineage.parent_tasks and (merged.present != before.present).any():
            raise DataError(
                "The old nodes that this run found are no longer the same. Put its ancestors' "
                "graphs back as they were, or start over with `ngil rerun`."
            )
        metadata = replace(metadata, present=merged.present)

        id_of, order = np.full(len(metadata.node_index), -1), metadata.stream_order()
        id_of[order] = np.arange(len(order))
        self._new_ids = id_of[before.stream_order()]
        self._outdated = np.flatnonzero(np.isin(before.stream_order(), outdated))
        if dropped := _drop_nodes(saved["memory"], self._outdated):
            notes.append(f"Corrected or removed nodes that leave the memory: {dropped:,}.")
        stored = [self._new_ids[each["nodes"].numpy()] for each in _node_ids_in(saved["memory"])]
        _check_memory(config, lineage, stored)
        # What an update has removed is not missing.
        if self.method_class.needs_history and lineage.match_nodes != "update":
            _check_history(config, lineage, _count_present(metadata, merged, Role.TRAIN))
        plan = _plan_for_present_nodes(metadata, merged, lineage.parent_tasks, notes)
        if metadata.leftover:
            notes.append(config.protocol.leftover_note(metadata.leftover))
        ids = [each or "" for each in merged.node_ids(np.arange(len(merged.present)))]
        joined = replace(merged.dataset, synthetic=dataset.synthetic, node_ids=ids)
        return Setup(joined, replace(plan, notes=notes), metadata)

    def restore(self, method: Method, content: bytes) -> None:
        """Load the checkpoint, and renumber the node ids in its memory for this run's graphs."""
        super().restore(method, content)
        _drop_nodes(method.memory, self._outdated)
        for stored in _node_ids_in(method.memory):
            stored["nodes"] = torch.from_numpy(self._new_ids[stored["nodes"].numpy()])


def _node_ids_in(state: Any) -> Iterator[Stored]:
    """Yield each part of a method's memory that refers to nodes by id."""
    if isinstance(state, dict) and torch.is_tensor(state.get("nodes")) and "labels" in state:
        if not is_copy(state):
            yield state
    elif isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _node_ids_in(part)


def _drop_nodes(memory: dict[str, Any], nodes: Ids) -> int:
    """Take `nodes` out of the parts of `memory` that refer to them by id, and count them."""
    dropped = 0
    for stored in _node_ids_in(memory):
        kept = torch.from_numpy(~np.isin(stored["nodes"].numpy(), nodes))
        dropped += int((~kept).sum())
        for key, part in stored.items():
            if torch.is_tensor(part) and part.shape[:1] == kept.shape:
                stored[key] = part[kept]
    if dropped and isinstance(buffers := memory.get("buffers"), list):
        buffers[:] = [each for each in buffers if len(each["nodes"])]
    return dropped


def _count_present(
    metadata: ModelMetadata, merged: MergedGraph, role: Role
) -> list[tuple[int, int]]:
    """Return, for each task, how many of its nodes in `role` were found with a label, and of how
    many.
    """
    counts = (
        np.bincount(
            task_of[(role_of == role) & (task_of != DROPPED)], minlength=len(metadata.tasks)
        )
        for task_of, role_of in (
            (merged.plan.task_of, merged.plan.role_of),
            (metadata.task_of, metadata.role_of),
        )
    )
    return list(zip(*(each.tolist() for each in counts), strict=True))


def _gone(config: RunConfig, lineage: Lineage) -> str:
    names = ", ".join(name for name, _ in lineage.earlier())
    return (
        f"not in {config.run.dataset}, and the old data ({names}) is gone or changed. Put it back, "
        "or give a graph that holds the old nodes too"
    )


def _check_memory(config: RunConfig, lineage: Lineage, stored: list[Ids]) -> None:
    if missing := sum(np.count_nonzero(ids < 0) for ids in stored):
        raise DataError(
            f"The memory of {lineage.parent} needs its old graph: it holds the ids of "
            f"{sum(map(len, stored)):,} nodes, of which {missing:,} are {_gone(config, lineage)}. "
            "A model trained with --set graph=isolated stores copies, and needs no old graph."
        )


def _check_history(config: RunConfig, lineage: Lineage, counts: list[tuple[int, int]]) -> None:
    for task, (found, total) in enumerate(counts[: lineage.parent_tasks], 1):
        if found < total:
            raise DataError(
                f"{config.run.method} trains on all labels so far, and {total - found:,} of task "
                f"{task}'s {total:,} training nodes are, with their labels, "
                f"{_gone(config, lineage)}."
            )


def _plan_for_present_nodes(
    metadata: ModelMetadata, merged: MergedGraph, old: int, notes: list[str]
) -> Plan:
    """Leave an old task unscored unless most of its test nodes were found, as a few give only
    noise.
    """
    plan, unscored = merged.plan, []
    for task, (found, total) in enumerate(_count_present(metadata, merged, Role.TEST)[:old]):
        if 2 * found <= total:
            unscored.append(task)
        elif found < total:
            notes.append(f"Task {task + 1} is scored on {found:,} of its {total:,} test nodes.")
    if unscored:
        numbers = ", ".join(str(task + 1) for task in unscored)
        notes.append(f"Old tasks that are not scored, as their test nodes are gone: {numbers}.")
    hidden = np.isin(plan.task_of, unscored) & (plan.role_of != Role.TRAIN)
    return replace(plan, role_of=np.where(hidden, Role.UNSCORED, plan.role_of).astype(np.int8))
