"""Predicting, repeating and continuing under public splits, few shots, domains and streams."""

from dataclasses import replace

import numpy as np
import pytest

from engine.contract.graphs import synthetic_graph
from engine.data.imported import remove_imported, save_imported
from engine.data.pyg import to_data
from engine.errors import UsageError
from engine.methods.base import size_in_bytes
from engine.methods.joint import Joint
from ngil_tui import api
from tests.support.batches import last_row, named, part
from tests.support.graphs import edges_of

GRAPH = named(synthetic_graph(40))
NOISE = ("-s", "label_noise=0.3", "-s", "imbalance=4", "-s", "edge_noise=0.5")


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ("-s", "split=public"),
        ("--protocol", "few-shot"),
        ("--protocol", "domain"),
        ("--protocol", "online"),
        NOISE,
        ("--protocol", "online", *NOISE),
        (
            "--protocol",
            "online",
            "-s",
            "setting=domain",
            "-s",
            "shots=3",
            "-s",
            "memory_budget=9kB",
        ),
    ],
    ids=" ".join,
)
def test_a_run_predicts_its_last_row_and_its_config_repeats_it(ngil, learn, tmp_path, flags):
    run = learn(GRAPH, "ridge", "-s", "expansion=8", *flags)
    rows = ngil("predict", 1, "--split", "test", "--json").json
    assert last_row(rows, len(run["tasks"])) == run["matrix"][-1]
    (tmp_path / "run.toml").write_text(ngil("show", 1, "--config").out)
    again = ngil("run", "--config", tmp_path / "run.toml", "--json").json
    assert (again["fingerprint"], again["views"]) == (run["fingerprint"], run["views"])


def test_a_child_keeps_its_parents_noise_and_withheld_labels(ngil, learn, teach, monkeypatch):
    given, learn_task = [], Joint.learn
    monkeypatch.setattr(Joint, "learn", lambda m, t, c: (given.append(t), learn_task(m, t, c)))
    learn(part(GRAPH, [0, 1, 2, 3]), "joint", *NOISE)
    child = teach(1, part(GRAPH, range(6))).json
    assert child["tasks"][2]["classes"] == ["class 4", "class 5"]
    before, after = given[-2:]
    assert np.array_equal(after.train.labels[: len(before.train)], before.train.labels)
    assert edges_of(after.previous_graph) == edges_of(before.graph)
    rows = ngil("predict", 2, "--split", "test", "--json").json
    assert last_row(rows, 3) == child["matrix"][-1]


def test_a_few_shot_child_gets_few_shots_of_its_new_classes_alone(learn, teach):
    learn(part(GRAPH, [0, 1, 2, 3]), "ridge", "--protocol", "few-shot", "-s", "base_classes=2")
    child = teach(1, part(GRAPH, range(6))).json
    assert [task["train"] for task in child["tasks"][1:]] == [10, 10]
    assert child["tasks"][2]["classes"] == ["class 4", "class 5"]


@pytest.mark.parametrize(
    ("method", "budget", "kept"),
    [
        (("ridge",), 4000, "directions"),
        (("ridge",), 60_000, "gram"),
        (("ridge", "-s", "low_rank=false"), 4000, "gram"),
        (("prototypes",), 600, "class_sums"),
    ],
)
def test_sums_that_filled_their_budget_make_room_for_new_classes(
    learn, teach, method, budget, kept
):
    learn(part(GRAPH, [0, 1, 2, 3]), *method, "-s", f"memory_budget={budget}")
    child = teach(1, part(GRAPH, range(6))).json
    memory = api.load_model(2).memory
    assert kept in memory and memory["class_sums"].shape[1] == 6
    assert size_in_bytes(memory) <= budget
    assert min(child["matrix"][-1]) > 100 / 6


def test_a_new_domain_is_one_more_task(learn, teach):
    old, whole = np.flatnonzero(GRAPH.domain != "third"), replace(GRAPH, masks=None)
    first_two = replace(part(GRAPH, nodes=old), domain=GRAPH.domain[old])
    learn(first_two, "ridge", "--protocol", "domain")
    child, unbroken = (
        teach(1, whole).json,
        learn(whole, "ridge", "--protocol", "domain", name="all"),
    )
    assert child["tasks"][2]["domain"] == "third" and child["matrix"] == unbroken["matrix"]


def test_a_stream_goes_on_with_the_new_nodes_and_its_child_predicts(ngil, learn, teach):
    parent = learn(part(GRAPH, [0, 1, 2, 3]), "er-random", "--protocol", "online")
    child = teach(1, part(GRAPH, range(6))).json
    new = child["tasks"][len(parent["tasks"]) :]
    assert sum(task["train"] + task["validation"] + task["test"] for task in new) == np.sum(
        GRAPH.labels >= 4
    )
    rows = ngil("predict", 2, "--split", "test", "--json").json
    assert last_row(rows, len(child["tasks"])) == child["matrix"][-1]


def test_a_queued_run_stops_if_its_masks_have_changed(ngil, inline_queue):
    save_imported("g", GRAPH)
    ngil("queue", "pause")
    ngil("queue", "add", "-m", "prototypes", "-d", "g", "-s", "split=public")
    remove_imported("g")
    save_imported("g", replace(GRAPH, masks=GRAPH.masks[::-1]))
    ngil("queue", "start")
    assert "changed in its split masks" in ngil("show", 1, "--json").json["error"]


def test_a_data_is_split_by_its_masks_unless_the_run_asks_for_a_random_split():
    def run(masks, **options):
        arrays = {"train_mask": masks == 1, "test_mask": masks == 4}
        return api.run(to_data(GRAPH.graph, y=GRAPH.labels, **arrays), "prototypes", **options)

    assert len({run(masks, split=[60, 20, 20]).config["dataset"] for masks in GRAPH.masks}) == 1
    for masks in GRAPH.masks:
        tested = sum(task["test"] for task in run(masks).as_json()["tasks"])
        assert tested == np.count_nonzero((masks == 4) & (GRAPH.labels >= 0))


def test_a_loop_of_ones_own_is_given_the_steps():
    data = to_data(GRAPH.graph, y=GRAPH.labels)
    with api.stream(data, lambda graph: graph.x[:, :6], protocol="online") as tasks:
        sizes = [int(step.train.mask.sum()) for step in tasks]
    assert max(sizes) <= 10 and sum(sizes) == sum(
        task["train"] for task in tasks.result.as_json()["tasks"]
    )
    assert len(tasks.result.matrix) == 10
    with pytest.raises(UsageError, match="cannot measure"), api.stream(data, id, memory_budget=9):
        pass
