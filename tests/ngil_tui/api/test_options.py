import pytest
import torch

from ngil_tui import api

QUICK = {"epochs": 3, "hidden": 8, "threads": 1}
PLUGIN = """
from engine.methods.bare import Bare

class Older(Bare):
    class Options(Bare.Options):
        training_graph: str = "mine"
"""


def test_training_graph_is_the_axis_graph(ngil, quick, small_npz):
    result = api.run(small_npz, "bare", training_graph="strict", **QUICK)
    by_command = ngil("run", "-m", "bare", *quick, "--set", "graph=strict", "--json").json
    assert result.config == by_command["config"] and result.config["graph"] == "strict"
    assert result.as_json()["views"] == by_command["views"]
    with pytest.raises(api.UsageError, match="graph cannot change"):
        api.continue_run(result, small_npz, training_graph="evolving")


def test_a_stream_takes_training_graph(small_npz):
    def sizes(**options):
        with api.stream(small_npz, lambda g: torch.zeros(g.num_nodes, 6), **options) as tasks:
            return [task.train.num_nodes for task in tasks]

    evolving, strict = sizes(), sizes(training_graph="strict")
    assert api.load_run("last").config["graph"] == "strict"
    assert evolving == [40, 80, 120] and max(strict) <= 40


def test_a_plugin_keeps_its_own_option_of_that_name(small_npz, tmp_path):
    (plugin := tmp_path / "older.py").write_text(PLUGIN)
    config = api.run(small_npz, plugin, training_graph="other", **QUICK).config
    assert (config["training_graph"], config["graph"]) == ("other", "evolving")
