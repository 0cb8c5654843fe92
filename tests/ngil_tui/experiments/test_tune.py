import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from engine.config.resolution import resolve
from engine.data.imported import save_imported
from engine.scenario.plan import Role
from engine.scenario.planning import plan_tasks
from engine.studies.search_space import Range, SearchSpace
from engine.training import runner
from ngil_tui.jobs import control
from store import queries
from store.tables import Run, Status
from tests.support.graphs import write_npz

pytestmark = pytest.mark.usefixtures("own_data", "inline_queue")

SMALL = ["--epochs", "3", "--threads", "1", "--set", "classes_per_task=3"]


def tune(ngil, graph, *flags, code=0):
    return ngil("tune", "--dataset", graph, *SMALL, *flags, code=code)


@pytest.mark.slow
def test_scrambled_test_labels_change_nothing_that_it_sees_or_chooses(
    ngil, small, tmp_path, monkeypatch
):
    plan = plan_tasks(small, resolve({"method": "bare", "classes_per_task": 3}).protocol, 0)
    monkeypatch.setattr(runner, "plan_tasks", lambda *_: plan)
    labels, rng = small.labels.copy(), np.random.default_rng(0)
    for task in range(2):
        test = (plan.role_of == Role.TEST) & (plan.task_of == task)
        labels[test] = rng.permutation(labels[test])

    searches, test_faps = [], []
    for name, dataset in (("true", small), ("scrambled", replace(small, labels=labels))):
        graph, home = write_npz(tmp_path / f"{name}.npz", dataset), ["--home", tmp_path / name]
        # More trials than TPE draws at random, so that the scores steer the last ones.
        flags = ["-m", "er-random", "--lr", "0.001..0.5", "--hidden", "4,16", "--trials", "16"]
        searches.append(tune(ngil, graph, *flags, *home, "--json").json)
        runs = ngil("list", *home, "--json").json
        test_faps.append({run["id"]: run["fap"] for run in runs})

    true, scrambled = searches
    assert true["trials"] == scrambled["trials"] and true["best"] == scrambled["best"]
    assert true["config"] | {"dataset": ""} == scrambled["config"] | {"dataset": ""}
    # A search on test scores would have failed the lines above.
    assert len({max(faps, key=faps.get) for faps in test_faps}) == 2


@pytest.mark.slow
def test_the_config_file_repeats_each_seeds_best_trial(ngil, small_npz, tmp_path):
    flags = ["-m", "bare", "--lr", "0.0001,0.001,0.003,0.01", "--seeds", "0-2"]
    printed = tune(ngil, small_npz, *flags, "-o", best_file := tmp_path / "best.toml").out
    assert printed == best_file.read_text()
    runs = ngil("list", "--json").json
    best = [
        max((r for r in runs if r["config"]["seed"] == seed), key=lambda r: r["validation"]["fap"])
        for seed in range(3)
    ]
    assert len({run["config"]["lr"] for run in best}) > 1
    assert all(f"{run['validation']['fap']:.2f}" in printed for run in best)
    again = ngil("run", "--config", best_file, "--json").lines
    again.sort(key=lambda run: run["config"]["seed"])
    for key in ("config", "matrix"):
        assert [run[key] for run in again] == [run[key] for run in best]
    assert {tuple(run["tags"]) for run in again} == {("tuned",)}
    one = ngil("run", "--config", best_file, "--seed", 2, "--json").json
    assert one["config"] == best[2]["config"]
    assert "each seed" in ngil("reproduce", "cglb", "--config", best_file, code=2).err


def test_the_options_of_one_split_train_no_other_split_of_that_graph(ngil, small, small_npz):
    tune(ngil, small_npz, "-m", "bare", "--lr", "0.01,0.1", "-o", "best.toml")
    for command in (["run"], ["queue", "add"], ["reproduce", "cglb"]):
        refused = ngil(*command, "--config", "best.toml", "--seeds", "0-1", code=2)
        assert "were chosen on other seeds than 1" in refused.err
    other = ["-d", write_npz("other.npz", small), "--seeds", "0-1", "--json"]
    assert len(ngil("run", "--config", "best.toml", *other).lines) == 2


def test_seeds_that_share_a_split_share_a_search_that_sees_no_test_label(ngil, small):
    masks = np.random.default_rng(0).choice(np.uint8([1, 1, 2, 4]), (1, 120))
    save_imported("own", replace(small, masks=masks))
    flags = ["-m", "bare", "--lr", "0.0001,0.1", "--seeds", "0-1", "-s", "split=public", "--json"]
    found = tune(ngil, "own", *flags).json
    runs = {run["id"]: run for run in ngil("list", "--json").json}
    assert {run["fap"] for run in runs.values()} == {None}
    for trial in found["trials"]:
        values = [runs[run]["validation"]["fap"] for run in trial["runs"]]
        assert len(values) == 2 and trial["value"] == pytest.approx(np.mean(values))
    assert found["config"]["dataset"] == "own@1"
    assert ngil("run", "--config", found["file"], "--seed", 7, "--json").json["fap"] is not None


def test_a_result_in_the_store_that_was_edited_is_kept(ngil, small_npz):
    flags = ["-m", "bare", "--lr", "0.01,0.1", "--json"]
    first = Path(tune(ngil, small_npz, *flags).json["file"])
    assert tune(ngil, small_npz, *flags).json["file"] == str(first)
    first.write_text("edited")
    assert tune(ngil, small_npz, *flags).json["file"] != str(first)
    assert first.read_text() == "edited"


@pytest.mark.slow
def test_a_resumed_search_equals_an_unbroken_one(ngil, small_npz, tmp_path):
    flags = ["-m", "bare", "--hidden", "4", "--lr", "0.001..0.5", "--json"]
    tune(ngil, small_npz, *flags, "--trials", "13")
    resumed = tune(ngil, small_npz, *flags, "--trials", "16")
    unbroken = tune(ngil, small_npz, *flags, "--trials", "16", "--home", tmp_path / "other")
    assert resumed.json["trials"] == unbroken.json["trials"]
    assert resumed.err.count("reused)") == 13 and len(ngil("list", "--json").json) == 16


def test_it_searches_the_usual_options_that_are_left_open(ngil, small_npz):
    found = tune(ngil, small_npz, "-m", "bare", "--hidden", "4", "--trials", "2", "--json").json
    assert [set(trial["options"]) for trial in found["trials"]] == [{"lr", "dropout"}] * 2
    assert tomllib.loads(Path(found["file"]).read_text()) == found["config"]


def test_a_trial_that_diverges_is_passed_over(ngil, small_npz):
    flags = ["-m", "bare", "--set", "optimiser=sgd", "--json"]
    found = tune(ngil, small_npz, *flags, "--lr", "1e30,0.1").json
    assert [trial["status"] for trial in found["trials"]] == ["failed", "done"]
    assert found["config"]["lr"] == 0.1
    assert "No trial finished" in tune(ngil, small_npz, *flags, "--lr", "1e30,2e30", code=1).err


def test_an_option_is_searched_only_for_the_methods_that_have_it():
    space = SearchSpace({"method": ["bare", "er-random"], "budget": [1, 1.0]})
    points = space.every_point(3)
    assert [repr(point.get("budget")) for point in points] == ["None", "1", "1.0"]
    assert [space.configs_at(point)[0].run.method for point in points][:2] == ["bare", "er-random"]
    assert space.every_point(2) is None


def test_a_range_has_the_type_of_its_option():
    space = SearchSpace({"method": ["bare"], "layers": ["1..3"], "weight_decay": ["0..1"]})
    assert repr(space.dimensions) == repr({"layers": Range(1, 3), "weight_decay": Range(0.0, 1.0)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Name a method"),
        (["-m", "bare", "--lr", "0.1", "--hidden", "4", "-s", "dropout=0.1"], "Nothing varies"),
        (["-m", "bare", "--lr", "0.1..0.01"], "from low to high"),
        (["-m", "bare", "--lr", "0..0.1"], "Cannot use lr"),
        (["-m", "bare", "--lr", "0.1..0.2,0.5"], "one range, or choices"),
        (["-m", "bare", "--hidden", "4.5..8"], "Cannot use hidden"),
        (["-m", "bare", "-s", "graph=strict,evolving"], "graph cannot be searched"),
        (["-m", "bare", "--dataset", "shop@1,shop@2"], "each version of the graph apart"),
        (["-m", "bare", "--config", "a.toml", "-o", "a.toml"], "would replace the search"),
        (["-m", "bare", "-s", "split=[80,0,20]"], "No class has a validation node"),
    ],
)
def test_a_mistake_is_named_before_anything_is_queued(ngil, small_npz, flags, message):
    assert message in tune(ngil, small_npz, *flags, code=2).err
    assert ngil("list", "--json").json == []


def test_a_named_score_is_read_on_the_validation_nodes(ngil, small_npz):
    flags = ["-m", "bare", "--lr", "0.0001,0.01,0.1", "--json"]
    found = tune(ngil, small_npz, *flags, "--metric", "macro_f1").json
    values = [run["validation"]["macro_f1"] for run in ngil("list", "--json").json]
    assert [trial["value"] for trial in found["trials"]] == values
    assert (found["metric"], found["best"]) == ("validation_macro_f1", np.argmax(values) + 1)
    assert (
        "has no validation_forward"
        in tune(ngil, small_npz, *flags, "--metric", "forward", code=2).err
    )


def test_a_cost_is_minimised(ngil, small_npz):
    flags = ["-m", "bare", "--hidden", "8,4,16", "--metric", "state_bytes", "--json"]
    assert tune(ngil, small_npz, *flags).json["config"]["hidden"] == 4


def test_a_search_stops_at_a_cancelled_trial(ngil, small_npz, monkeypatch):
    def cancel(store):
        with store.reading() as session:
            ids = queries.ids(session, Run.status == Status.QUEUED)
        control.cancel(store, ids)

    monkeypatch.setattr(control, "ensure_supervisor", cancel)
    stopped = tune(ngil, small_npz, "-m", "bare", "--lr", "0.001..0.1", code=1)
    assert "stops at a cancelled run" in stopped.err
    assert [run["status"] for run in ngil("list", "--json").json] == ["cancelled"] * 4
