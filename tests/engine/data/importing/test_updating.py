"""Versions of an imported graph. The data is synthetic."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from engine.data import prepared
from engine.data.columns import Columns
from engine.data.imported import imported_folder
from engine.data.sources import load_dataset
from engine.errors import UsageError
from ngil_tui import api
from tests.release.keep import STORED
from tests.support.catalogue import as_files, catalogue
from tests.support.graphs import slow_except
from tests.support.kills import after_each_kill

pytestmark = pytest.mark.usefixtures("own_data")
NODES, EDGES = catalogue(200)


def files(stem, **tables):
    return as_files(Path(), stem, **tables)


def flags(stem, **tables):
    paths = files(stem, **tables).items()
    return [word for role, path in paths for word in (f"--{role.replace('_', '-')}", path)]


def among(nodes, edges=EDGES):
    return edges[edges.source.isin(nodes.id) & edges.target.isin(nodes.id)]


def imported(name, nodes, edges=EDGES, **options):
    options = {"prepare": True, "label": "category"} | options
    return api.import_graph(name, **files(name, nodes=nodes, edges=among(nodes, edges)), **options)


def by_id(dataset):
    """Return all that a graph holds, in a form that does not depend on the order of its nodes."""
    ids, names = dataset.node_ids, [*dataset.class_names, None]
    rows = sp.csr_array(dataset.graph.features).toarray().round(5).tolist()
    labels = [names[label] for label in dataset.labels]
    edges = {(ids[a], ids[b]) for a, b in zip(*dataset.graph.ends(), strict=True)}
    return dict(zip(ids, zip(labels, rows, strict=True), strict=True)), edges


@pytest.fixture
def shop():
    imported("shop", NODES[:150])


@pytest.fixture
def june(shop):
    return flags("june", nodes=NODES[150:], edges=EDGES)


@pytest.mark.parametrize("seed", slow_except(range(4), 0))
def test_a_graph_built_by_updates_equals_the_one_imported_whole(seed):
    rng, nodes = np.random.default_rng(seed), NODES[:80].copy()
    edges = among(nodes)
    imported("shop", nodes)
    states = [by_id(load_dataset("shop"))]
    for start in range(80, 200, 30):
        gone, changed = np.split(rng.permutation(nodes.index)[:15], [5])
        changed = nodes.loc[changed].assign(category=rng.choice(["toys", "new"], 10), price="$3")
        removed = nodes.loc[gone, ["id"]]
        nodes = pd.concat([nodes.drop([*gone, *changed.index]), changed, NODES[start : start + 30]])
        added = among(nodes)[lambda e, s=start: e.isin(NODES.id[s:].tolist()).any(axis=1)]
        cut = among(nodes, edges).sample(5, random_state=seed)
        pairs = [set(edge) for edge in cut.values]
        edges = pd.concat([edges[[set(edge) not in pairs for edge in edges.values]], added])
        tables = {"nodes": nodes[-40:], "edges": added, "remove_nodes": removed}
        api.update_graph("shop", **files("month", **tables, remove_edges=cut))
        states.append(by_id(load_dataset("shop")))

    imported("whole", nodes, edges)
    alike = Columns.of(load_dataset("shop@1")).fit(load_dataset("whole"), "whole", [])
    assert states[-1] == by_id(alike)
    assert [by_id(load_dataset(f"shop@{n}")) for n in range(1, 6)] == states
    assert api.prune_graph("shop") == [1, 2, 3, 4]
    assert by_id(load_dataset("shop")) == states[-1]


def test_an_update_says_what_changed_and_the_same_files_change_nothing(ngil, june):
    dry = ngil("data", "update", "shop", *june, "--dry-run", "--json").json
    assert (dry["stored"], dry["version"], load_dataset("shop").version) == (False, 2, 1)
    printed = ngil("data", "update", "shop", *june).out
    assert "Made shop@2" in printed
    assert dry["changes"] == {
        "new_nodes": 50,
        "new_edges": dry["edges"] - api.graph_log("shop")[0]["edges"],
    }
    assert "Nothing has changed" in ngil("data", "update", "shop", *june).out
    assert load_dataset("shop").version == 2


def test_a_file_of_labels_alone_gives_late_and_corrected_ones(ngil):
    imported("shop", NODES.assign(category=NODES.category.where(NODES.index > 1)))
    labels = pd.DataFrame(
        {"id": ["p0", "p2", "p3", "p4"], "category": ["toys", "pets", None, NODES.category[4]]}
    )
    before = load_dataset("shop")
    changes = api.update_graph("shop", **files("labels", nodes=labels))["changes"]
    assert changes == {"late_labels": 1, "corrected_labels": 1, "new_classes": ["pets"]}
    nodes, _ = by_id(load_dataset("shop"))
    assert [nodes[f"p{n}"][0] for n in range(4)] == ["toys", None, "pets", NODES.category[3]]
    assert nodes["p2"][1] == by_id(before)[0]["p2"][1]


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"nodes": NODES[150:].drop(columns="price")}, "lacks their"),
        ({"nodes": NODES[:2], "remove_nodes": NODES[:1][["id"]]}, "in --remove-nodes"),
        ({"edges": among(NODES[:150]), "remove_edges": among(NODES[:150])}, "in --remove-edges"),
        ({"remove_nodes": NODES[:150]}, "remove every node"),
        ({}, "Give some files"),
    ],
)
def test_a_bad_update_names_its_cause_and_changes_nothing(ngil, shop, tables, cause):
    refused = ngil("data", "update", "shop", *flags("bad", **tables), code=None)
    assert refused.code
    assert cause in " ".join(refused.err.split())
    assert load_dataset("shop").version == 1


def test_dated_edges_and_nearest_neighbours_follow_an_update():
    nodes, edges = (
        NODES.assign(year=2000 + NODES.index // 50, weight=NODES.weight / 1000),
        EDGES.assign(on=2003 - EDGES.index % 4),
    )
    options = {"columns": ["weight"], "fill": 0, "prepare": False, "time": "year"}
    imported("dated", nodes[:150], edges, edge_time="on", **options)
    api.update_graph("dated", **files("more", nodes=nodes[150:], edges=edges))
    imported("whole", nodes, edges, edge_time="on", **options)
    assert load_dataset("dated").content == load_dataset("whole").content

    rows = pd.DataFrame(np.random.default_rng(0).random((200, 3)), columns=[*"xyz"])
    rows = rows.assign(id=NODES.id, category=NODES.category)
    for name, part in (("near", rows[:150]), ("all", rows)):
        api.import_graph(name, **files(name, nodes=part), label="category", knn=3)
    api.update_graph("near", **files("more", nodes=rows[150:]))
    assert by_id(load_dataset("near")) == by_id(load_dataset("all"))


@pytest.mark.slow
def test_a_run_keeps_its_version_which_is_not_pruned(ngil, june):
    train = "run", "-m", "prototypes", "--json", "-d"
    first = ngil(*train, "shop").json
    labels = ngil("predict", "run1").out
    ngil("data", "update", "shop", *june)
    api.update_graph("shop", **files("gone", remove_nodes=NODES[:3]))
    assert (ngil(*train, "shop").json["dataset_version"], first["dataset_version"]) == (3, 1)
    ngil("rm", "run1", "--yes")
    assert [entry["runs"] for entry in ngil("data", "log", "shop", "--json").json] == [
        ["run1"],
        [],
        ["run2"],
    ]
    assert "Would delete shop@2" in ngil("data", "prune", "shop", "--dry-run").err
    ngil("data", "prune", "shop", stdin="n\n", code=2)
    assert ngil("data", "prune", "shop", "--yes", "--json").json["versions"] == [2]
    assert "was pruned" in ngil(*train, "shop@2", code=2).err
    assert "pruned" in ngil("data", "log", "shop").out

    ngil("rm", "--undo")
    assert ngil("predict", "run1").out == labels
    again = ngil("rerun", "run1", "--json").json
    assert (again["dataset_version"], again["matrix"]) == (1, first["matrix"])
    ngil(*train, "shop@1", "--seeds", 1)
    assert len(ngil("compare", "run1", "run4", "--json").json["groups"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("command", ["update", "prune"])
def test_a_kill_leaves_the_old_version_or_the_new(
    ngil, june, tmp_path, store, monkeypatch, command
):
    api.update_graph("shop", **files("gone", remove_nodes=NODES[:3]))
    old = by_id(load_dataset("shop"))
    words = ["data", command, "shop", *(june if command == "update" else ["--yes"])]
    seen = []
    for _ in after_each_kill(tmp_path / "data", monkeypatch, *words, variable="NGIL_DATA_DIR"):
        killed = by_id(load_dataset("shop"))
        ngil(*words)
        seen.append(killed == old)
        assert killed in (old, by_id(load_dataset("shop")))
        assert len(load_dataset("shop").labels) == (197 if command == "update" else 147)
    assert seen[0]
    assert seen[-1] == (command == "prune")


def test_a_full_disk_leaves_the_old_version(ngil, june, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:
        patched.setattr(prepared.os, "fsync", full)
        assert "No space left" in " ".join(
            ngil("data", "update", "shop", *june, code=3).err.split()
        )
    assert load_dataset("shop").version == 1
    assert not [*imported_folder("shop").parent.rglob("*.zip")]


@pytest.mark.slow
def test_updates_at_once_lose_none(shop):
    command = [sys.executable, "-m", "ngil_tui", "data", "update", "shop"]
    parts = [flags(f"at{start}", nodes=NODES[start : start + 10]) for start in (150, 160, 170)]
    processes = [subprocess.Popen([*command, *part], stdout=subprocess.DEVNULL) for part in parts]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert (load_dataset("shop").version, len(load_dataset("shop").labels)) == (4, 180)


def test_a_graph_of_the_first_release_is_version_1_and_its_model_keeps_up(ngil, tmp_path):
    shutil.unpack_archive(STORED / "0.1.0.zip", tmp_path)
    assert [entry["version"] for entry in api.graph_log("shop")] == [1]
    before = ngil("predict", "ridge", "--json").json
    assert all(0 < row["calibrated_confidence"] <= 1 for row in before)

    nodes = pd.read_csv("nodes.csv")
    new = nodes[:30].assign(id=lambda rows: "new-" + rows.id, word0=0.5)
    ngil("data", "update", "shop", *flags("more", nodes=new), "--time", "year")
    assert by_id(load_dataset("shop"))[0][new.id[0]][0] == new.kind[0]
    assert ngil("predict", "ridge", "--json").json == before
    child = ngil("continue", "ridge", "--json").json
    assert sum(child["tasks"][-1][role] for role in ("train", "validation", "test")) == 30


def test_an_update_keeps_the_decimal_mark_that_the_first_file_showed():
    Path("first.tsv").write_text("id\tprice\tkind\na\t7,5\tx\nb\t1.250\ty\n")
    Path("next.tsv").write_text("id\tprice\tkind\nb\t1.250\ty\nc\t2.400\ty\n")
    api.import_graph("shop", nodes="first.tsv", label="kind")
    assert api.update_graph("shop", nodes="next.tsv")["changes"] == {"new_nodes": 1}
    assert [row for _, row in by_id(load_dataset("shop"))[0].values()] == [[7.5], [1250], [2400]]


def test_rows_without_ids_are_imported_and_labelled_under_numbers_that_are_free():
    rows = NODES[["brand", "category"]]
    api.import_graph(
        "shop", **files("rows", nodes=rows), label="category", no_ids=True, prepare=True
    )
    model = api.load_model(api.run("shop", "prototypes"))
    api.update_graph("shop", **files("more", nodes=rows[:2].assign(sku=[201, 202])), id="sku")
    assert model.predict(new_nodes=files("new", nodes=rows[:1])["nodes"]).index.tolist() == ["203"]


def test_a_runs_version_is_kept_however_the_data_folder_is_spelt(ngil, june, monkeypatch):
    api.run("shop", "prototypes")
    ngil("data", "update", "shop", *june)
    Path("link").symlink_to("data")
    monkeypatch.setenv("NGIL_DATA_DIR", "link")
    assert api.prune_graph("shop") == []


def test_a_full_export_names_the_nodes_that_it_lacks_and_can_remove_them(ngil, shop):
    words = "data", "update", "shop", *flags("full", nodes=NODES[2:]), "--json"
    assert "not 'p0', 'p1'" in " ".join(ngil(*words, "--dry-run").json["notes"])
    changes = ngil(*words, "--remove-missing").json["changes"]
    assert (changes["new_nodes"], changes["removed_nodes"]) == (50, 2)


def test_ids_that_a_spreadsheet_has_altered_are_refused(shop):
    with pytest.raises(api.DataError, match="'P0' and 'p0'"):
        api.update_graph("shop", **files("upper", nodes=NODES.assign(id=NODES.id.str.upper())))


def test_a_renamed_label_column_is_refused(shop):
    june = files("june", nodes=NODES[150:].rename(columns={"category": "kind"}))
    with pytest.raises(api.UsageError, match="'kind' seems to hold the classes"):
        api.update_graph("shop", **june)
    assert api.update_graph("shop", **june, no_labels=True, dry_run=True)["unlabelled"] == 50
    assert api.update_graph("shop", **june, label="kind")["unlabelled"] == 0


def test_the_first_files_encoding_is_kept_but_never_garbles_utf_8():
    rows = NODES[["id", "category"]].assign(brand="Crème")
    rows[:100].to_csv("first.csv", encoding="cp1252", index=False)
    api.import_graph("shop", nodes="first.csv", label="category", prepare=True, encoding="cp1252")
    assert not api.update_graph("shop", nodes="first.csv")["changes"]
    with pytest.raises(api.DataError, match="seems to be UTF-8"):
        api.update_graph("shop", **(again := files("again", nodes=rows[:100])))
    assert not api.update_graph("shop", **again, encoding="utf-8-sig")["changes"]


def test_a_sheet_without_ids_keeps_its_titles_and_knows_its_rows_again():
    titles = [f"#{n} {thing}" for n in range(9) for thing in ("red hat", "tin cup")]
    rows = pd.DataFrame({"title": titles, "price": [2.5, 40] * 9, "kind": ["hat", "cup"] * 9})
    rows[:12].to_excel("may.xlsx", index=False)
    api.import_graph("shop", nodes="may.xlsx", label="kind", prepare=True)
    assert "title" in load_dataset("shop").cells.column_names
    rows[12:15].to_csv("june.csv", index=False, sep=";", decimal=",", float_format="%.2f")
    assert api.update_graph("shop", nodes="june.csv")["changes"] == {"new_nodes": 3}
    assert api.update_graph("shop", nodes="june.csv")["changes"] == {}
    with pytest.raises(UsageError, match="repeats only part"):
        api.update_graph("shop", nodes=rows[:1].assign(price=3))
    rows.loc[0, "kind"] = "cup"
    changes = api.update_graph("shop", nodes=rows[::-1])["changes"]
    assert (changes["new_nodes"], changes["corrected_labels"]) == (3, 1)
    with pytest.raises(UsageError, match="name it with --id"):
        api.update_graph("shop", nodes=[{"id": 0, "kind": "hat"}])


@pytest.mark.parametrize("values", [5, 14])
def test_a_sheet_without_ids_is_refused_where_old_and_new_rows_could_be_confused(values):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(values, size=(500, 3)), columns=list("abc"))
    rows["kind"] = rng.choice(["x", "y"], 500)
    api.import_graph("shop", nodes=(old := rows[:300]), label="kind")
    edited, recomputed = old.copy(), old.assign(a=old.a + 0.5)
    edited.loc[7, "a"] += 1
    for sheet in (old.drop(7), old.sort_values("a"), rows[300:], edited, recomputed):
        with pytest.raises(UsageError, match="--id: new rows count from 300"):
            api.update_graph("shop", nodes=sheet)
    assert api.update_graph("shop", nodes=rows[:400])["changes"] == {"new_nodes": 100}
    numbered = rows[400:].assign(id=range(400, 500))
    assert api.update_graph("shop", nodes=numbered, id="id")["changes"] == {"new_nodes": 100}


@pytest.mark.parametrize("name", ["Amount paid", "GRID", "user_id", "UserID", "Customer Id"])
def test_a_first_column_of_fractions_has_the_ids_only_if_id_is_a_word_of_its_name(name):
    rows = pd.DataFrame({name: [1.5, 2.5, 3.5], "size": [1, 2, 2], "kind": list("aab")})
    api.import_graph("shop", nodes=rows, label="kind")
    assert (name in load_dataset("shop").feature_names) == (name in ("Amount paid", "GRID"))


@pytest.mark.parametrize("ids", [["A1", "B2", "C3"], ["#1001", "#1002", "#1003"]])
def test_a_first_column_of_codes_has_the_ids(ids):
    pd.DataFrame({"order": ids, "size": [1, 2, 2], "kind": list("aab")}).to_csv(
        "a.csv", index=False
    )
    api.import_graph("shop", nodes="a.csv", label="kind", prepare=True)
    assert load_dataset("shop").node_ids == ids


def test_a_misspelt_label_asks_before_it_becomes_a_class():
    rows = pd.DataFrame({"id": list("abc"), "size": [1, 2, 2], "kind": ["shoes", "hats", "hats"]})
    api.import_graph("shop", nodes=rows, label="kind")
    with pytest.raises(UsageError, match="misspelt: 'shoos' beside 'shoes'"):
        api.update_graph("shop", nodes=[{"id": "b", "kind": "shoos"}])
    assert api.update_graph("shop", nodes=[{"id": "b", "kind": "coats"}])["stored"]
