import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.config.resolution import resolve
from engine.data.graph import Dataset
from engine.errors import UsageError
from engine.scenario.fingerprint import comparable_axes, fingerprint
from engine.scenario.plan import DROPPED, Role
from engine.scenario.planning import plan_tasks
from tests.support.graphs import graph_of, seeded, synthetic

SEVEN = synthetic(classes=7, each=10)


def protocol(**axes):
    return resolve({"method": "bare", **axes}).protocol


def plan(seed=0, dataset=SEVEN, **axes):
    return plan_tasks(dataset, protocol(**axes), seed)


def stamp(seed=0, dataset=SEVEN, **axes):
    return fingerprint(comparable_axes(dataset, protocol(**axes), plan(seed, dataset, **axes)))


@pytest.mark.parametrize(
    ("axes", "classes", "leftover"),
    [
        ({}, [[0, 1], [2, 3], [4, 5, 6]], [6]),
        ({"leftover": "drop"}, [[0, 1], [2, 3], [4, 5]], [6]),
        ({"sizes": [1, 3, 3]}, [[0], [1, 2, 3], [4, 5, 6]], []),
        ({"sizes": [2, 2], "order": [6, 3], "leftover": "drop"}, [[6, 3], [0, 1]], [2, 4, 5]),
        ({"sizes": [1, 6], "order": ["class 4"]}, [[4], [0, 1, 2, 3, 5, 6]], []),
    ],
)
def test_tasks(axes, classes, leftover):
    planned = plan(**axes)
    assert (planned.classes, planned.leftover) == (classes, leftover)
    task_of = {label: task for task, members in enumerate(classes) for label in members}
    assert planned.task_of.tolist() == [task_of.get(label, DROPPED) for label in SEVEN.labels]


def test_the_seed_shuffles_classes_and_the_order_leaves_the_split_alone():
    assert plan(1, order="shuffle").classes == plan(1, order="shuffle").classes
    assert plan(1, order="shuffle").classes != plan(2, order="shuffle").classes
    assert (plan(1, order="shuffle").role_of == plan(1).role_of).all()
    assert (plan(1).role_of != plan(2).role_of).any()


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"classes_per_task": 8}, "needs 8 classes, and the graph has 7"),
        ({"sizes": [4, 4]}, "needs 8 classes"),
        ({"order": [1, 1]}, "twice"),
        ({"order": ["clas 4"]}, "Did you mean 'class 4'"),
    ],
)
def test_impossible_tasks(axes, message):
    with pytest.raises(UsageError, match=message):
        plan(**axes)


@settings(seeded, max_examples=40)
@given(st.lists(st.integers(1, 40), min_size=2, max_size=4), st.integers(0, 99))
def test_each_class_is_split_60_20_20(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    dataset = Dataset(graph_of([], len(labels)), labels, list("abcd")[: len(counts)])
    roles = plan(seed, dataset).role_of
    for label, count in enumerate(counts):
        found = np.bincount(roles[labels == label], minlength=3)
        assert found[Role.TRAIN] >= 1
        assert found[Role.TEST] >= (count > 1)
        assert np.abs(found - count * np.array([0.6, 0.2, 0.2])).max() < 1


def test_the_fingerprint_ignores_the_seed_extra_views_and_spelling():
    same = stamp(3), stamp(views=["3-hop"]), stamp(sizes=[2, 2, 3]), stamp(order=[0, 1])
    assert set(same) == {stamp()}
    assert stamp(1, order="shuffle") == stamp(2, order="shuffle")


def test_the_fingerprint_follows_the_data_and_each_axis():
    changes = [
        {},
        {"dataset": synthetic(classes=7, each=10, seed=1)},
        {"setting": "task"},
        {"graph": "strict"},
        {"view": "detached"},
        {"classes_per_task": 3},
        {"order": [1, 0]},
        {"order": "shuffle"},
        {"leftover": "drop"},
        {"split": [50, 20, 30]},
        {"average": "macro"},
    ]
    assert len({stamp(**change) for change in changes}) == len(changes)
