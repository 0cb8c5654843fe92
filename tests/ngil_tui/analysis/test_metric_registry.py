"""One entry in the registry is all that a new metric needs."""

import csv
import io
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from engine.evaluation import metrics
from engine.evaluation.metrics import Metric
from ngil_tui import api
from ngil_tui.analysis import upgrade
from store import queries
from store.tables import Run
from tests.support.runs import add_run, fetch
from tests.support.seeds import add_seeds, squeezed

ERROR = Metric(
    *("worst_error", "Worst error", "error on the worst task"),
    "The highest error rate on any task, after the last one.",
    lambda rows: 100 - min(rows[-1]["scores"]),
    higher_is_better=False,
)


@pytest.fixture
def register(monkeypatch):
    before = metrics.METRICS
    return lambda metric: monkeypatch.setattr(metrics, "METRICS", [*before, metric])


def listed(ngil, *terms):
    return [run["id"] for run in ngil("list", *terms, "--json").json]


def test_a_new_metric_is_everywhere_for_earlier_runs_too(ngil, store, register, monkeypatch):
    monkeypatch.setattr(upgrade, "_RUNS_PER_TRANSACTION", 3)
    add_seeds(store, "bare", [30, 34, 29, 35])
    assert "worst_error" in ngil("list", "worst_error>0", code=2).err
    register(ERROR)
    add_seeds(store, "lwf", [60, 66, 61, 69])

    shown = ngil("show", "1", "--json")
    assert "metrics of 4 runs" in shown.err and not ngil("list").err
    assert shown.json["worst_error"] == shown.json["validation"]["worst_error"] == 70
    assert shown.json["views"]["detached"]["worst_error"] == 85
    assert "worst error 70.0 85.0 error on the worst task" in squeezed(
        ngil("show", "1", "--details").out
    )
    for key in ("worst_error", "validation_worst_error"):
        assert listed(ngil, f"{key}>39", f"{key}<66") == ["run4", "run5"]
        assert api.runs()[key].tolist() == [70, 66, 71, 65, 40, 34, 39, 31]
        table = csv.DictReader(io.StringIO(ngil("export", "1", "-f", "csv").out))
        assert float(next(table)[key]) == 70
        assert ngil("compare", "1-8", "--json").json["groups"][0]["differences"][key]["mean"] == 32

    compared = ngil("compare", "1-8", "--metric", "worst_error").out
    assert (
        "lwf is best, with worst error 36.0, 32.0 points ahead of bare; its lead is clear"
        in compared
    )
    table = squeezed(ngil("export", "1-8", "--metric", "worst_error", "--against", "bare").out)
    assert table[0] == "| Method | Worst error |"
    assert table[2:4] == ["| lwf | **36.0** ± 4.2 ↓ |", "| bare | 68.0 ± 2.9 |"]
    figure = ngil("export", "1-8", "-f", "svg", "--figure", "curves", "--metric", "worst_error")
    assert "Worst error (%)" in figure.out


def test_a_new_cost_is_filtered_and_tabled(ngil, store, register):
    add_run(store)
    register(
        replace(
            metrics.SECONDS,
            name="slowest",
            heading="Slowest",
            compute=lambda tasks: max(task.seconds for task in tasks),
        )
    )
    assert api.runs("slowest=1.5").slowest.tolist() == [1.5]
    assert ngil("show", "1", "--json").json["slowest"] == 1.5
    assert squeezed(ngil("export", "1", "--metric", "slowest").out)[2] == "| bare | 1.5 s |"


def test_a_validation_twin_reads_the_validation_scores(ngil, store):
    add_run(store, [[90.0]])
    with closing(sqlite3.connect(store.path)) as database, database:
        database.execute(
            "UPDATE task_result SET scores = json_set(scores, '$.validation.full.scores[0]', 12.0)"
        )
        database.execute("UPDATE run SET metric_set = ''")
    assert listed(ngil, "validation_fap=12", "fap=90") == ["run1"]


def test_only_a_changed_registry_recomputes(ngil, store, register):
    register(ERROR)
    add_run(store)
    revision = fetch(store, 1).revision
    assert listed(ngil, "worst_error=60") == ["run1"] and fetch(store, 1).revision == revision
    register(replace(ERROR, compute=lambda rows: 1.0, version=2))
    assert listed(ngil, "worst_error=1") == ["run1"]
    with store.reading() as session:
        assert [run.id for run in queries.changed_since(session, revision)] == [1]


def test_a_plugins_option_keeps_a_name_that_a_metric_has(ngil, store):
    add_run(store)
    add_run(store)
    with store.writing() as session:
        run = session.get_one(Run, 1)
        run.config = run.config | {"af": "relu"}
    assert listed(ngil, "af=relu") == ["run1"] and listed(ngil, "af=-40") == ["run2"]
    assert api.runs().af.tolist() == ["relu", -40]
