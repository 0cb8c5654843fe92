"""Why a run forgot: the change of a task, the classes of two runs, and the lost nodes."""

from dataclasses import replace

import numpy as np
import pytest

from engine.data.graph import Dataset, Graph
from engine.data.imported import remove_imported, save_imported
from engine.data.info import describe_nodes
from ngil_tui import api
from ngil_tui.analysis.diagnosis import diagnose, task_change
from tests.support.batches import named, part, refreshed
from tests.support.graphs import Outcome, synthetic
from tests.support.runs import add_run

FORGETFUL = ["-m", "bare", "--epochs", 20, "--lr", 0.05, "--hidden", 8, "--threads", 1]
TASKS = [{"classes": [name]} for name in ("ant", "bee", "cat")]
ROWS = [
    {"scores": [90.0]},
    {"scores": [80.0, 70.0], "on_arrival": [86.0]},
    {"scores": [30.0, 60.0, 100.0], "ahead": {"on_arrival": [81.0, 70.0]}},
]


def test_a_change_is_split_into_the_arrival_of_nodes_and_the_training():
    found = task_change(ROWS, 0)
    assert (found.change, found.structure, found.parameters) == (-60, -3, -57)
    assert (found.steepest, found.steepest_change) == (3, -50)
    assert diagnose(TASKS, ROWS).sentences == [
        "Task 1 (ant) lost the most: it went from 90.0 to 30.0 after task 3.",
        "Its largest fall, 50.0 points, came with task 3 (cat).",
        "Training the weights changed it by -57.0 points, and new nodes in the graph by -3.0.",
    ]
    assert diagnose(TASKS, ROWS[:2], 1).sentences == [
        "Task 2 (bee) scored 70.0 when it was learnt."
    ]


def test_what_was_not_recorded_or_scored_is_not_made_up():
    rows = [{"scores": row["scores"]} for row in ROWS]
    assert task_change(rows, 0).structure is task_change(rows, 0).parameters is None
    assert "not recorded" in diagnose(TASKS, rows).sentences[-1]
    assert task_change([{"scores": [90.0]}, {"scores": [None, 70.0]}], 0) is None
    steady = [{"scores": [50.0]}, {"scores": [55.0, 70.0]}]
    assert diagnose(TASKS, steady).sentences == [
        "No task as a whole scores lower than when it was learnt."
    ]


@pytest.mark.parametrize("setting", ["class", "task"])
def test_the_headline_views_scores_on_arrival_are_those_of_the_full_view(small, setting):
    run = Outcome(small, method="bare", setting=setting, epochs=10)
    rows = [task.scores["test"]["full"] for task in run.tasks]
    assert [row["ahead"]["on_arrival"] for row in rows[1:]] == [r["on_arrival"] for r in rows[1:]]
    parts = [task_change(rows, task).structure for task in range(3)]
    assert np.mean(parts) == pytest.approx(run.metrics().structure)


def test_a_graph_that_does_not_change_causes_no_forgetting(small):
    run = Outcome(small, method="bare", protocol="cat", epochs=20, lr=0.05)
    found = task_change([task.scores["test"]["local"] for task in run.tasks], 0)
    assert found.structure == 0 and found.parameters == found.change < 0


def test_the_command_and_the_api_give_one_diagnosis(ngil, small_npz):
    run = ngil("run", *FORGETFUL, "-d", small_npz, "--protocol", "regnn", "--json").json
    assert " ".join(run["diagnosis"]) in " ".join(ngil("show", "1").out.split())
    cell = ngil("show", "1", "--classes", "--task", 1, "--after", 2, "--json").json
    assert {each["name"] for each in cell["forgotten"]} == {"class 0", "class 1"}
    change = cell["task_change"]
    assert change["change"] == run["matrix"][1][0] - run["matrix"][0][0]
    assert change["structure"] + change["parameters"] == pytest.approx(change["change"])
    assert api.load_run(1).diagnose(1, after=2).items() <= cell.items()
    assert "has no task 4" in ngil("show", "1", "--classes", "--task", 4, code=2).err
    assert "not yet" in ngil("show", "1", "--classes", "--task", 2, "--after", 1, code=2).err
    assert "--task has no effect" in ngil("show", "1", "--task", 1).err


@pytest.mark.slow
def test_runs_and_groups_compare_class_by_class(ngil, store, small_npz):
    runs = ngil(
        "run", *FORGETFUL[2:], "-m", "bare,joint", "-d", small_npz, "--seeds", "0-1", "--json"
    )
    recalls = [{each["name"]: each["recall"] for each in run["classes"]} for run in runs.lines]
    [single] = ngil("compare", "1", "3", "--classes", "--json").json
    [means] = ngil("compare", "run1-run4", "--classes", "--json").json
    table = api.compare_classes(1, 3)
    for one, mean in ((one, next(m for m in means if m["name"] == one["name"])) for one in single):
        own = [each[one["name"]] for each in recalls]
        assert one["sides"]["run3 joint†"]["difference"] == own[2] - own[0]
        assert table.loc[one["name"], "run3"].recall == own[2]
        assert mean["sides"]["bare"]["recall"] == pytest.approx(np.mean(own[:2]))
        assert sum(one["sides"]["run1 bare"]["went_to"].values()) == pytest.approx(100 - own[0])
    add_run(store)
    assert "Not recorded: run5" in ngil("compare", "1", "5", "--classes").out


def test_a_nodes_top_features_are_its_unusual_ones():
    features = np.array([[9.0, 1, 0, 5], [9, 0, 0, 0], [9, 0, 1, 6], [9, 0, 0, 7]])
    graph = Graph.from_edges(np.array([0, 0, 0]), np.array([1, 2, 3]), features)
    dataset = Dataset(graph, np.array([0, 1, 1, -1]), ["a", "b"], feature_names=list("wxyz"))
    [node] = describe_nodes(dataset, np.array([0]))
    assert list(node["features"].items()) == [("x", 1), ("z", 5)]
    assert node["neighbours"] == {"b": 2, "(no label)": 1}


def test_lost_nodes_are_described_from_the_graph_that_the_run_had(ngil, own_data):
    graph = named(synthetic())
    save_imported("shop", graph)
    ngil("run", *FORGETFUL, "-d", "shop")
    worst = ngil("show", "1", "--classes", "--json").json["forgotten"][0]
    nodes = ngil("show", "1", "--lost", worst["name"], "--json").json["nodes"]
    assert len(nodes) == worst["lost"] > 0
    for node in nodes:
        assert sum(node["neighbours"].values()) == graph.graph.degrees[int(node["id"][1:])]
    assert list(api.load_lost_nodes(1, worst["name"]).index) == [node["id"] for node in nodes]
    assert nodes[0]["id"] in ngil("show", "1", "--lost", worst["name"]).out
    assert "Did you mean" in ngil("show", "1", "--lost", "clas 1", code=2).err

    remove_imported("shop")
    save_imported("shop", refreshed(graph))
    found = ngil("show", "1", "--lost", worst["name"], "--json").json
    assert [node["features"] for node in found["nodes"]] == [None] * len(nodes)
    assert "shop has changed" in found["notes"][0]


def test_a_continued_run_finds_its_lost_nodes_in_the_earlier_graph(ngil, own_data):
    graph = named(synthetic())
    save_imported("old", part(graph, [0, 1]))
    save_imported("new", part(graph, [2, 3]))
    ngil("run", *FORGETFUL, "-d", "old")
    ngil("continue", "1", "-d", "new")
    found = ngil("show", "2", "--lost", "class 0", "--json").json
    assert found["nodes"] and all(node["features"] for node in found["nodes"])


def test_an_equal_id_in_a_later_batch_is_not_taken_for_the_lost_node(ngil, own_data):
    graph = synthetic()
    save_imported("old", named(part(graph, [0, 1])))
    save_imported("new", named(part(graph, [2, 3])))
    ngil("run", *FORGETFUL, "-d", "old")
    ngil("continue", "1", "-d", "new", "--set", "match_nodes=all-new")
    nodes = ngil("show", "2", "--lost", "class 0", "--json").json["nodes"]
    assert {name for node in nodes for name in node["neighbours"]} - {"class 1"} == {"class 0"}


def test_where_classes_recur_a_task_is_diagnosed_on_its_own_nodes(ngil, own_data):
    graph = synthetic(each=40)
    save_imported("shop", replace(graph, domain=np.array(["a", "b", "c"] * 80)))
    ngil("run", *FORGETFUL, "-d", "shop", "--protocol", "domain")
    nodes = api.load_predictions(1)
    for flags, own in (([], nodes), (["--task", 2], nodes[nodes.task == 2])):
        shown = ngil("show", "1", "--classes", *flags, "--json").json
        assert len(shown["forgotten"]) == 6 and not shown["notes"]
        for each in shown["forgotten"]:
            of_class = own[own.true_label == each["name"]]
            learnt, final = (
                100 * (of_class[key] == each["name"]).mean() for key in own.columns[2:]
            )
            assert (each["support"], each["change"]) == (
                len(of_class),
                pytest.approx(final - learnt),
            )
    other = ngil("show", "1", "--classes", "--task", 2, "--view", "detached", "--json").json
    assert "Classes recur" in other["notes"][0]
    assert "most forgotten class" not in " ".join(other["diagnosis"])
