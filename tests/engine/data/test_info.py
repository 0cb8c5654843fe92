import io
import json
import subprocess
import sys

import numpy as np
import pytest
from rich.console import Console

from engine.config.preview import describe_data
from engine.data.graph import Dataset
from engine.errors import UsageError
from ngil_tui.render.data import info_report
from tests.support.graphs import graph_of, npz_arrays


@pytest.fixture
def path(tmp_path):
    """A path of six nodes and a lone one. Node 5 has no label."""
    graph, labels = graph_of([(n, n + 1) for n in range(5)], 7), np.array([0, 0, 1, 2, 2, -1, 0])
    arrays = npz_arrays(Dataset(graph, labels, ["[red]a", "b\x1b[2J", "c"]))
    np.savez(tmp_path / "path.npz", **arrays, time=[1, 1, 1, 2, 2, 2, 2])
    return str(tmp_path / "path.npz")


def test_counts_worked_out_by_hand(path, monkeypatch):
    monkeypatch.setattr("engine.data.info._NODES_AT_ONCE", 3)
    info = describe_data({"dataset": path, "classes_per_task": 1})
    expected = {"nodes": 7, "edges": 5, "features": 7, "classes": 3, "unlabelled": 1}
    expected |= {"isolated": 1, "max_degree": 2, "homophily": 0.5, "time": "1 to 2"}
    assert {key: info[key] for key in expected} == expected
    keys = "nodes", "edges", "edges_to_earlier", "edges_to_later"
    rows = [[task[key] for key in keys] for task in info["tasks"]]
    assert rows == [[3, 1, 0, 1], [1, 0, 1, 1], [3, 2, 1, 0]]
    assert json.loads(json.dumps(info)) == info


def test_the_preview_has_the_tasks_and_the_fingerprint_of_the_run(ngil, path):
    info = ngil("data", "info", path, "-p", "time", "--seed", 3, "--json").json
    flags = "--method bare --protocol time --seed 3 --epochs 1 --threads 1 --json"
    run = ngil("run", "--dataset", path, *flags.split()).json
    assert run["fingerprint"] == info["fingerprint"]
    for key in ("period", "classes", "train", "test"):
        assert [task[key] for task in run["tasks"]] == [task[key] for task in info["tasks"]]


def test_names_stay_text(path):
    console = Console(file=io.StringIO(), width=120)
    console.print(info_report(describe_data({"dataset": path})))
    assert "[red]a (3), b\\x1b[2J (1)" in console.file.getvalue()


def test_a_graph_too_small_for_the_default_tasks_is_still_described(tmp_path):
    np.savez(tmp_path / "one.npz", **npz_arrays(Dataset(graph_of([], 2), np.zeros(2, int), ["a"])))
    values = {"dataset": str(tmp_path / "one.npz")}
    info = describe_data(values)
    assert (info["tasks"], info["homophily"]) == ([], None)
    assert "needs 2 classes" in info["notes"][0]
    with pytest.raises(UsageError, match="needs 2 classes"):
        describe_data(values | {"protocol": "cat"})


@pytest.mark.parametrize(
    ("assignment", "message"),
    [("period=2", "Did you mean 'periods'"), ("sizes=1,2", "brackets"), ("mu=2", "csbm")],
)
def test_mistakes(ngil, path, assignment, message):
    assert message in ngil("data", "info", path, "--set", assignment, code=2).err


def test_describing_data_loads_no_torch_and_rendering_it_no_numpy():
    script = (
        "import sys, engine.config, ngil_tui.render.data, ngil_tui.cli.app\n"
        "assert not {'numpy', 'scipy'} & set(sys.modules)\n"
        "from engine.config.preview import describe_data\n"
        "from engine.data.info import list_datasets\n"
        "describe_data({'dataset': 'csbm', 'protocol': 'time'}), list_datasets()\n"
        "assert not {'torch', 'pandas', 'pyarrow'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
