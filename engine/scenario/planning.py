"""Make a run's plan from the protocol's independent choices: the cut, the labels and the stream."""

import math
from dataclasses import replace

import numpy as np

from engine.data.graph import UNLABELLED, Dataset, Ids, Times
from engine.errors import UsageError
from engine.scenario.checks import tasks_text
from engine.scenario.cuts import cut_of
from engine.scenario.plan import DROPPED, Mask, Plan, Role
from engine.scenario.protocol import FOLDS, PUBLIC, Protocol
from engine.scenario.splits import (
    Roles,
    like_first_copy,
    public_split,
    with_few_labels,
    with_long_tail,
)
from engine.seeding import random_stream

_SCORED_POINTS, _FEWEST_FOR_FOLDS = 10, 10


def plan_tasks(dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
    """Cut `dataset` into tasks and split their nodes, as `protocol` and `seed` decide."""
    if not dataset.class_names:
        raise UsageError(
            "The graph has no labelled nodes, so there is nothing to learn. Give one that has "
            "some; `ngil predict` can label this one."
        )
    if protocol.split == FOLDS:
        return _cross_validated(dataset)
    dataset = _visible(dataset, protocol, seed)
    plan = cut_of(protocol).plan(dataset, protocol, seed)
    if protocol.keeps_copies_together and not protocol.reads("sizes"):
        # Such tasks are split one by one.
        plan = replace(plan, role_of=like_first_copy(dataset, plan.role_of, plan.task_of))
    if not dataset.graph.feature_count:
        plan.notes.append("The graph has no features, so each task computes structural ones.")
    return _completed(dataset, plan, protocol, seed, first_few_shot=1)


def _cross_validated(dataset: Dataset) -> Plan:
    """Return one task, in which every labelled node is a test node once."""
    labelled = dataset.labels != UNLABELLED
    classes = np.unique(dataset.labels[labelled]).tolist()
    if len(classes) < 2 or not max(len(classes), _FEWEST_FOR_FOLDS - 1) < labelled.sum():
        raise UsageError(
            f"The graph has {labelled.sum():,} labels in {len(classes):,} classes. fit needs "
            f"{_FEWEST_FOR_FOLDS} or more, two classes, and more labels than classes."
        )
    if not (dataset.graph.feature_count or dataset.graph.edge_count):
        raise UsageError("The graph has neither features nor edges. Import it with --prepare.")
    roles = np.where(labelled, Role.TEST, Role.UNSCORED).astype(np.int8)
    return Plan([classes], [], np.zeros(len(roles), np.int64), roles)


def plan_new_tasks(
    dataset: Dataset, is_old: Mask, old_roles: Roles, protocol: Protocol, seed: int
) -> tuple[Dataset, Plan]:
    """Plan the tasks that continue a model, as `Cut.plan_new_nodes` does.

    `old_roles` are those that the model's nodes have. A node that is learnt again keeps its own.
    """
    visible = _visible(dataset, protocol, seed)
    own, plan = cut_of(protocol).plan_new_nodes(visible, is_old, protocol, seed)
    had_role, is_scored = old_roles != Role.UNSCORED, plan.role_of != Role.UNSCORED
    roles = np.where(had_role, old_roles, plan.role_of)
    if protocol.keeps_copies_together:
        copied = like_first_copy(dataset, roles, np.where(had_role, -1, plan.task_of))
        roles = np.where(had_role, roles, copied)
    plan.role_of[is_scored] = roles[is_scored]
    if protocol.stream_batch:
        plan = replace(plan, task_of=np.where(is_old, DROPPED, plan.task_of))
    return own, _completed(own, plan, protocol, seed, first_few_shot=0)


def may_be_learnt(dataset: Dataset, withheld: Mask, protocol: Protocol, seed: int) -> Mask:
    """Return the nodes whose labels a continued run may use.

    `withheld` marks those that its parent had with a label, but neither trained on nor scored.
    """
    allowed = ~withheld if protocol.shots or protocol.imbalance > 1 else np.ones_like(withheld)
    if protocol.split == PUBLIC:
        allowed &= public_split(dataset, seed) != Role.UNSCORED
    if protocol.hide_test_labels:
        allowed &= public_split(dataset, seed) != Role.TEST
    return allowed


def may_be_trained_on(dataset: Dataset, old_roles: Roles, protocol: Protocol, seed: int) -> Mask:
    """Return the nodes that the protocol's split can make training nodes, beside `old_roles`."""
    if protocol.split == PUBLIC:
        return public_split(dataset, seed) == Role.TRAIN
    is_new = old_roles == Role.UNSCORED
    roles = np.where(is_new, Role.TRAIN, old_roles).astype(np.int8)
    if protocol.group_copies:
        roles = np.where(is_new, like_first_copy(dataset, roles, is_new.astype(np.int64)), roles)
    return roles == Role.TRAIN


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
        times = cut_of(protocol).times(dataset)
        plan = _as_stream(dataset, plan, times, protocol.stream_batch, seed)
    elif protocol.split == PUBLIC:
        _require_training_nodes(plan)
    if protocol.imbalance > 1:
        plan = with_long_tail(dataset, plan, protocol.imbalance, seed)
    single = [task for task, classes in enumerate(plan.classes) if len(classes) == 1]
    if protocol.label_noise and single and not protocol.stream_batch:
        why = "label_noise puts another class of the same task in a label's place"
        if len(single) == len(plan.classes):
            raise UsageError(f"{why}, and no task has two classes. Make larger tasks.")
        plan.notes.append(f"{why}, so it leaves {tasks_text(single)} alone.")
    return plan


def _require_training_nodes(plan: Plan) -> None:
    trained = np.unique(plan.task_of[plan.role_of == Role.TRAIN]).tolist()
    if untrained := set(range(len(plan.classes))) - set(trained):
        raise UsageError(
            f"The graph's own split has no training node in {tasks_text(untrained)}. Make fewer "
            "and larger tasks, or use a random split, as in split=[60,20,20]."
        )


def _notes_on_public_split(dataset: Dataset, plan: Plan, seed: int) -> list[str]:
    notes, count = [], 0 if dataset.masks is None else len(dataset.masks)
    if count > 1:
        notes.append(f"Seed {seed} takes split {seed % count + 1} of the graph's {count}.")
    outside = (dataset.labels != UNLABELLED) & (public_split(dataset, seed) == Role.UNSCORED)
    if outside := np.count_nonzero(outside & (plan.task_of != DROPPED)):
        notes.append(f"Nodes outside the public split ({outside:,}) are in the graph, unscored.")
    return notes


def _as_stream(dataset: Dataset, plan: Plan, times: Times | None, batch: int, seed: int) -> Plan:
    """Put the nodes of `plan` in one stream, and cut that into ten tasks of whole steps.

    The stream goes through the tasks of `plan`, and within each by `times` and then at random.
    The new tasks only say when the model is scored, and no method is told of them.
    """
    kept = np.flatnonzero(plan.task_of != DROPPED)
    shuffled = kept[random_stream(seed, "stream").permutation(len(kept))]
    keys = [key[shuffled] for key in (times, plan.task_of) if key is not None]
    order = _after_a_training_node(dataset, plan, shuffled[np.lexsort(keys)])

    steps = math.ceil(len(order) / batch)
    count = min(_SCORED_POINTS, steps)
    parts = np.split(order, [batch * (steps * part // count) for part in range(1, count)])
    task_of, arrival, classes = plan.task_of.copy(), np.zeros_like(plan.task_of), []
    arrival[order] = np.arange(len(order))
    for task, nodes in enumerate(parts):
        task_of[nodes] = task
        labels = dataset.labels[nodes[plan.role_of[nodes] != Role.UNSCORED]]
        classes.append(list(dict.fromkeys(labels.tolist())))
    note = (
        f"Nodes arrive {batch:,} at a time, in {steps:,} steps. Each of the {count} tasks is a "
        "part of that stream, after which the model is scored."
    )
    in_parts = Plan(classes, plan.leftover, task_of, plan.role_of, notes=[*plan.notes, note])
    return replace(in_parts, arrival=arrival, before_stream=plan)


def _after_a_training_node(dataset: Dataset, plan: Plan, order: Ids) -> Ids:
    """Delay each held-out node until its class has had a training node, and so has an output."""
    labels, roles = dataset.labels[order], plan.role_of[order]
    places, is_held_out = np.arange(len(order)), np.isin(roles, (Role.VALIDATION, Role.TEST))
    first = np.full(len(dataset.class_names), np.inf)
    np.minimum.at(first, labels[roles == Role.TRAIN], places[roles == Role.TRAIN])
    earliest = np.where(is_held_out, first[labels] + 0.5, 0)
    if np.isinf(earliest).any():
        raise UsageError(
            f"The class {dataset.class_names[labels[earliest.argmax()]]} has no training node, so "
            "an online run would never meet it. Use a random split, as in split=[60,20,20]."
        )
    return order[np.argsort(np.maximum(places, earliest), kind="stable")]
