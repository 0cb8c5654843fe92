"""What each release stored opens whole, and reads as it did then."""

import json
import shutil
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest

from engine.config.resolution import resolve_stored
from engine.data.sources import load_dataset
from engine.methods.catalog import BUILT_IN
from ngil_tui import __version__, api
from tests.release.keep import OLD_SPLIT, STORED, review_of
from tests.support.graphs import edges_of

RELEASES = sorted(path.stem for path in STORED.glob("*.zip"))


@pytest.fixture(params=RELEASES)
def release(request, tmp_path, monkeypatch):
    shutil.unpack_archive(STORED / f"{request.param}.zip", tmp_path)
    monkeypatch.setenv("NGIL_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    return request.param


def releases_with(file):
    """Run a test only on the archives that have `file`."""
    having = [each for each in RELEASES if file in ZipFile(STORED / f"{each}.zip").namelist()]
    return pytest.mark.parametrize("release", having, indirect=True)


def assert_holds(now, then, where=""):
    """New keys may come, and notes be reworded. Another processor may round otherwise."""
    if where.endswith(".notes"):
        assert len(now) == len(then), where
    elif isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        for place, (mine, theirs) in enumerate(zip(now, then, strict=True)):
            assert_holds(mine, theirs, f"{where}[{place}]")
    else:
        assert now == (pytest.approx(then, abs=1e-4) if isinstance(then, float) else then), where


def test_this_version_has_its_archive():
    assert (STORED / f"{__version__}.zip").exists()


@pytest.mark.slow
def test_runs_losses_and_each_methods_predictions_are_as_they_were(release, ngil):
    for words, then in json.loads(Path("answers.json").read_text()):
        # `data info` plans a new run, which would have today's default split.
        if words[:2] == ["data", "info"] and "--set" not in words:
            words += OLD_SPLIT
        assert_holds(ngil(*words, "--json").json, then, " ".join(words))
    assert "Done." in ngil("logs", "regnn").out
    assert [run["name"] for run in ngil("queue", "list", "--json").json] == ["waiting"]
    assert ngil("rm", "--undo", "--json").json[0]["config"]["protocol"] == "time"


def test_the_imported_graph_is_that_of_its_files(release):
    nodes, edges, shop = pd.read_csv("nodes.csv"), pd.read_csv("edges.csv"), load_dataset("shop")
    assert list(shop.node_ids) == nodes.id.tolist()
    assert [shop.class_names[label] for label in shop.labels] == nodes.kind.tolist()
    assert shop.time.tolist() == nodes.year.tolist()
    assert (shop.graph.features != nodes.filter(like="word").to_numpy()).sum() == 0
    assert [[nodes.id[a], nodes.id[b]] for a, b in edges_of(shop.graph)] == edges.values.tolist()


def test_a_stopped_run_of_a_plugin_resumes(release, ngil):
    resumed = ngil("resume", "halted", "--json").json
    assert resumed["matrix"] == ngil("show", "unbroken", "--json").json["matrix"]


@pytest.mark.slow
def test_each_method_trains_as_it_did(release, ngil):
    """So a stopped run resumes to the scores that it would have had."""
    drawing_otherwise = ["method!=regnn,cat,puma,delome"] if release in ("0.1.0", "0.2.0") else []
    runs = ngil("list", "tag=each", *drawing_otherwise, "--json").json
    assert len(runs) > 15
    for run in runs:
        ngil("rerun", run["name"])
        now, then = (ngil("show", each, "--losses", "--json") for each in ("last", run["name"]))
        assert_holds(now.json, then.json, run["name"])


@pytest.mark.slow
def test_each_method_continues_when_its_graph_gains_classes(release, ngil):
    nodes = pd.read_csv("nodes.csv")
    later = nodes[nodes.kind.isin(["thé", "eau"])]
    later = later.assign(id="new " + later.id, kind="new " + later.kind, word0=2, year=2024)
    edges = pd.DataFrame({"source": later.id, "target": later.id.str.removeprefix("new ")})
    api.update_graph("shop", nodes=later, edges=edges, label="kind", time="year")
    for parent in ngil("list", "tag=each", "--json").json:
        child = ngil("continue", parent["name"], "--json").json
        # 0.1.0 recorded no labels, so any may have been corrected, and its runs learn again.
        assert release == "0.1.0" or child["matrix"][:2] == parent["matrix"]
        assert child["tasks"][2]["classes"] == ["new eau", "new thé"]
        assert None not in child["matrix"][2]


def test_its_queued_run_trains_and_its_done_run_pools_with_a_new_seed(release, ngil, inline_queue):
    ngil("queue", "start")
    assert ngil("show", "waiting", "--json").json["status"] == "done"
    Path("again.toml").write_text(ngil("show", "ridge", "--config").out)
    ngil("run", "--config", "again.toml", "--seed", 1)
    [group] = ngil("compare", "ridge", "last", "--json").json["groups"]
    assert group["seeds"] == [0, 1]


def test_config_files_ask_for_the_same_runs(release, ngil):
    queued = ngil("queue", "add", "--config", "grid.toml", "--json").lines
    asked = [(run["config"]["method"], run["config"]["seed"]) for run in queued]
    assert asked == [("er-random", 0), ("er-random", 1), ("sea-er", 0), ("sea-er", 1)]
    assert_holds(queued[0]["config"], {"setting": "task", "budget": 2, "views": ["3-hop"]})
    again = ngil("queue", "add", "--config", "shown.toml", "--again", "--json").json
    again["config"]["dataset"] = again["config"]["dataset"].removesuffix("@1")
    assert_holds(again["config"], ngil("show", "regnn", "--json").json["config"])


def test_a_bundle_brings_its_runs_and_models(release, ngil):
    ngil("import", "runs.ngil", "--home", "other")
    for name in ("sea-er", "regnn"):
        assert ngil("predict", name, "--home", "other").out == ngil("predict", name).out


@releases_with("model.ngil")
def test_a_bundle_without_node_data_labels_new_rows(release, ngil):
    ngil("import", "model.ngil", "--home", "other")
    rows = pd.read_csv("nodes.csv").assign(id=lambda table: "new " + table.id)
    here, there = (api.load_model("regnn", home=home) for home in ("home", "other"))
    expected = here.predict(new_nodes=rows).confidence.tolist()
    assert there.predict(new_nodes=rows).confidence.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@releases_with("open.xlsx")
def test_open_reviews_go_on_and_a_fit_learns_from_them(release, ngil, store):
    decisions, rows = review_of(store, "refitted")
    assert decisions.by_id[rows[0]["id"]]["label"] == "toys"
    sheet = pd.read_excel("open.xlsx")
    sheet.loc[0, "label"] = "books" if sheet.label[0] == "toys" else "toys"
    api.update_graph("table", nodes=sheet)
    before, after = load_dataset("table@5"), load_dataset("table")
    assert (before.reviewed.sum(), after.reviewed.sum()) == (3, 4)
    assert api.continue_run("refitted").estimate["unlabelled"] == 11


@releases_with("open.xlsx")
def test_a_schema_checks_later_rows_and_an_undo_can_be_undone(release, ngil):
    with pytest.raises(api.DataError, match="price"):
        api.update_graph("table", nodes=pd.read_csv("new.csv").assign(price="€12"))
    ngil("data", "undo", "table")
    assert [each["nodes"] for each in api.graph_log("table")] == [60, 59, 59, 57, 59, 57]


@pytest.mark.slow
@releases_with("paper.toml")
def test_an_experiment_and_a_search_give_their_runs_again(release, ngil, inline_queue):
    def trained(*flags):
        runs = ngil("list", "tag=paper", "--json", *flags).json
        return sorted(
            [r["config"][key] for key in ("gate", "seed", "lr")] + [r["fap"]] for r in runs
        )

    ngil("experiment", "paper/chosen.toml", "--home", "other")
    assert_holds(trained("--home", "other"), trained())
    ngil("experiment", "paper.toml")
    assert not list(Path("paper").glob("earlier-*"))
    searches = tomllib.loads(Path("tuned.toml").read_text())["ngil"]["tuned"]
    runs = ngil("run", "--config", "tuned.toml", "--json").lines
    assert [run["config"]["seed"] for run in runs] == [each["seeds"][0] for each in searches]


def test_each_later_option_has_an_old_value(release, ngil):
    """An option without an entry in `ADDED` would take today's default in an old run."""
    configs = [run["config"] for run in ngil("list", "--json").json]
    built_in = {config["method"]: config for config in configs if config["method"] in BUILT_IN}
    assert len(built_in) > 20
    for config in built_in.values():
        assert resolve_stored(config).flat() == config


@pytest.mark.parametrize("path", sorted(STORED.glob("*-plugin.txt")), ids=lambda path: path.stem)
def test_the_manuals_plugin_runs_unchanged(path, tmp_path, ngil, quick):
    plugin = shutil.copy(path, tmp_path / "confident.py")
    run = ngil("run", "-m", plugin, *quick, "--set", "shrink=0.5", "--json").json
    assert (run["status"], run["config"]["shrink"]) == ("done", 0.5)
    assert "shrink" in ngil("show", "run1", "--losses").out


@pytest.mark.parametrize("path", sorted(STORED.glob("*-chosen.toml")), ids=lambda path: path.stem)
def test_an_experiments_chosen_options_are_trained_again(path, tmp_path, ngil, inline_queue):
    ngil("experiment", shutil.copy(path, tmp_path / "chosen.toml"))
    [run], [row] = ngil("list", "--json").json, tomllib.loads(path.read_text())["rows"]
    assert run["status"] == "done"
    assert_holds(run["config"], row["runs"][0]["options"] | row["runs"][0]["tuned"])
