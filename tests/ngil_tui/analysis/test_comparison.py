import numpy as np
import pandas as pd
import pytest
from scipy import stats

from engine.data.imported import save_imported
from engine.errors import UsageError
from ngil_tui import api
from store import queries
from tests.support.batches import named, part
from tests.support.runs import add_run
from tests.support.seeds import FAPS, add_seeds, squeezed


def groups(ngil, *arguments):
    return ngil("compare", *arguments, "--json").json["groups"]


def test_groups_agree_with_numpy_and_scipy(ngil, store):
    for method in ("joint", "bare", "lwf", "ewc"):
        add_seeds(store, method)
    bare, lwf, ewc, joint = found = groups(ngil, "run1-run16", "--against", "bare")
    for group in found:
        faps = FAPS[group["label"]]
        assert group["fap"] == pytest.approx({"mean": np.mean(faps), "sd": np.std(faps, ddof=1)})
    assert bare["differences"] is None and joint["upper_bound"]
    corrected = 0
    for group, remaining in ((lwf, 3), (joint, 2), (ewc, 1)):
        own = group["differences"]["fap"]
        expected = stats.ttest_rel(FAPS[group["label"]], FAPS["bare"])
        corrected = max(corrected, remaining * expected.pvalue)
        assert (own["low"], own["high"]) == pytest.approx(expected.confidence_interval())
        assert (own["p"], own["p_holm"]) == pytest.approx((expected.pvalue, corrected))

    out = ngil("compare", "run1-run16", "--against", "bare", "--details").out
    assert any(
        line.startswith("a lwf 4 64.0 ± 4.2 +32.0 higher -18.0 ± 2.1") for line in squeezed(out)
    )
    assert "lwf 4 +32.0 [+29.4, +34.6] <0.001 higher" in squeezed(out)
    assert "unclear" in out and "3 tests (Holm)" in out and "against stored bytes and time" in out


def test_two_seeds_claim_nothing(ngil, store):
    add_seeds(store, "bare", [10, 11])
    add_seeds(store, "lwf", [90, 92])
    out = ngil("compare", "1-4", "--details").out
    assert "bare 2 -80.5 – – too few seeds" in squeezed(out) and "no test is made" in out


def test_protocols_are_never_pooled_or_set_against_each_other(ngil, store):
    for values in ({}, {"graph": "strict"}, {"dataset": "cora"}):
        add_seeds(store, "bare", **values)
    found = groups(ngil, "1-12")
    assert [(group["n"], group["differences"]) for group in found] == [(4, None)] * 3
    out = ngil("compare", "1-12").out
    assert "digits, graph=strict" in out and "their scores are not comparable" in out


def test_options_part_groups_and_name_them(ngil, store):
    add_seeds(store, "bare", [30, 31], lr=0.1, threads=1)
    add_seeds(store, "bare", [32], first_seed=2, lr=0.1, threads=2)
    add_seeds(store, "bare", [40, 41, 43], lr=0.2)
    found = groups(ngil, "1-6", "--against", "run5")
    assert [(g["label"], g["n"]) for g in found] == [("bare lr=0.1", 3), ("bare lr=0.2", 3)]
    assert found[0]["against"] == "bare lr=0.2"
    assert "bare is 2 groups" in ngil("compare", "1-6", "--against", "bare", code=2).err


def test_seeds_that_each_continue_their_own_parent_are_one_group(ngil, store):
    add_seeds(store, "bare")
    with store.writing() as session:
        for run in queries.runs(session, [3, 4]):
            run.config = run.config | {"parent": f"run{run.id - 2}", "parent_tasks": 1}
    assert [g["runs"] for g in groups(ngil, "1-4")] == [["run1", "run2"], ["run3", "run4"]]


def test_repeats_and_unfinished_runs_are_left_out_aloud(ngil, store):
    add_seeds(store, "bare", [10, 20, 30])
    add_seeds(store, "bare", [40])
    add_run(store, [[99.0]], "failed", tasks=2, seed=3)
    result = ngil("compare", "1-5", "--json")
    (group,) = result.json["groups"]
    assert (group["runs"], group["fap"]["mean"]) == (["run4", "run2", "run3"], 30)
    assert "unfinished: run5 (failed)" in result.err and "same seed: run1" in result.err


def test_a_run_that_stopped_early_raises_no_mean(store, tmp_path):
    add_run(store, [[100.0], [20.0, 60.0]])
    add_run(store, [[100.0]], "failed", tasks=2, seed=1)
    stopped = api.load_run(2)
    assert (stopped.fap, stopped.metrics["fap"]) == (None, 100)
    for table in (api.runs(), pd.read_csv(api.export([1, 2], tmp_path / "runs.csv"))):
        assert (len(table), table.fap.mean(), table.validation_fap.count()) == (2, 40, 1)


def test_runs_are_chosen_by_range_tag_or_filter(ngil, store):
    add_seeds(store, "bare", tags=["paper"])
    add_seeds(store, "lwf", tags=["paper"])
    add_seeds(store, "ewc")
    add_run(store, name="tag=odd")

    def chosen(*words):
        return [int(run["id"][3:]) for run in ngil("compare", *words, "--json").json["runs"]]

    assert chosen("tag=paper") == list(range(1, 9))
    assert chosen("method=lwf,ewc", "seed<2") == [5, 6, 9, 10]
    assert chosen("run3-run10", "tag=paper") == list(range(3, 9))
    assert chosen("tag=odd", "1") == [13, 1]
    for command in ("compare", "export"):
        assert "biases" in ngil(command, "fap>32", code=2).err
    assert len(chosen("fap>32", "--runs")) > 2
    with pytest.raises(UsageError, match="biases"):
        api.export("fap>32", store.home / "picked.tex")
    assert api.export("fap>32", store.home / "picked.csv").exists()
    assert "No run matches" in ngil("compare", "tag=none", code=2).err


def test_another_view_and_metric(ngil, store):
    add_seeds(store, "bare")
    add_seeds(store, "lwf")
    assert groups(ngil, "1-8", "--view", "detached")[1]["fap"]["mean"] == 32
    assert "bare 4 -34.0 ± 1.5 -16.0" in " ".join(
        squeezed(ngil("compare", "1-8", "--metric", "faf").out)
    )
    assert "Did you mean 'faf'" in ngil("compare", "1-8", "--metric", "faff", code=2).err
    assert "run8 lwf" in ngil("compare", "1-8", "--runs").out


@pytest.mark.parametrize("view", ["view=4-hop", "views=[4-hop]"])
def test_walks_part_runs_only_in_a_view_that_they_sample(ngil, quick, view):
    ngil("run", "-m", "bare", *quick, "--set", view, "--set", "view_walks=0,2")
    sampled = ngil("compare", 1, 2, "--view", "4-hop", "--json").json
    assert "view_walks: 0 in run1, 2 in run2" in sampled["warnings"][0]
    assert [group["differences"] for group in sampled["groups"]] == [None, None]
    exact = ngil("compare", 1, 2, "--view", "full", "--json").json
    assert (exact["warnings"], exact["axes"]) == ([], {})
    assert exact["groups"][1]["differences"]["fap"]["mean"] == 0


def test_single_runs_stay_side_by_side_whatever_their_seed_protocol_and_status(ngil, store):
    add_seeds(store, "joint", [90])
    add_seeds(store, "bare", [30], first_seed=5, graph="strict")
    add_run(store, [[70.0]], "failed", tasks=2)
    result = ngil("compare", "1-3", "--json")
    changes = {run: each["fap"] for run, each in result.json["differences"].items()}
    assert changes == {"run2": -60, "run3": -20}
    assert "differ in graph" in result.err and "run3 is failed, with 1 finished task" in result.err
    assert [group["differences"] for group in result.json["groups"]] == [None, None]


@pytest.mark.slow
def test_the_children_of_different_parents_are_different_groups(ngil, own_data, small):
    save_imported("old", part(named(small), [0, 1]))
    save_imported("new", part(named(small), [2, 3]))
    flags = ["--epochs", 1, "--hidden", 4, "--threads", 1, "--seeds", "0-1"]
    ngil("run", "-m", "bare", "-d", "old", "--lr", "0.1,0.001", *flags)
    ngil("continue", "1-4", "-d", "new", "--lr", 0.01)
    groups = ngil("compare", "5-8", "--json").json["groups"]
    assert [group["runs"] for group in groups] == [["run5", "run6"], ["run7", "run8"]]
    assert "lr=0.001" in groups[1]["label"]
