"""Which labels a run has: a public split, and few shots."""

from dataclasses import replace

import numpy as np
import pytest

from engine.config.resolution import resolve
from engine.contract.graphs import synthetic_graph
from engine.errors import UsageError
from engine.scenario.fingerprint import comparable_axes
from engine.scenario.plan import Role
from engine.scenario.planning import plan_tasks
from tests.support.graphs import stream_of, synthetic

GRAPH = synthetic_graph()


def planned(dataset=GRAPH, seed=0, **axes):
    return plan_tasks(dataset, resolve({"method": "bare", **axes}).protocol, seed)


def axes_of(dataset, **axes):
    protocol = resolve({"method": "bare", **axes}).protocol
    return comparable_axes(dataset, protocol, plan_tasks(dataset, protocol, 0))


@pytest.mark.parametrize("setting", ["class", "task", "time", "domain"])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_seed_picks_a_public_split_in_order(setting, seed):
    roles, labelled = planned(seed=seed, split="public", setting=setting).role_of, GRAPH.labels >= 0
    for role, flag in ((Role.TRAIN, 1), (Role.VALIDATION, 2), (Role.TEST, 4)):
        assert np.array_equal(roles == role, labelled & (GRAPH.masks[seed % 2] == flag))


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        (None, "this graph has none"),
        (GRAPH.masks | 1, "more than one of its masks"),
        (GRAPH.masks & 3, "no test node"),
        (np.where(GRAPH.labels < 4, GRAPH.masks, 4).astype(np.uint8), "no training node in task 3"),
    ],
)
def test_a_public_split_that_cannot_work_is_refused(masks, cause):
    with pytest.raises(UsageError, match=cause):
        planned(replace(GRAPH, masks=masks), split="public")


def test_masks_and_domains_are_in_the_fingerprint_only_where_they_are_used():
    other = replace(GRAPH, masks=GRAPH.masks[::-1], domain=GRAPH.domain[::-1])
    assert axes_of(GRAPH) == axes_of(other) == axes_of(replace(GRAPH, masks=None, domain=None))
    for axes in ({"split": "public"}, {"protocol": "domain"}):
        assert axes_of(GRAPH, **axes) != axes_of(other, **axes)


@pytest.mark.parametrize(
    ("classes", "axes", "sizes"),
    [
        (7, {}, [3, 2, 2]),
        (15, {"base_classes": 5}, [5, 2, 2, 2, 2, 2]),
        (10, {"base_classes": 3, "classes_per_task": 3}, [3, 3, 4]),
        (10, {"base_classes": 3, "classes_per_task": 3, "leftover": "drop"}, [3, 3, 3]),
        (6, {"sizes": [4, 1, 1]}, [4, 1, 1]),
    ],
)
def test_few_shot_has_a_larger_first_task(classes, axes, sizes):
    plan = planned(synthetic(classes, 10), protocol="few-shot", **axes)
    assert [len(each) for each in plan.classes] == sizes


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        ({"base_classes": 6}, "base_classes = 6 needs 8 classes"),
        ({"base_classes": 2, "sizes": [2, 2]}, "Give sizes or base_classes"),
        ({"base_classes": 2, "setting": "time"}, "base_classes does not apply"),
        ({"base_classes": 0}, "auto, or a whole number from 1"),
        ({"shots": 0}, "greater than 0"),
    ],
)
def test_few_shot_refuses_what_cannot_work(axes, cause):
    with pytest.raises(UsageError, match=cause):
        planned(protocol="few-shot", **axes)


def test_few_shot_only_withholds_labels_of_later_tasks():
    dataset = synthetic(each=50)
    full, three, five = (planned(dataset, shots=shots).role_of for shots in (None, 3, 5))
    later = dataset.labels >= 2
    assert np.array_equal(five[~later], full[~later])
    assert np.array_equal(five == Role.TEST, full == Role.TEST)
    for role in (Role.TRAIN, Role.VALIDATION):
        assert np.bincount(dataset.labels[later & (five == role)]).tolist() == [0, 0, 5, 5, 5, 5]
        assert (five[three == role] == role).all() and (full[five == role] == role).all()


@pytest.mark.parametrize("graph", ["evolving", "constant", "isolated", "strict"])
def test_a_method_gets_the_shots_and_no_validation_label_of_a_new_class(graph):
    stream = stream_of(synthetic(each=50), protocol="few-shot", graph=graph)
    first, second, history = stream.task(0), stream.task(1), stream.task(2, history=True)
    assert (len(first.train), len(first.validation)) == (60, 20)
    assert (np.bincount(second.train.labels).tolist(), len(second.validation)) == ([0, 0, 5, 5], 0)
    assert (len(history.train), set(history.validation.labels)) == (80, {0, 1})


def test_few_shot_combines_with_domains():
    plan = planned(protocol="few-shot", setting="domain", shots=1)
    assert all(task["train"] <= len(task["classes"]) for task in plan.describe(GRAPH)[1:])


def test_the_defaults_for_ridge_leave_a_plugins_option_of_the_same_name(tmp_path):
    (tmp_path / "own.py").write_text(
        "from engine.methods.bare import Bare\n"
        "class Own(Bare):\n"
        "    class Options(Bare.Options):\n"
        "        penalty: float = 0.5\n"
    )
    configs = (
        resolve({"method": m, "protocol": "few-shot"}) for m in ("ridge", f"{tmp_path}/own.py")
    )
    assert [config.options.penalty for config in configs] == [30, 0.5]
