"""Wrong labels, a long tail of classes, and random edges."""

from dataclasses import replace

import numpy as np
import pytest

from engine.config.resolution import resolve
from engine.contract.graphs import synthetic_graph, tampered
from engine.errors import UsageError
from engine.scenario.fingerprint import comparable_axes
from engine.scenario.plan import Role
from engine.scenario.planning import plan_tasks
from engine.scenario.stream import Stream
from tests.support.graphs import edges_of, stream_of

GRAPH = synthetic_graph(200)
NOISY = {"label_noise": 0.3, "imbalance": 10, "edge_noise": 0.3}
SCENARIOS = [
    {"setting": "class"},
    {"setting": "task", "graph": "isolated"},
    {"setting": "time", "graph": "strict"},
    {"setting": "domain", "split": "public"},
    {"protocol": "few-shot"},
    {"protocol": "online"},
]


def planned(**axes):
    protocol = resolve({"method": "bare", **axes}).protocol
    return protocol, plan_tasks(GRAPH, protocol, 0)


def given(stream, history=False):
    """Return the training and the validation labels of all tasks, as a method gets them."""
    tasks = [stream.task(2, True)] if history else [stream.task(task) for task in range(3)]
    parts = [task.train for task in tasks], [task.validation for task in tasks]
    return [np.concatenate([each.labels for each in part]) for part in parts]


@pytest.mark.parametrize(("key", "off"), [("label_noise", 0), ("imbalance", 1), ("edge_noise", 0)])
def test_an_axis_is_in_the_fingerprint_only_when_it_is_on(key, off):
    def axes(**values):
        return comparable_axes(GRAPH, *planned(**values))

    assert key not in axes(**{key: off})
    assert axes(**{key: NOISY[key]}) == axes() | {key: NOISY[key]}


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_the_tasks_and_the_test_labels_are_those_of_the_clean_run(scenario):
    clean, noisy = stream_of(GRAPH, **scenario), stream_of(GRAPH, **scenario, **NOISY)
    assert np.array_equal(clean.dataset_nodes, noisy.dataset_nodes)
    assert np.array_equal(clean.task_of, noisy.task_of)
    assert np.array_equal(is_test := clean.role_of == Role.TEST, noisy.role_of == Role.TEST)
    assert np.array_equal(clean.labels[is_test], noisy.labels[is_test])
    assert clean.dataset_classes == noisy.dataset_classes
    for task in range(len(clean) if "online" in scenario.values() else 0):
        assert clean.steps(task) == noisy.steps(task)


@pytest.mark.parametrize("scenario", SCENARIOS[:4], ids=str)
def test_training_and_validation_labels_are_wrong_at_the_stated_rate(scenario):
    clean, low, high = (stream_of(GRAPH, **scenario, label_noise=p) for p in (0, 0.2, 0.4))
    for true, few, many, again in zip(
        *map(given, (clean, low, high)), given(high, True), strict=True
    ):
        assert np.mean(many != true) == pytest.approx(0.4, abs=0.08)
        assert (few != true).any() and np.array_equal(few[few != true], many[few != true])
        assert np.array_equal(many, again)
    for task in map(high.task, range(3)):
        assert set(task.train.labels) | set(task.validation.labels) == set(task.classes)
    other_seed = Stream(GRAPH, *planned(**scenario, label_noise=0.4), seed=1)
    assert not np.array_equal(given(other_seed)[0], given(high)[0])


def test_a_wrong_label_in_a_stream_is_of_a_class_that_has_arrived():
    clean, noisy = (stream_of(GRAPH, protocol="online", label_noise=p) for p in (0, 0.3))
    wrong = []
    for step in (step for task in range(len(clean)) for step in clean.steps(task)):
        if task := noisy.step(step):
            assert task.train.labels.max() < step.seen
            wrong += list(task.train.labels != clean.step(step).train.labels)
    assert np.mean(wrong) == pytest.approx(0.3, abs=0.06)


def test_label_noise_needs_a_task_of_two_classes():
    with pytest.raises(UsageError, match="no task has two classes"):
        planned(classes_per_task=1, label_noise=0.1)
    assert "leaves task 2 alone" in planned(sizes=[2, 1, 3], label_noise=0.1)[1].notes[-1]


def test_imbalance_is_the_ratio_of_the_largest_class_to_the_smallest():
    full, ten, fifty = (planned(imbalance=ratio)[1].role_of for ratio in (1, 10, 50))
    largest = np.bincount(GRAPH.labels[full == Role.TRAIN]).max()
    train, validation = (np.bincount(GRAPH.labels[ten == r]) for r in (Role.TRAIN, Role.VALIDATION))
    assert sorted(train) == np.geomspace(largest / 10, largest, 6).round().tolist()
    assert validation == pytest.approx(train / 3, abs=1.5)
    assert (ten[fifty == Role.TRAIN] == Role.TRAIN).all()
    assert planned(imbalance=1e9)[1].describe(GRAPH)[2]["train"] >= 2


def test_edge_noise_moves_its_share_of_each_graphs_edges():
    clean, noisy = stream_of(GRAPH), stream_of(GRAPH, edge_noise=0.3)
    for task in range(3):
        before, after = (set(edges_of(each.graph_so_far(task))) for each in (clean, noisy))
        assert len(after) == pytest.approx(len(before), rel=0.02)
        assert len(after - before) / len(after) == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("graph", ["evolving", "isolated", "strict"])
def test_edge_noise_shows_nothing_of_hidden_nodes(graph):
    protocol, plan = planned(graph=graph, edge_noise=0.5)
    hidden = (plan.task_of > 1) | ((plan.role_of != Role.TRAIN) & (graph == "strict"))
    other = tampered(GRAPH, hidden, hidden)
    first, second = (Stream(each, protocol, plan, 0).task(1).graph for each in (GRAPH, other))
    assert edges_of(first) == edges_of(second)


def test_a_moved_edge_keeps_its_time():
    ends = GRAPH.graph.ends()
    timed = replace(GRAPH, edge_time=((ends[0] + ends[1]) % 3).astype(float))
    clean, noisy = (stream_of(timed, setting="time", edge_noise=p) for p in (0, 1))
    for task in range(3):
        before, after = clean.graph_so_far(task), noisy.graph_so_far(task)
        assert after.edge_count == pytest.approx(before.edge_count, rel=0.03)
        assert len(set(edges_of(before)) & set(edges_of(after))) < before.edge_count / 10
