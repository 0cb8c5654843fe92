"""Splitting nodes into training, validation and test nodes."""

import numpy as np
from numpy.typing import NDArray

from engine.data.graph import Ids
from engine.scenario.plan import Role
from engine.seeding import random_stream


def split_by_class(labels: Ids, shares: list[float], seed: int, *period: int) -> NDArray[np.int8]:
    """Return a `Role` for each of `labels`, dividing each class by the percentages in `shares`.

    Each class has its own random stream, so the order of the tasks does not change the split.
    """
    roles = np.full(len(labels), Role.TRAIN, np.int8)
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    for label, members in enumerate(by_class):
        if not len(members):
            continue
        nodes = random_stream(seed, "split", label, *period).permutation(members)
        # A small class gives its first node to training and its second to test.
        test = min(max(1, round(len(nodes) * shares[Role.TEST] / 100)), len(nodes) - 1)
        validation = min(round(len(nodes) * shares[Role.VALIDATION] / 100), len(nodes) - 1 - test)
        roles[nodes[:test]] = Role.TEST
        roles[nodes[test : test + validation]] = Role.VALIDATION
    return roles
