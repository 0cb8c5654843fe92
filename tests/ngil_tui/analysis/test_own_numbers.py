"""A number that a method records is a metric like any other."""

import csv
import io

import numpy as np
import pytest
import torch

from engine.errors import UsageError
from engine.methods.context import Context
from ngil_tui import api
from tests.support.runs import add_run
from tests.support.seeds import add_numbered, squeezed

PLUGIN = '''
from engine.methods.bare import Bare


class Measured(Bare):
    """Records how far its learning rate is from 0.01, and the number of its tasks."""

    def consolidate(self, task, context):
        context.record_metric("gap", abs(self.options.lr - 0.01), higher_is_better=False)
        context.record_metric("tasks", task.index + 1)
        if task.index == 0:
            context.record_metric("first", len(task.train))
'''


def listed(ngil, *words):
    return [run["id"] for run in ngil("list", *words, "--json").json]


@pytest.fixture
def plugin(tmp_path):
    (path := tmp_path / "measured.py").write_text(PLUGIN)
    return path


def test_a_run_keeps_the_last_value_of_each(ngil, plugin, quick, tmp_path):
    run = ngil("run", "-m", plugin, *quick, "--lr", "0.03", "--json").json
    own = {"my_gap": pytest.approx(0.02), "my_tasks": 3, "my_first": 24}
    assert {key: run[key] for key in own} == own
    assert "my_gap 0.02" in squeezed(ngil("show", "1").out)
    ngil("export", "1", "-o", tmp_path / "runs.ngil")
    ngil("import", tmp_path / "runs.ngil", "--home", tmp_path / "there")
    assert api.runs("my_tasks=3", home=tmp_path / "there")[list(own)].iloc[0].to_dict() == own


def test_a_loop_of_the_users_own_records_them_too(small_npz):
    with api.stream(small_npz, lambda graph: graph.x[:, :6]) as tasks:
        for task in tasks:
            task.record_metric("seen", torch.tensor(task.seen))
    assert tasks.result.metrics["my_seen"] == 6


def test_they_are_filtered_and_sorted(ngil, store):
    add_numbered(store, "bare", [0.004, 0.001, 0.003])
    add_run(store)
    assert listed(ngil, "my_error>0.002") == ["run1", "run3"]
    assert listed(ngil, "my_error=none") == ["run4"]
    assert "Did you mean 'my_error'" in ngil("list", "my_eror>1", code=2).err
    assert listed(ngil, "--sort", "my_error") == ["run1", "run3", "run2", "run4"]
    assert listed(ngil, "--sort", "my_error", "--reverse", "--limit", "2") == ["run2", "run3"]
    header, first, *_ = squeezed(ngil("list", "--sort", "my_error").out)
    assert header.endswith("my_error time") and first.endswith("0.004 1.5s")
    assert listed(ngil, "--sort", "validation_anytime", "--reverse")[-1] == "run4"
    assert "Did you mean 'macro_f1'" in ngil("list", "--sort", "macrof1", code=2).err
    assert np.array_equal(api.runs().my_error, [0.004, 0.001, 0.003, np.nan], equal_nan=True)
    ngil("rm", "1-3", "--yes")
    assert "my_error" not in api.runs()


def test_they_are_tested_and_tabled(ngil, store):
    add_numbered(store, "bare", [0.004, 0.005, 0.006])
    add_numbered(store, "lwf", [0.0011, 0.002, 0.0029])
    compared = squeezed(ngil("compare", "1-6", "--metric", "my_error", "--details").out)
    row = compared[compared.index("my_error against lwf") + 2]
    assert row == "bare 3 +0.003 [+0.00275, +0.00325] <0.001 higher"
    groups = ngil("compare", "1-6", "--json").json["groups"]
    assert groups[1]["differences"]["my_error"]["mean"] == pytest.approx(-0.003)
    table = ngil("export", "1-6", "--metric", "my_error", "--against", "bare").out
    assert squeezed(table)[2:4] == ["| lwf | **0.002** ± 0.0009 ↓ |", "| bare | 0.005 ± 0.001 |"]
    assert "in percent" not in table
    for flags, column, value in (([], "my_error", 0.004), (["--groups"], "my_error_mean", 0.005)):
        rows = csv.DictReader(io.StringIO(ngil("export", "1-6", "-f", "csv", *flags).out))
        assert float(next(rows)[column]) == pytest.approx(value)
    figure = ngil("export", "1-6", "-f", "svg", "--figure", "curves", "--metric", "my_error")
    assert ">Error<" in figure.out


@pytest.mark.usefixtures("inline_queue")
def test_they_are_tuned_for_in_their_direction(ngil, plugin, quick):
    flags = ["tune", "-m", plugin, *quick, "--lr", "0.1,0.011,0.001", "--json"]
    found = ngil(*flags, "--metric", "my_gap").json
    assert (found["metric"], found["config"]["lr"]) == ("my_gap", 0.011)
    refused = ngil(*flags, "--metric", "my_gaps", code=2).err
    assert "has no my_gaps" in refused and "my_gap, my_tasks" in refused


@pytest.mark.parametrize(
    ("name", "value"),
    [("Top 1", 1), ("", 1), ("x", float("nan")), ("x", 1e200), ("x", None), ("x", torch.ones(2))],
)
def test_a_bad_name_or_value_is_refused(name, value):
    with pytest.raises(UsageError, match="metric"):
        Context(0, 0).record_metric(name, value)
