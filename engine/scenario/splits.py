"""Splitting nodes into training, validation and test nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.data.copies import copy_groups
from engine.data.graph import Dataset, Ids
from engine.errors import UsageError
from engine.scenario.plan import DROPPED, Mask, Plan, Role
from engine.scenario.protocol import Protocol
from engine.seeding import derive_seed, random_stream

Roles = NDArray[np.int8]
_ROLE_OF_MASK = {0: Role.UNSCORED, 1: Role.TRAIN, 2: Role.VALIDATION, 4: Role.TEST}


def split(
    dataset: Dataset,
    members: Mask,
    protocol: Protocol,
    seed: int,
    *task: int | str,
    groups: Ids | None = None,
) -> Roles:
    """Return the `Role` of every node. Those outside `members` are unscored.

    `task` names the random stream, for the settings in which each task is split separately. They
    pass the result of `_groups`, so that it is found once.
    """
    roles = np.full(len(members), Role.UNSCORED, np.int8)
    if isinstance(protocol.split, str):
        roles[members] = public_split(dataset, seed)[members]
        return roles
    groups = _groups(dataset, protocol) if groups is None else groups
    _, first, group = np.unique(groups[members], return_index=True, return_inverse=True)
    is_first = first[group] == np.arange(len(group))
    own = split_by_class(dataset.labels[members], protocol.split, seed, *task, counted=is_first)
    roles[members] = own[first[group]]
    return roles


def _groups(dataset: Dataset, protocol: Protocol) -> Ids:
    """Return a number for each node, which it shares with those that must get its role."""
    return copy_groups(dataset) if protocol.keeps_copies_together else np.arange(dataset.graph.size)


def like_first_copy(dataset: Dataset, roles: Roles, arrival: Ids) -> Roles:
    """Return `roles`, in which each scored node has that of its copy with the least `arrival`."""
    nodes = np.flatnonzero(roles != Role.UNSCORED)
    nodes, roles = nodes[np.argsort(arrival[nodes], kind="stable")], roles.copy()
    _, first, copy_of = np.unique(copy_groups(dataset)[nodes], True, True)
    roles[nodes] = roles[nodes[first]][copy_of]
    return roles


def split_each_task(
    dataset: Dataset, members: Mapping[Any, Mask], protocol: Protocol, seed: int
) -> tuple[list[list[int]], Roles]:
    """Split the `members` of each task separately. Return each task's classes, and all roles."""
    classes, roles = [], np.full(dataset.graph.size, Role.UNSCORED, np.int8)
    groups = _groups(dataset, protocol)
    for task, own in members.items():
        roles[own] = split(dataset, own, protocol, seed, task, groups=groups)[own]
        classes.append(np.unique(dataset.labels[own & (roles != Role.UNSCORED)]).tolist())
    return classes, roles


def public_split(dataset: Dataset, seed: int) -> Roles:
    """Return the `Role` of every node in the data set's own split. The seed picks among several."""
    if dataset.masks is None:
        raise UsageError(
            "split=public needs a split of the graph's own, and this graph has none. Import it "
            "with --split COLUMN, give its npz or Data a train_mask, a val_mask and a test_mask, "
            "each true or false for every node, or use a random split, as in split=[60,20,20]. "
            "For a named data set that was published with a split, "
            "`ngil data fetch NAME` adds it."
        )
    masks = dataset.masks[seed % len(dataset.masks)]
    if shared := np.count_nonzero(~np.isin(masks, list(_ROLE_OF_MASK))):
        raise UsageError(
            f"The graph's own split has nodes in more than one of its masks ({shared:,}). Give "
            "each node one role, or use a random split, as in split=[60,20,20]."
        )
    if not (masks == 4).any():
        raise UsageError(
            "The graph's own split has no test node. Give it a test_mask, or use a random split, "
            "as in split=[60,20,20]."
        )
    return np.array([_ROLE_OF_MASK.get(mask, -1) for mask in range(5)], np.int8)[masks]


def with_few_labels(dataset: Dataset, plan: Plan, shots: int, first: int, seed: int) -> Plan:
    """Leave each class `shots` training and `shots` validation nodes in each task from `first` on.

    The other training and validation nodes stay in the graph, unlabelled. The nodes that are kept
    with fewer shots are among those that are kept with more.
    """
    roles, scarce = plan.role_of.copy(), set()
    for label, role, nodes in _drawn(dataset, plan, first, seed, "shots"):
        roles[nodes[shots:]] = Role.UNSCORED
        if role == Role.TRAIN and len(nodes) < shots:
            scarce.add(label)
    note = f"Classes with fewer than {shots} training nodes in a task: {len(scarce):,}."
    return replace(plan, role_of=roles, notes=[*plan.notes, note] if scarce else [*plan.notes])


def with_long_tail(dataset: Dataset, plan: Plan, ratio: float, seed: int) -> Plan:
    """Withhold labels, so that the i-th largest of C classes has at most n · ratio^(−i / (C − 1)).

    n counts the largest class's training nodes, and i starts at 0. A class loses the same share of
    its training and validation nodes in each task, but never its last one there.
    """
    trained = np.flatnonzero((plan.role_of == Role.TRAIN) & (plan.task_of != DROPPED))
    classes, sizes = np.unique(dataset.labels[trained], return_counts=True)
    ties = [derive_seed(seed, "imbalance", dataset.class_names[label]) for label in classes]
    by_size = np.lexsort([np.array(ties), -sizes])
    most = sizes.max(initial=0) * ratio ** -np.linspace(0, 1, len(classes))
    share = dict(zip(classes[by_size].tolist(), most / sizes[by_size], strict=True))

    roles = plan.role_of.copy()
    for label, _, nodes in _drawn(dataset, plan.before_stream or plan, 0, seed, "imbalance"):
        roles[nodes[max(1, round(share.get(label, 1) * len(nodes))) :]] = Role.UNSCORED
    if plan.arrival is not None:
        # A class enters an online run with its first training node, as it does with all labels.
        trained = trained[np.argsort(plan.arrival[trained])]
        roles[trained[np.unique(dataset.labels[trained], return_index=True)[1]]] = Role.TRAIN
    left = np.unique(dataset.labels[trained[roles[trained] == Role.TRAIN]], return_counts=True)[1]
    note = (
        f"The imbalance leaves {left.sum():,} of {len(trained):,} training labels, from "
        f"{min(left, default=0):,} to {max(left, default=0):,} in a class."
    )
    return replace(plan, role_of=roles, notes=[*plan.notes, note])


def _drawn(
    dataset: Dataset, plan: Plan, first: int, seed: int, purpose: str
) -> Iterator[tuple[int, Role, Ids]]:
    """Yield each class's training and its validation nodes, shuffled, in each task from `first`."""
    for task in range(first, len(plan.classes)):
        nodes = np.flatnonzero(plan.task_of == task)
        for label, role in product(plan.classes[task], (Role.TRAIN, Role.VALIDATION)):
            own = nodes[(dataset.labels[nodes] == label) & (plan.role_of[nodes] == role)]
            rng = random_stream(seed, purpose, dataset.class_names[label], role.name)
            yield label, role, rng.permutation(own)


def split_by_class(
    labels: Ids, shares: list[float], seed: int, *task: int | str, counted: Mask | None = None
) -> Roles:
    """Return a `Role` for each of `labels`, dividing each class by the percentages in `shares`.

    Each class has its own random stream, so the order of the tasks does not change the split.
    Only the `counted` nodes are divided, if that is given.
    """
    roles = np.full(len(labels), Role.TRAIN, np.int8)
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    for label, members in enumerate(by_class):
        nodes = random_stream(seed, "split", label, *task).permutation(members)
        if not len(nodes := nodes if counted is None else nodes[counted[nodes]]):
            continue
        # A small class gives its first node to training and its second to test.
        test = min(max(1, round(len(nodes) * shares[Role.TEST] / 100)), len(nodes) - 1)
        validation = min(round(len(nodes) * shares[Role.VALIDATION] / 100), len(nodes) - 1 - test)
        roles[nodes[:test]] = Role.TEST
        roles[nodes[test : test + validation]] = Role.VALIDATION
    return roles
