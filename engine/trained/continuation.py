"""What a run goes through: its own data set's tasks or, if it continues another, both runs'."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from engine.config.run import Lineage, RunConfig
from engine.data.graph import Dataset, Ids
from engine.errors import DataError, UsageError
from engine.methods.catalog import load_method
from engine.methods.replay.memory import Stored, is_copy
from engine.scenario.plan import DROPPED, Plan, Role
from engine.trained.merge_graphs import Gathered, Source, gather
from engine.trained.new_nodes import Batch
from engine.training import checkpoint
from engine.training.metadata import Card


@dataclass(frozen=True, eq=False)
class Course:
    dataset: Dataset
    plan: Plan
    card: Card
    new_ids: Ids | None = None
    """For each node id of the checkpoint that the run starts from, its id now, or -1."""

    @classmethod
    def of(
        cls, config: RunConfig, dataset: Dataset, plan: Plan, resume: tuple[int, bytes] | None
    ) -> "Course":
        if not config.lineage:
            return cls(dataset, plan, Card.of(dataset, config.protocol, plan))
        if not resume:
            raise UsageError(f"This run needs the model of {config.lineage.parent} to start from.")
        return _continued(config, config.lineage, dataset, *resume)

    def renumber(self, memory: dict[str, Any]) -> None:
        """Make the node ids in a restored memory those of this run's graphs."""
        if self.new_ids is not None:
            for stored in _stored_by_id(memory):
                stored["nodes"] = torch.from_numpy(self.new_ids[stored["nodes"].numpy()])


def _continued(
    config: RunConfig, lineage: Lineage, dataset: Dataset, done: int, content: bytes
) -> Course:
    saved, name, notes = checkpoint.load(content), config.run.dataset, list[str]()
    before = Card.from_state(checkpoint.card_in(saved))
    if done == lineage.parent_tasks:
        batch = Batch.find(before, dataset, name, config.protocol.setting)
        card, source = batch.taught(config.protocol, config.run.seed, dataset.digest)
        notes += batch.notes
    else:
        card = replace(before, axes=before.axes | {"data": dataset.digest})
        source = Source.find(card, dataset, name, notes)
    gathered = gather(card, source, dataset.earlier)
    card = replace(card, at_hand=gathered.at_hand)

    id_of, order = np.full(len(card.roster), -1), card.stream_order()
    id_of[order] = np.arange(len(order))
    new_ids = id_of[before.stream_order()]
    remembered = [new_ids[stored["nodes"].numpy()] for stored in _stored_by_id(saved["memory"])]
    _check_memory(config, lineage, remembered)
    if load_method(config.run.method).needs_history:
        _check_history(config, lineage, _at_hand(card, gathered, Role.TRAIN))

    plan = _scoring_what_is_at_hand(card, gathered, lineage.parent_tasks, notes)
    if card.leftover:
        fate = "joined to the last task" if config.protocol.leftover == "join" else "dropped"
        notes.append(f"Leftover classes {fate}: {', '.join(card.leftover)}.")
    return Course(gathered.dataset, replace(plan, notes=notes), card, new_ids)


def _stored_by_id(state: Any) -> Iterator[Stored]:
    if isinstance(state, dict) and torch.is_tensor(state.get("nodes")) and "labels" in state:
        if not is_copy(state):
            yield state
    elif isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _stored_by_id(part)


def _at_hand(card: Card, gathered: Gathered, role: Role) -> list[tuple[int, int]]:
    """For each task, how many of its nodes in `role` are at hand with their label, of how many."""
    counts = (
        np.bincount(task_of[(role_of == role) & (task_of != DROPPED)], minlength=len(card.tasks))
        for task_of, role_of in (
            (gathered.plan.task_of, gathered.plan.role_of),
            (card.task_of, card.role_of),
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
            f"The memory of {lineage.parent} points into its old graph: it holds the ids of "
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


def _scoring_what_is_at_hand(card: Card, gathered: Gathered, old: int, notes: list[str]) -> Plan:
    """A few stray nodes would give an old task a score that is mere noise, so it needs most."""
    plan, unscored = gathered.plan, []
    for task, (found, total) in enumerate(_at_hand(card, gathered, Role.TEST)[:old]):
        if 2 * found <= total:
            unscored.append(task)
        elif found < total:
            notes.append(f"Task {task + 1} is scored on {found:,} of its {total:,} test nodes.")
    if unscored:
        numbers = ", ".join(str(task + 1) for task in unscored)
        notes.append(f"Old tasks that are not scored, as their test nodes are gone: {numbers}.")
    hidden = np.isin(plan.task_of, unscored) & (plan.role_of != Role.TRAIN)
    return replace(plan, role_of=np.where(hidden, Role.UNSCORED, plan.role_of).astype(np.int8))
