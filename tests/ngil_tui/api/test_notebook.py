"""Classes as methods, and what a notebook shows."""

import runpy
import sys
from pathlib import Path

import pytest

from engine.methods.ridge import Ridge
from ngil_tui import api
from ngil_tui.jobs.planner import Planner
from tests.support.graphs import code_blocks

EXPERTS = code_blocks((Path(__file__).parents[3] / "docs/plugins.md").read_text(), "python")[1]
SCRIPT = """\
import numpy as np
import scipy.sparse
import torch
from engine.methods.prototypes import *
from layers import flipped
from ngil_tui import api

nodes, SCALE, shift = api, np.float32(2), torch.ones(1)
LOWEST = -np.inf
twice = lambda logits: SCALE * logits.clamp(min=LOWEST)

class Base(Prototypes):
    class Options(Prototypes.Options):
        flip: bool = False

class Mine(Base):
    def predict(self, graph, nodes):
        assert scipy.sparse.issparse(graph.adjacency)
        logits = twice(super().predict(graph, nodes)) + shift
        return flipped(logits) if self.options.flip else logits

SCALE = np.float32(3)
CHANGE
results = api.run_grid("GRAPH", Mine, {"flip": [False, True]})
"""
PINNING = """\
from engine.user_code.data_files import data_file
PRIORS = data_file("priors")
PATH = PRIORS / "scale.txt"
twice = lambda logits: float(PATH.read_text()) * logits
"""
PAPER = """\
dataset = "GRAPH"
seeds = 0
label_noise = 0.2
rows = [{ label = "<b>", method = "ridge", tune = { penalty = [1.0, 1000.0] } }]
"""


@pytest.fixture
def script(tmp_path, small_npz, monkeypatch):
    def run(change=""):
        (tmp_path / "layers.py").write_text("def flipped(logits): return -logits\n")
        path = tmp_path / f"script{abs(hash(change))}.py"
        path.write_text(SCRIPT.replace("GRAPH", str(small_npz)).replace("CHANGE", change))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "layers", raising=False)
        return runpy.run_path(str(path), run_name="__main__")["results"]

    return run


def test_a_class_is_stored_with_what_it_uses_and_outlives_its_script(script, ngil, tmp_path):
    plain, flipped = script()
    assert plain.fap > 80 > 20 > flipped.fap
    source = ngil("methods", "--source", plain.id).out
    assert "numpy.array(3.0" in source and "def flipped" in source and "api" not in source

    for file in tmp_path.glob("*.py"):
        file.unlink()
    assert ngil("rerun", flipped.id, "--json").json["fap"] == flipped.fap
    assert len(api.load_model(plain).predict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("shift = torch.nn.Linear(1, 1)", "uses the global shift, a Linear"),
        ("shift = torch.ones(200, 200)", "uses the global shift, a Tensor"),
        ("Mine.predict = lambda *_: None", "Mine is not as its definition"),
        ("Base.stores = 'more'", "is not as its definition"),
        ("class Base(Prototypes): pass", "Mine is not as its definition"),
        ("Mine = Mine.Options()", "A method is a name"),
        ("Mine = type('Other', (Mine,), {})", "outside any function"),
    ],
)
def test_a_class_that_cannot_be_stored_as_it_is_says_why(script, change, message):
    with pytest.raises(api.UsageError, match=message):
        script(change)


def test_the_dashboard_clones_the_run_of_a_class(script, small_npz, store, inline_queue):
    flipped, planner = script()[1], Planner(store)
    form = planner.clone(2)["values"] | {"dataset": str(small_npz), "flip": "false", "seed": "1"}
    assert planner.check(form, cloned=2)["runs"] == 1
    assert api.load_run(*planner.queue(form, cloned=2)["new"]).fap > flipped.fap


def test_a_global_path_from_data_file_stays_pinned(script, tmp_path):
    (tmp_path / "priors").mkdir()
    (scale := tmp_path / "priors/scale.txt").write_text("1")
    first = script(PINNING)[0]
    scale.write_text("-1")
    with pytest.raises(api.UsageError, match="priors has changed"):
        api.load_model(first).predict()


@pytest.mark.slow
def test_an_experiment_shows_as_its_table(own_data, small_npz, inline_queue):
    Path("paper.toml").write_text(PAPER.replace("GRAPH", str(small_npz)))
    result = api.experiment("paper.toml")
    shown = result._repr_html_()
    assert "&lt;b&gt;" in shown and "<b>" not in shown and f"{result.table['mean'][0]:.1f}" in shown
    assert "used the true validation labels" in Path("paper/table.tex").read_text()


def test_results_and_comparisons_show_as_html_in_which_names_stay_text(small_npz):
    results = api.run_grid(small_npz, [Ridge, "prototypes"], {"seed": [0, 1]}, name="<b>")
    assert results[0].config["method"] == "ridge"
    one, table = results[0]._repr_html_(), api.compare(results)
    assert "&lt;b&gt;" in one and "<b>" not in one and f"{results[0].matrix[1, 0]:.1f}" in one
    assert table._repr_html_() == results._repr_html_()
    assert f"{table['mean'][0]:.1f}" in table._repr_html_() and table.attrs["answers"]
    table["mine"] = 1
    assert "mine" in table._repr_html_() and "<table" in table.head(1)._repr_html_()


@pytest.mark.slow
def test_a_class_from_a_real_kernel_trains_in_workers_and_predicts_afterwards(small_npz, tmp_path):
    from jupyter_client import KernelManager

    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.start_kernel(cwd=tmp_path)
    client, shown = manager.blocking_client(), []
    client.start_channels()
    grid = f"api.run_grid('{small_npz}', [Experts, 'bare'], epochs=3, threads=1, workers=2)"
    timed = "%%time\n" + EXPERTS
    try:
        client.wait_for_ready(120)
        for cell in ("from ngil_tui import api\ndata = api", timed, grid, "api.load_run(1)"):
            reply = client.execute_interactive(cell, output_hook=shown.append, timeout=600)
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    pages = [each["content"]["data"]["text/html"] for each in shown if "data" in each["content"]]
    assert "Experts.py" in pages[0] and "Forgetting" in pages[1]
    assert len(api.load_model(1).predict())
