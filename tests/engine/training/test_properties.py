"""What holds for any config and any split. The examples are drawn from a fixed seed."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.config.grid import expand, parse_assignments
from engine.config.resolution import keys_of, resolve
from engine.data.graph import UNLABELLED, Dataset
from engine.data.options import DATA_KEYS
from engine.errors import UsageError
from engine.methods.catalog import BUILT_IN
from engine.scenario.plan import DROPPED, Role
from engine.scenario.planning import plan_tasks
from engine.scenario.presets import PRESETS
from engine.scenario.stream import Stream
from ngil_tui.common.text import value_text
from tests.support.graphs import graph_of, seeded

WORDS = st.sampled_from(
    ["auto", "full", "time", "task", "strict", "local", "3-hop", "gat", "csbm", "60/20/20"]
)
SCALARS = (
    st.sampled_from([0, 1, 2, 8, 0.5, 1.0, -1, 10**30, 1e308, 1e-320, True, False, None])
    | WORDS
    | st.floats()
    | st.text(max_size=4)
)
VALUES = SCALARS | st.lists(SCALARS, max_size=3)


@st.composite
def requests(draw):
    """A method and a preset, with a few of their keys set to anything."""
    method = draw(st.sampled_from(list(BUILT_IN)))
    keys = st.sampled_from(sorted((keys_of(method) | DATA_KEYS) - {"method"}))
    chosen = {
        "method": method,
        "protocol": draw(st.sampled_from(list(PRESETS))),
        "dataset": draw(st.sampled_from(["digits", "cora", "csbm"])),
    }
    return chosen | draw(st.dictionaries(keys, VALUES, max_size=2))


@pytest.mark.slow
@settings(seeded, max_examples=200)
@given(requests())
def test_a_config_is_refused_or_survives_being_stored(values):
    with suppress(UsageError):
        config = resolve(values).flat()
        stored = json.loads(json.dumps(config, allow_nan=False))
        try:
            assert repr(resolve(stored).flat()) == repr(config)
        except UsageError as error:
            raise AssertionError(error) from None


@pytest.mark.slow
@settings(seeded, max_examples=200)
@given(requests(), st.text("[],\"' =-~/.0e1a\0", max_size=8))
def test_any_typed_text_makes_runs_or_is_refused(values, text):
    *fixed, last = values
    typed = [f"{key}={value_text(values[key])}" for key in fixed]
    with suppress(UsageError):
        assert expand(parse_assignments([*typed, f"{last}={text}"]))


@settings(seeded, max_examples=60)
@given(
    st.lists(st.sampled_from(["bare", "er-random", "ridge"]), min_size=1, max_size=4),
    st.lists(st.integers(0, 3), min_size=1, max_size=4),
    st.lists(st.integers(1, 3), min_size=1, max_size=3),
)
def test_a_grid_has_each_distinct_run_once(methods, seeds, budgets):
    grid = {"method": [*methods, "er-random"], "seed": seeds, "budget": budgets}
    runs = [(c["method"], c["seed"], c.get("budget")) for c in (c.flat() for c in expand(grid))]
    assert len(runs) == len(set(runs))
    assert set(runs) == {
        (method, seed, budget if method == "er-random" else None)
        for method in grid["method"]
        for seed in seeds
        for budget in budgets
    }


@st.composite
def scenarios(draw):
    """A small graph, in part unlabelled and undated, with a protocol and a seed."""
    class_sizes = draw(st.lists(st.integers(1, 25), min_size=1, max_size=6))
    classes, seed = len(class_sizes), draw(st.integers(0, 2**32 - 1))
    rng = np.random.default_rng(seed)
    unlabelled = [UNLABELLED] * draw(st.integers(0, 5))
    labels = rng.permutation([*np.repeat(np.arange(classes), class_sizes), *unlabelled])
    time = rng.choice([2000, 2001, 2002, np.nan], len(labels))
    time[np.argmax(labels)] = 2001
    graph = graph_of(rng.integers(len(labels), size=(draw(st.integers(0, 80)), 2)), len(labels))
    test = draw(st.integers(1, 98))
    validation = draw(st.integers(0, 99 - test))
    axes = {
        "split": [100 - validation - test, validation, test],
        "graph": draw(st.sampled_from(["evolving", "constant", "isolated", "strict"])),
    }
    if draw(st.booleans()):
        axes |= {"setting": "time", "periods": draw(st.integers(1, 5))}
    else:
        axes |= {
            "classes_per_task": draw(st.integers(1, classes)),
            "order": draw(st.sampled_from(["label", "shuffle"])),
            "leftover": draw(st.sampled_from(["join", "drop"])),
        }
    dataset = Dataset(graph, labels, list("abcdef")[:classes], time)
    return dataset, resolve({"method": "bare", **axes}).protocol, seed


@settings(seeded, max_examples=100)
@given(scenarios())
def test_each_class_of_a_task_is_split_by_the_shares(scenario):
    dataset, protocol, seed = scenario
    plan, again = (plan_tasks(dataset, protocol, seed) for _ in range(2))
    assert (plan.role_of == again.role_of).all() and (plan.task_of == again.task_of).all()

    is_scored = dataset.labels != UNLABELLED
    if protocol.setting == "time":
        is_scored &= ~np.isnan(dataset.time)
    assert ((plan.role_of != Role.UNSCORED) == is_scored).all()
    dropped = plan.leftover if protocol.leftover == "drop" else []
    assert ((plan.task_of == DROPPED) == np.isin(dataset.labels, dropped)).all()

    for task, classes in enumerate(plan.classes):
        members = is_scored & (plan.task_of == task)
        assert classes and set(dataset.labels[members]) == set(classes)
        for label in classes:
            found = np.bincount(plan.role_of[members & (dataset.labels == label)], minlength=3)
            assert found[Role.TRAIN] >= 1 and found[Role.TEST] >= (found.sum() > 1)
            # Those two nodes, and rounding, are all that bends the shares.
            assert np.abs(found - found.sum() * np.array(protocol.split) / 100).max() < 2


@settings(seeded, max_examples=100)
@given(scenarios())
def test_a_task_shows_its_own_training_labels_and_no_later_node(scenario):
    dataset, protocol, seed = scenario
    plan = plan_tasks(dataset, protocol, seed)
    stream = Stream(dataset, protocol, plan, 0)
    for index in range(len(stream)):
        task, own = stream.task(index), plan.task_of == index
        # Each node's one feature is its number in the data set.
        shown = (task.graph.features @ np.arange(dataset.graph.size)).astype(int)
        trained = shown[task.train.nodes]
        assert sorted(trained) == np.flatnonzero(own & (plan.role_of == Role.TRAIN)).tolist()
        labels = np.array(stream.dataset_classes)[task.train.labels]
        assert (labels == dataset.labels[trained]).all()
        allowed = {
            "constant": plan.task_of != DROPPED,
            "evolving": (plan.task_of != DROPPED) & (plan.task_of <= index),
            "isolated": own,
            "strict": own & (plan.role_of == Role.TRAIN),
        }[protocol.graph]
        assert sorted(shown) == np.flatnonzero(allowed).tolist()
