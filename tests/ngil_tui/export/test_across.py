"""Tables with an option across and mean ranks, and the figures that papers have."""

import xml.etree.ElementTree as ET
from collections import Counter

import numpy as np
import pytest
from matplotlib.axes import Axes
from scipy import stats

from ngil_tui import api
from ngil_tui.analysis.report import load_reports
from tests.support.runs import add_run
from tests.support.seeds import add_seeds

SCORES = {
    "cora": {"bare": 10, "lwf": 30, "ewc": 30},
    "citeseer": {"bare": 50, "lwf": 40, "ewc": 20},
}


def cells(markdown):
    lines = (line.strip("|").split("|") for line in markdown.splitlines() if line.startswith("|"))
    return {label.strip(): [cell.strip() for cell in rest] for label, *rest in lines}


def texts(svg):
    return {
        "".join(node.itertext())
        for node in ET.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    }


def test_mean_ranks_share_ties_and_leave_out_upper_bounds(ngil, store):
    for dataset, scores in SCORES.items():
        for method, score in (scores | {"joint": 90}).items():
            add_run(store, [[float(score)]], method=method, dataset=dataset)
    table = cells(ngil("export", "status=done", "--ranks", "--metric", "fap", "--groups").out)
    assert [table[row][-1] for row in ("bare", "lwf", "ewc", "joint†")] == [
        "2.00",
        "**1.75**",
        "2.25",
        "–",
    ]
    latex = ngil("export", "status=done", "--ranks", "-f", "latex").out
    assert {
        line.count("&")
        for line in latex.splitlines()
        if line.endswith(r"\\") and "multicolumn{2}" not in line
    } == {5}


def test_any_option_goes_across(ngil, store):
    for budget, score in ((20, 70.0), (5, 60.0)):
        add_run(store, [[score]], method="er-random", budget=budget)
    add_run(store, [[10.0]])
    table = cells(ngil("export", "status=done", "--across", "budget").out)
    assert table["Method"] == ["digits, budget=5 FAP", "digits, budget=20 FAP"]
    assert (table["er-random"], table["bare"]) == (["**60.0**", "**70.0**"], ["10.0", "10.0"])
    drawn = texts(ngil("export", "status=done", "--figure", "sweep", "-f", "svg").out)
    assert {"Budget", "5", "20", "er-random", "bare", "FAP (%)"} <= drawn
    assert "Did you mean 'budget'" in ngil("export", "status=done", "--across", "buget", code=2).err
    assert "None varies" in ngil("export", "run3", "--figure", "sweep", "-f", "svg", code=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("losses", {"task", "replay"}),
        ("confusion", {"class 5", "True class"}),
        ("embeddings", {"class 5"}),
    ],
)
def test_a_figure_of_the_models_names_what_it_shows(ngil, quick, kind, shown):
    ngil("run", "-m", "er-random,tpp", *quick, "--set", "contrastive_epochs=1")
    drawn = texts(ngil("export", "run1-run2", "--figure", kind, "-f", "svg").out)
    assert {"er-random", "tpp", *shown} <= drawn
    assert not [text for text in drawn if "mathdefault" in text]


@pytest.mark.slow
def test_confusion_counts_are_summed_by_class_name_when_seeds_order_the_classes_apart(
    ngil, quick, store, monkeypatch
):
    ngil("run", "-m", "bare", *quick, "--seeds", "0-1", "--set", "order=shuffle")
    drawn, imshow = [], Axes.imshow
    monkeypatch.setattr(Axes, "imshow", lambda *a, **k: drawn.append(a[1]) or imshow(*a, **k))
    ngil("export", "1-2", "--figure", "confusion", "-f", "svg")
    recalls = Counter()
    for record in (each for report in load_reports(store, [1, 2]) for each in report.classes()):
        recalls[record["name"]] += record["recall"] / 2
    assert drawn[0].diagonal().tolist() == pytest.approx(list(recalls.values()))


def test_an_option_is_averaged_over_and_a_seed_is_still_one_pair(ngil, store):
    scores = {"bare": [[10, 20, 33], [14, 30, 31]], "lwf": [[15, 21, 39], [19, 38, 30]]}
    for method, by_graph in scores.items():
        for graph, faps in zip(("evolving", "strict"), by_graph, strict=True):
            add_seeds(store, method, faps, graph=graph)
    bare, lwf = ngil("compare", "1-12", "--over", "graph", "--json").json["groups"]
    assert (bare["label"], bare["n"], bare["seeds"]) == ("bare", 6, [0, 1, 2])
    assert bare["fap"] == pytest.approx({"mean": 23, "sd": np.std(scores["bare"], ddof=1)})
    paired = stats.ttest_rel(*(np.mean(each, 0) for each in scores.values()))
    assert bare["differences"]["fap"]["p"] == pytest.approx(paired.pvalue)
    assert list(api.compare(range(1, 13), over="graph")["mean"]) == [lwf["fap"]["mean"], 23]
    table = ngil("export", "1-12", "--over", "graph").out
    assert "over 3 seeds × 2 values of graph" in table and "graph=" not in table

    one_seed = ngil("compare", "seed=0", "--over", "graph", "--json").json["groups"][0]
    assert one_seed["differences"]["fap"]["n"] == 2
    # Without one of the graphs, a method's mean is of another problem.
    assert len(ngil("compare", "1-9", "--over", "graph", "--json").json["answers"]) == 2
    assert "nothing to average" in ngil("export", "1-12", "--over", "lr", code=2).err
    assert "Did you mean 'order'" in ngil("export", "1-12", "--over", "ordr", code=2).err
