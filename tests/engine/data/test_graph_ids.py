"""`Dataset.node_ids` is None exactly when the nodes have only row numbers."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from engine.data.imported import imported_folder, load_imported, save_imported
from ngil_tui.api._graphs import name_of


@pytest.mark.parametrize(
    ("written", "are_ids"),
    [("0 1 2", False), ("1 2 3", True), ("1 0 2", True), ("0 1 3", True), ("00 01 02", True)],
)
def test_an_import_has_ids_unless_they_are_its_row_numbers(
    ngil, tmp_path, own_data_dir, written, are_ids
):
    ids, nodes, edges = written.split(), tmp_path / "nodes.csv", tmp_path / "edges.csv"
    nodes.write_text("id,label\n" + "".join(f"{id_},a\n" for id_ in ids))
    edges.write_text(f"{ids[0]},{ids[1]}")
    ngil("data", "import", "mine", "--nodes", nodes, "--edges", edges)
    mine = load_imported("mine")
    assert mine.node_ids == (ids if are_ids else None)
    assert mine.ids_of(np.arange(3)) == ids


def test_row_numbers_that_an_older_release_stored_are_not_ids(small, own_data_dir):
    save_imported("mine", replace(small, node_ids=[f"n{row}" for row in range(120)]))
    (imported_folder("mine") / "node_ids.json").write_text(json.dumps([*map(str, range(120))]))
    assert (load_imported("mine").node_ids, load_imported("mine").digest) == (None, small.digest)


@pytest.mark.parametrize(
    ("given", "name", "ids"),
    [
        (None, "pyg-e91cd9f106", None),
        ([0, 1], "pyg-eddbbd1a21", None),
        ([1, 0], "pyg-5bde5d2258", ["1", "0"]),
    ],
)
def test_a_data_object_keeps_the_name_of_the_first_release(own_data_dir, given, name, ids):
    data = Data(x=torch.eye(2), edge_index=torch.tensor([[0], [1]]), node_ids=given)
    assert name_of(data) == name
    assert load_imported(name).node_ids == ids
