"""Store what a user of this version would have, for every later version to open.

    python -m tests.release.keep

It writes `stored/VERSION.zip` unless that exists. The graphs are synthetic.
"""

import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from engine.config.resolution import keys_of
from engine.methods.catalog import BUILT_IN
from ngil_tui import __version__, api
from ngil_tui.cli.app import app
from ngil_tui.dashboard.screens.review import Decisions
from ngil_tui.jobs import control
from ngil_tui.jobs.predicting import Predictor
from ngil_tui.jobs.reviewing import open_review
from store import references
from store.database import Store
from tests.support.catalogue import as_files, catalogue
from tests.support.graphs import code_blocks, edges_of, synthetic
from tests.support.runs import eventually

STORED = Path(__file__).parent / "stored"
SMALL = {"epochs": 20, "hidden": 4, "latent": 2, "width": 32, "encoders": 2, "positions": 2}
TINY = "--epochs", 5, "--hidden", 4, "--threads", 1
OLD_SPLIT = ["--set", "group_copies=false"]
CONFIG = """\
dataset = "shop"
protocol = "sea-er"
epochs = 5
hidden = 4
budget = 2
views = ["3-hop"]

[grid]
method = ["er-random", "sea-er"]
seed = [0, 1]
"""
PLUGIN = """\
import os

from engine.methods.replay.base import Replay


class Halting(Replay):
    def select(self, task, count, context):
        if task.index == 1 and "NGIL_TEST_HALT" in os.environ:
            raise RuntimeError("halted")
        return context.rng("kept").permutation(len(task.train.nodes))[:count]
"""
GRAPH_AND_TASKS = """\
import torch
from torch_geometric.data import Data


def dataset():
    x = torch.eye(6).repeat(8, 1)
    return Data(x=x, edge_index=torch.arange(48).view(2, -1), y=x.argmax(1) % 2)


def tasks(dataset, rng):
    return torch.arange(dataset.graph.size).numpy() // 24
"""
EXPERIMENT = """\
dataset = "shop"
seeds = "0-1"
trials = 2
epochs = 2
hidden = 4
threads = 1

[[rows]]
label = "Ours"
method = "experts.py"
tune = { lr = "0.001..0.1" }

[[rows]]
label = "No gate"
inherits = "Ours"
gate = false
"""


def ngil(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result.stdout


def import_graph():
    dataset = synthetic(classes=4, each=10, features=8)
    ids = np.array([f"item {number}" for number in range(dataset.graph.size)])
    nodes = pd.DataFrame(dataset.graph.features @ np.eye(8), ids).add_prefix("word")
    nodes["kind"] = np.array(["café", "thé", "=cola", "eau"])[dataset.labels]
    nodes["year"] = 2020 + np.arange(len(ids)) % 3
    nodes.to_csv("nodes.csv", index_label="id")
    edges = pd.DataFrame(ids[np.array(edges_of(dataset.graph))], columns=["source", "target"])
    edges.to_csv("edges.csv", index=False)
    files = "--edges", "edges.csv", "--nodes", "nodes.csv"
    ngil("data", "import", "shop", *files, "--label", "kind", "--time", "year")


def train():
    common = "--dataset", "shop", "--threads", 1
    for method in BUILT_IN:
        sizes = [f"--set={key}={size}" for key, size in SMALL.items() if key in keys_of(method)]
        ngil("run", "--method", method, *common, *sizes, "--name", method, "--tag", "each")
    tiny = "--dataset", "shop", *TINY
    ngil("run", "--method", "sea-er", *tiny, "--protocol", "regnn", "--note", "copies, by 1 é")
    ngil("run", "--method", "bare", *tiny, "--protocol", "time")
    ngil("rm", "last", "--yes")

    Path("halting.py").write_text(PLUGIN)
    ngil("run", "--method", "halting.py", *tiny, "--name", "unbroken")
    os.environ["NGIL_TEST_HALT"] = "1"
    ngil("run", "--method", "halting.py", *tiny, "--name", "halted", code=1)
    ngil("export", "sea-er", "regnn", "--checkpoints", "--node-data", "--output", "runs.ngil")
    ngil("export", "regnn", "--checkpoints", "--output", "model.ngil")


def write_a_paper():
    """Store a run of users' files, a search, and an experiment with its folder."""
    manual = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
    Path("experts.py").write_text(code_blocks(manual, "python")[1])
    Path("own.py").write_text(GRAPH_AND_TASKS)
    files = "--method", "experts.py", "--dataset", "own.py", "--set", "setting=own.py"
    ngil("run", *files, *TINY, "--name", "own")
    search = "--method", "bare", "--dataset", "shop", "--lr", "0.001..0.1", "--seeds", "0-1"
    ngil("tune", *search, *TINY, "--trials", 2, "--output", "tuned.toml")
    Path("paper.toml").write_text(EXPERIMENT)
    ngil("experiment", "paper.toml")


def keep_up():
    """Store a graph with a preparation and three versions, and a run that has followed it."""
    nodes, edges = catalogue(90)
    nodes, old = nodes.drop(columns="title"), edges.isin(nodes.id[:60].tolist()).all(axis=1)
    first = as_files(Path(), "may", nodes=nodes[:60], edges=edges[old])
    later = as_files(Path(), "june", nodes=nodes[60:], edges=edges[~old])
    api.import_graph("catalogue", **first, label="category", prepare=True)
    parent = api.run("catalogue", "ridge", width=32, threads=1)
    api.update_graph("catalogue", **later)
    api.update_graph("catalogue", **as_files(Path(), "gone", remove_nodes=nodes[:5][["id"]]))
    api.continue_run(parent, name="kept-up")


def review(store):
    """Store a fit with a review, an undo and a new import, and leave two more reviews open."""
    nodes = catalogue(70)[0]
    nodes.loc[45:, "category"] = None
    nodes[60:].to_csv("new.csv", index=False)
    nodes = nodes[:60]
    api.import_graph("table", nodes=nodes, label="category", prepare=True)
    api.import_graph("table", nodes=nodes[1:], label="category", prepare=True, replace=True)
    api.fit("table", name="fitted", threads=1)
    ngil("predict", "fitted", "--least-sure", 3, "--for-review", "--output", "reviewed.csv")
    api.update_graph("table", nodes=pd.read_csv("reviewed.csv").assign(checked="x"))
    api.update_graph("table", **as_files(Path(), "slip", remove_nodes=nodes[1:3][["id"]]))
    api.undo_update("table")
    api.continue_run("fitted", name="refitted")
    ngil("store", "prune", "fitted", "--yes")  # A fit of text is the archive's largest file.
    ngil("predict", "refitted", "--least-sure", 3, "--output", "open.xlsx")
    decisions, rows = review_of(store, "refitted")
    decisions.add(rows[0] | {"label": "toys"})


def review_of(store, name):
    """Return the decisions and the rows that the dashboard's review of a run opens."""
    with store.reading() as session:
        [run] = references.find(session, [name])
    opened = open_review(Predictor(store, run), doubted=False)
    return Decisions(Path(opened["decisions"])), opened["rows"]


def leave_a_run_waiting(store):
    eventually(lambda: not control.is_supervised(store))
    ngil("queue", "pause")
    ngil("queue", "add", "--method", "er-deg", "--dataset", "shop", *TINY, "--name", "waiting")


def forget_the_machine():
    with closing(sqlite3.connect("home/ngil.db", isolation_level=None)) as database:
        database.execute("UPDATE run SET host = NULL, environment = '{}'")
        database.execute("UPDATE run SET graphs = json_remove(graphs, '$[0].folder')")
        database.execute("VACUUM")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.rmtree("home/locks")
    Path("home/logs", f"run{len(BUILT_IN) + 4}.log").write_text("Failed: halted\n")
    Path("halting.py").unlink()


def answers():
    """What this version reads in those files."""
    asked = [["list"], ["data", "info", "shop", *OLD_SPLIT], ["show", "regnn", "--losses"]]
    asked += [["predict", method, "--probabilities"] for method in BUILT_IN]
    asked += [
        ["predict", "kept-up", "--explain", "--false-alarms", "0.2"],
        ["data", "info", "catalogue@2", *OLD_SPLIT],
        ["data", "log", "table"],
        ["predict", "own", "--probabilities"],
        ["predict", "refitted", "--probabilities"],
        ["predict", "refitted", "--new-nodes", "new.csv", "--probabilities"],
    ]
    return [[words, json.loads(ngil(*words, "--json"))] for words in asked]


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.pop("NGIL_DATA_MIRROR", None)
        os.environ.update(NGIL_HOME="home", NGIL_DATA_DIR="data")
        import_graph()
        train()
        keep_up()
        write_a_paper()
        with closing(Store(Path("home"))) as store:
            review(store)
            leave_a_run_waiting(store)
        forget_the_machine()
        Path("grid.toml").write_text(CONFIG)
        Path("shown.toml").write_text(ngil("show", "regnn", "--config"))
        Path("answers.json").write_text(json.dumps(answers()))
        if not (STORED / f"{__version__}.zip").exists():
            shutil.make_archive(f"{STORED / __version__}", "zip")


if __name__ == "__main__":
    main()
