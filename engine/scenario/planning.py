"""Make a run's plan from the protocol's independent choices: the cut, the labels and the stream."""

from dataclasses import replace

import numpy as np

from engine.data.graph import UNLABELLED, Dataset
from engine.errors import UsageError
from engine.scenario.checks import tasks_text
from engine.scenario.online import as_stream
from engine.scenario.plan import DROPPED, Mask, Plan, Role
from engine.scenario.protocol import PUBLIC, Protocol
from engine.scenario.splits import public_split, with_few_labels


def plan_tasks(dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
    """Cut `dataset` into tasks and split their nodes, as `protocol` and `seed` decide."""
    if not dataset.class_names:
        raise UsageError(
            "The graph has no labelled nodes, so there is nothing to learn. Give one that has "
            "some; `ngil predict` can label this one."
        )
    dataset = _visible(dataset, protocol, seed)
    plan = protocol.cut.plan(dataset, protocol, seed)
    if not dataset.graph.feature_count:
        plan.notes.append("The graph has no features, so each task computes structural ones.")
    return _completed(dataset, plan, protocol, seed, first_few_shot=1)


def plan_new_tasks(
    dataset: Dataset, is_old: Mask, was_trained: Mask, protocol: Protocol, seed: int
) -> tuple[Dataset, Plan]:
    """Plan the tasks that continue a model, as `Cut.plan_new_nodes` does.

    `was_trained` marks the training nodes that are learnt again, and so must not be held out.
    """
    own, plan = protocol.cut.plan_new_nodes(
        _visible(dataset, protocol, seed), is_old, protocol, seed
    )
    plan.role_of[was_trained & (plan.role_of != Role.UNSCORED)] = Role.TRAIN
    if protocol.stream_batch:
        plan = replace(plan, task_of=np.where(is_old, DROPPED, plan.task_of))
    return own, _completed(own, plan, protocol, seed, first_few_shot=0)


def may_be_learnt(dataset: Dataset, withheld: Mask, protocol: Protocol, seed: int) -> Mask:
    """Return the nodes whose labels a continued run may use.

    `withheld` marks those that its parent had with a label, but neither trained on nor scored.
    """
    allowed = ~withheld if protocol.shots else np.ones_like(withheld)
    if protocol.split == PUBLIC:
        allowed &= public_split(dataset, seed) != Role.UNSCORED
    if protocol.hide_test_labels:
        allowed &= public_split(dataset, seed) != Role.TEST
    return allowed


def may_be_trained_on(dataset: Dataset, protocol: Protocol, seed: int) -> Mask:
    """Return the nodes that the protocol's split can make training nodes."""
    if protocol.split == PUBLIC:
        return public_split(dataset, seed) == Role.TRAIN
    return np.ones(dataset.graph.size, bool)


def _visible(dataset: Dataset, protocol: Protocol, seed: int) -> Dataset:
    """Return `dataset`, without its test labels if they are hidden."""
    if not protocol.hide_test_labels:
        return dataset
    is_test = public_split(dataset, seed) == Role.TEST
    return replace(dataset, labels=np.where(is_test, UNLABELLED, dataset.labels))


def _completed(
    dataset: Dataset, plan: Plan, protocol: Protocol, seed: int, first_few_shot: int
) -> Plan:
    if protocol.split == PUBLIC:
        plan = replace(plan, notes=plan.notes + _notes_on_public_split(dataset, plan, seed))
    if protocol.shots:
        plan = with_few_labels(dataset, plan, protocol.shots, first_few_shot, seed)
    if protocol.stream_batch:
        return as_stream(dataset, plan, protocol.cut.times(dataset), protocol.stream_batch, seed)
    trained = np.unique(plan.task_of[plan.role_of == Role.TRAIN]).tolist()
    if protocol.split == PUBLIC and (untrained := set(range(len(plan.classes))) - set(trained)):
        raise UsageError(
            f"The graph's own split has no training node in {tasks_text(untrained)}. Make fewer "
            "and larger tasks, or use a random split, as in split=[60,20,20]."
        )
    return plan


def _notes_on_public_split(dataset: Dataset, plan: Plan, seed: int) -> list[str]:
    notes, count = [], 0 if dataset.masks is None else len(dataset.masks)
    if count > 1:
        notes.append(f"Seed {seed} takes split {seed % count + 1} of the graph's {count}.")
    outside = (dataset.labels != UNLABELLED) & (public_split(dataset, seed) == Role.UNSCORED)
    if outside := np.count_nonzero(outside & (plan.task_of != DROPPED)):
        notes.append(f"Nodes outside the public split ({outside:,}) are in the graph, unscored.")
    return notes
