"""A bundle of a user's own graph has no node's record and no cell, unless it is asked to."""

import hashlib
import json
import zipfile
import zlib
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from engine.data.datasets import NAMES
from engine.data.datasets.named import SOURCES
from engine.data.imported import load_imported
from engine.methods.catalog import BUILT_IN
from engine.training import checkpoint, portable
from engine.training.node_index import NodeHashes
from ngil_tui import api
from ngil_tui.export.bundles.node_data import has_own_graph
from store import checkpoints
from store.errors import RequestError
from store.tables import Run
from tests.support.graphs import smallest

pytestmark = pytest.mark.usefixtures("own_data")
NODES = 131
THERE = ["--home", "there"]


def people(ngil, *flags, name="people", prefix="person", first=0):
    """Import a table with e-mail addresses as ids, and return it."""
    rng, rows = np.random.default_rng(first), np.arange(NODES)
    table = pd.DataFrame(
        {
            "mail": [f"{prefix}{row + first}@example.org" for row in rows],
            "plan": np.array(["free", "plus", "team", "corp"])[rows % 4],
            "age": rng.normal(40, 9, NODES) + 5 * (rows % 4),
            "spent": rng.normal(500, 90, NODES),
            "surname": rng.choice(["Abernathy", "Okonkwo", "Lindqvist"], NODES),
            "clinic": np.array(["Northgate", "Southmoor"])[2 * rows // NODES],
            "joined": (np.datetime64("1987-03-05") + rows).astype(str),
        }
    )
    table.to_csv("nodes.csv", index=False)
    ends = rng.choice(table.mail.to_numpy(), (400, 2))
    pd.DataFrame(ends, columns=["source", "target"]).to_csv("edges.csv", index=False)
    files = ["--nodes", "nodes.csv", "--edges", "edges.csv", "--id", "mail", "--label", "plan"]
    ngil("data", "import", name, *files, *flags)
    return table


def train(ngil, method, *flags, dataset="people"):
    sizes = [f"--set={key}={value}" for key, value in smallest(method, epochs=2).items()]
    ngil("run", "-m", method, "-d", dataset, "--threads", 1, *sizes, *flags)


def members(path="runs.ngil"):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def leaves(tree):
    if isinstance(tree, dict | list | tuple):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(part)
    else:
        yield tree


def everything_in(path="runs.ngil"):
    """Return the bytes of all members, with those of the compressed texts in the records."""
    found = members(path)
    parts = list(found.values())
    for record in (json.loads(found[name]) for name in found if name.endswith("run.json")):
        for text in (leaf for leaf in leaves(record) if isinstance(leaf, str)):
            with suppress(ValueError, zlib.error):
                parts.append(zlib.decompress(b64decode(text)))
    return b"\n".join(parts)


def found_in(content, table):
    """Return which kinds of the table's cells, and of their hashes, `content` holds."""
    dataset = load_imported("people")
    texts = {column: table[column].astype(str) for column in table.columns.drop("plan")}
    sought = {column: [cell.encode() for cell in cells] for column, cells in texts.items()}
    sought["lower case"] = [cell.lower().encode() for cell in (*table.surname, *table.clinic)]
    sought["sha256"] = [hashlib.sha256(id_).hexdigest()[:12].encode() for id_ in sought["mail"]]
    for kind, hashes in NodeHashes.of(dataset)._asdict().items():
        sought[kind] = [each.tobytes() for each in hashes]
    sought["rows"] = [row.tobytes() for row in dataset.graph.features]
    return {kind for kind, needles in sought.items() if any(each in content for each in needles)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "protocol", "cell"),
    [
        ("er-random", [], None),
        ("ridge", ["-s", "setting=domain"], "clinic"),
        ("bare", ["-s", "setting=time", "-s", "periods=2"], "joined"),
    ],
)
def test_a_default_bundle_has_no_id_no_cell_and_no_hash_of_one(ngil, store, method, protocol, cell):
    table = people(ngil, "--time", "joined", "--domain", "clinic")
    train(ngil, method, *protocol)
    with store.writing() as session:
        session.get_one(Run, 1).error = f"Something about {table.mail[0]}."
    store.log_path(1).write_text(f"A method has printed {table.age[0]}.")

    said = ngil("export", 1, "--checkpoints", "--node-data", "-o", "runs.ngil").err
    assert found_in(everything_in(), table) == {"mail", "age", "ids", "contents", cell} - {None}
    assert "node data of your own graphs" in said

    said = ngil("export", 1, "--checkpoints", "-o", "runs.ngil").err
    assert found_in(everything_in(), table) == set()
    assert "1 model" in said and "no node's record" in said
    [packed] = (content for name, content in members().items() if name.endswith(".tensors"))
    state = checkpoint.load(portable.to_checkpoint(packed))
    assert not any(leaf.numel() for leaf in leaves(state["card"]) if torch.is_tensor(leaf))
    assert "buffers" not in state["memory"]

    ngil("import", "runs.ngil", *THERE)
    here, there = (ngil("predict", 1, "--json", *home).json for home in ([], THERE))
    for key in ("id", "label", "confidence", "calibrated_confidence"):
        assert [row[key] for row in there] == [row[key] for row in here]
    assert (
        ngil("show", 1, "--json", *THERE).json["matrix"] == ngil("show", 1, "--json").json["matrix"]
    )
    ngil("show", 1, *THERE)
    ngil("export", 1, "-o", "report.html", *THERE)


def test_the_api_packs_and_imports_as_the_commands_do(ngil):
    table = people(ngil)
    train(ngil, "er-random")
    api.export([1], "runs.ngil", checkpoints=True)
    assert found_in(everything_in(), table) == set()
    [run] = api.import_runs("runs.ngil", home="there")
    assert run.fap == api.load_run(1).fap
    api.export([1], "runs.ngil", node_data=True)
    api.import_runs("runs.ngil", home="there")
    assert api.load_predictions(1, home="there").equals(api.load_predictions(1))
    with pytest.raises(api.UsageError, match="--node-data is for bundle"):
        api.export([1], "table.csv", node_data=True)


@pytest.mark.slow
def test_other_exports_have_no_id_and_no_feature(ngil):
    table = people(ngil)
    train(ngil, "er-random")
    for form in ("json", "csv", "html", "markdown", "latex"):
        ngil("export", 1, "--format", form, "-o", "exported")
        assert found_in(Path("exported").read_bytes(), table) == set()


def test_other_ids_change_only_the_graphs_digests(ngil, monkeypatch):
    bundles = []
    for prefix in ("person", "someone"):
        monkeypatch.setenv("NGIL_DATA_DIR", f"{prefix}-data")
        monkeypatch.setenv("NGIL_HOME", f"{prefix}-store")
        people(ngil, prefix=prefix)
        train(ngil, "er-random")
        ngil("export", 1, "--checkpoints", "-o", "runs.ngil")
        found = members()
        record = found["runs/0/run.json"] = json.loads(found["runs/0/run.json"])
        del record["run"]["graphs"][0]["content"]["node_ids"]
        # These differ between any two runs.
        for part in (record["run"], *record["results"]):
            for key in [
                key for key in part if key.endswith(("_at", "seconds", "peak_memory_bytes"))
            ]:
                del part[key]
        bundles.append(found)
    assert bundles[0] == bundles[1]


@pytest.mark.parametrize(
    ("importing", "training", "held"),
    [
        (["--prepare"], [], "the categories of 'surname', 'clinic'"),
        (["--text", "surname"], [], "the hashed words of 'surname'"),
        (["--features", "words.json"], [], "the words that its features are named by"),
        (["--ignore", "age,spent"], [], "as they have no features"),
        ([], ["-s", "graph=isolated"], "stored rows"),
        ([], ["--protocol", "online"], "stored rows"),
    ],
)
def test_a_model_with_cells_needs_the_flag(ngil, importing, training, held):
    words = {f"person{row}@example.org": ["gout", f"drug{row % 7}"] for row in range(NODES)}
    Path("words.json").write_text(json.dumps(words))
    people(ngil, *importing)
    train(ngil, "er-random", *training)
    said = ngil("export", 1, "--checkpoints", "-o", "runs.ngil", code=2).err
    assert held in said and "--node-data" in said and not Path("runs.ngil").exists()
    ngil("export", 1, "-o", "runs.ngil")
    assert not any(cell in everything_in().lower() for cell in (b"okonkwo", b"gout"))


@pytest.mark.parametrize("method", ["ridge", "prototypes"])
def test_the_sum_of_a_single_node_needs_the_flag(ngil, method):
    people(ngil)
    train(ngil, method, "-s", "shots=1")
    assert "the row of a node" in ngil("export", 1, "--checkpoints", "-o", "a.ngil", code=2).err


def test_a_plugins_model_needs_the_flag(ngil):
    people(ngil)
    Path("mine.py").write_text("from engine.methods.bare import Bare\nclass Mine(Bare): pass\n")
    train(ngil, "mine.py")
    assert "plugin" in ngil("export", 1, "--checkpoints", "-o", "runs.ngil", code=2).err
    assert "source code for 1 run" in ngil("export", 1, "-o", "runs.ngil").err


@pytest.mark.slow
@pytest.mark.parametrize("method", BUILT_IN)
def test_each_methods_model_is_refused_or_predicts_alike_without_its_nodes(ngil, method):
    table = people(ngil)
    train(ngil, method)
    exported = ngil("export", 1, "--checkpoints", "-o", "runs.ngil", code=None)
    assert bool(exported.code) == (method in ("ssm", "tem", "cat", "puma", "delome")), exported.err
    if not exported.code:
        assert found_in(everything_in(), table) == set()
        [packed] = (content for name, content in members().items() if name.endswith(".tensors"))
        memory = checkpoint.load(portable.to_checkpoint(packed))["memory"]
        # Node numbers and labels are the only whole numbers that a memory keeps in tensors.
        assert all(leaf.is_floating_point() for leaf in leaves(memory) if torch.is_tensor(leaf))
        ngil("import", "runs.ngil", *THERE)
        here, there = (ngil("predict", 1, "--json", *home).json for home in ([], THERE))
        assert [row["confidence"] for row in there] == [row["confidence"] for row in here]


@pytest.mark.slow
def test_what_needs_the_nodes_is_refused_until_a_whole_bundle_comes(ngil):
    people(ngil)
    people(ngil, name="later", first=1000)
    train(ngil, "er-random")
    ngil("export", 1, "--checkpoints", "-o", "runs.ngil")
    ngil("import", "runs.ngil", *THERE)
    commands = ["show 1 --nodes", "show 1 --lost free", "predict 1 --split test"]
    commands += ["predict 1 --flag-unknown -d later"]
    for command in (*commands, "continue 1 -d later"):
        assert "came in a bundle without" in ngil(*command.split(), *THERE, code=None).err
    with pytest.raises(RequestError, match="--node-data"):
        api.load_predictions(1, home="there")
    assert "no node's record" in ngil("export", 1, "--node-data", "-o", "again.ngil", *THERE).err

    for flags, outcome in (([], "updated"), (["--checkpoints"], "present")):
        ngil("export", 1, "--node-data", *flags, "-o", "whole.ngil")
        assert ngil("import", "whole.ngil", "--json", *THERE).json[0]["outcome"] == outcome
    ngil("import", "runs.ngil", *THERE)
    for command in (*commands, "logs 1"):
        assert ngil(*command.split(), *THERE).out == ngil(*command.split()).out
    here, there = (ngil("continue", 1, "-d", "later", "--json", *home).json for home in ([], THERE))
    assert here["matrix"] == there["matrix"]


def test_a_stopped_run_neither_resumes_without_its_nodes_nor_loses_them(ngil, store):
    people(ngil)
    train(ngil, "er-random", "-s", "keep_checkpoints=true")
    ngil("export", 1, "--checkpoints", "-o", "done.ngil")
    with store.writing() as session:
        session.get_one(Run, 1).status = "cancelled"
    ngil("export", 1, "--checkpoints", "-o", "runs.ngil")
    ngil("import", "runs.ngil", *THERE)
    for flags in ([], ["--queue"]):
        assert "--node-data" in ngil("resume", 1, *flags, *THERE, code=2).err

    before = ngil("show", 1, "--nodes").out, checkpoints.read(store, 1, 1)
    assert "run1 is not updated" in ngil("import", "done.ngil").err
    assert (ngil("show", 1, "--nodes").out, checkpoints.read(store, 1, 1)) == before
    assert ngil("import", "done.ngil", "--json", *THERE).json[0]["outcome"] == "updated"


@pytest.mark.parametrize(
    ("config", "is_own"),
    [
        ({"dataset": "cora"}, False),
        ({"dataset": "digits", "earlier_data": ['csbm {"graph_seed": 1}']}, False),
        ({"dataset": "cora", "earlier_data": ["people@2"]}, True),
        ({"dataset": "/graphs/cora.npz"}, True),
    ],
)
def test_any_graph_but_a_named_one_is_the_users_own(config, is_own):
    assert set(SOURCES) == NAMES
    assert has_own_graph(Run(config=config)) == is_own
