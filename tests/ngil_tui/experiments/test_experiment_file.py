"""Experiment files, and the mistakes that people make in them."""

import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from engine.config.resolution import resolve_stored
from engine.data.imported import save_imported
from engine.data.sources import load_dataset
from engine.errors import UsageError
from engine.scenario.plan import Role
from engine.scenario.planning import plan_tasks
from engine.studies.experiment_file import ExperimentFile
from engine.training.inputs import Datasets
from ngil_tui import api
from ngil_tui.experiments.runner import ExperimentRuns
from ngil_tui.jobs import control
from ngil_tui.jobs.execute import execute
from ngil_tui.jobs.recorder import Recorder
from store import lifecycle, queries, queue
from store.tables import Run, Status
from tests.support.graphs import synthetic, write_npz
from tests.support.runs import eventually

TOP = 'dataset = "small.npz"\nseeds = "0-1"\nepochs = 3\nhidden = 8\nthreads = 1\ntrials = 3\n'
ROWS = """
[[rows]]
label = "Ours"
method = "mine.py"
tune = { lr = "0.001..0.1", shrink = [0, 0.01] }

[[rows]]
label = "ER, 5%"
method = "er-random"
budget = 0.05
"""
BARE = '[[rows]]\nlabel = "B"\nmethod = "bare"\n'
TUNED = BARE + 'tune = { lr = [0.1, 0.2] }\n[[rows]]\nlabel = "C"\n'


@pytest.fixture
def folder(own_data, small_npz):
    api.new_method("mine.py")


@pytest.fixture
def run_file(folder, ngil, inline_queue):
    def run(text=None, *flags, code=0):
        if text:
            Path("paper.toml").write_text(text)
        return ngil("experiment", "paper.toml", "--json", *flags, code=code)

    return run


def test_the_files_baseline_is_that_of_compare_too(run_file, ngil):
    run_file(TOP + 'against = "B"\n' + BARE.replace("B", "A").replace("bare", "lwf") + BARE)
    assert "against B" in ngil("compare", "tag=paper").out


def trained(ngil):
    return ngil("list", "--json").json


@pytest.mark.slow
def test_a_second_call_trains_nothing_and_an_edit_only_its_rows(run_file, ngil):
    first = run_file(TOP + ROWS).json
    assert first["trained"] == len(trained(ngil)) == 2 * 3 + 2
    table = Path("paper/table.md").read_text()
    assert "Each of the tuned rows (Ours) got 3 trials" in table
    assert "ranked by validation FAP for each seed apart." in table
    assert run_file().json == first | {"trained": 0}
    assert [(c["stored"], c["missing"]) for c in run_file(None, "--dry-run").json] == [
        (6, 0),
        (2, 0),
    ]

    Path("mine.py").write_text(Path("mine.py").read_text().replace(".mean()", ".sum()"))
    outlook = run_file(None, "--dry-run").json
    assert [(c["stored"], c["missing"], c["seconds"] > 0) for c in outlook] == [
        (0, 6, True),
        (2, 0, False),
    ]
    assert len(trained(ngil)) == 8
    assert run_file().json["trained"] == 6
    assert sum(run["config"]["method"] == "er-random" for run in trained(ngil)) == 2
    groups = ngil("compare", "tag=paper", "--json").json["groups"]
    assert [(group["label"], group["n"]) for group in groups] == [("Ours", 2), ("ER, 5%", 2)]


@pytest.mark.slow
def test_the_winner_is_the_trial_with_the_best_validation_score(run_file, ngil):
    chosen = run_file(TOP.replace("3\nhidden", "10\nhidden") + ROWS).json["chosen"]
    ours = pd.read_csv("paper/results.csv").query("row == 'Ours'").set_index("config.seed")
    for seed, search in enumerate(chosen):
        trials = ngil("list", "tag=paper-tuning", f"seed={seed}", "--json").json
        best = max(trials, key=lambda run: run["validation"]["fap"])
        assert len({run["validation"]["fap"] for run in trials}) > 1
        assert search["options"] == {key: best["config"][key] for key in ("lr", "shrink")}
        assert ours["config.lr"][seed] == search["options"]["lr"]


ABLATION = '[[rows]]\nlabel = "No shrink"\ninherits = "Ours"\nshrink = 0.5\nin_table = false\n'


@pytest.mark.slow
def test_an_ablation_and_a_sweep_get_the_options_chosen_for_each_seed(run_file, ngil):
    tables = """tables = [
        { name = "parts", rows = ["Ours", "No shrink"] },
        { name = "noise", rows = ["No shrink"], across = "label_noise", values = [0, 0.5] },
    ]\n"""
    chosen = run_file(TOP + tables + ABLATION + ROWS).json["chosen"]
    rates = [search["options"]["lr"] for search in chosen]
    ablated = [run["config"] for run in ngil("list", "shrink=0.5", "--json").json]
    assert sorted((c["seed"], c["lr"], c["label_noise"]) for c in ablated) == [
        (seed, rates[seed], noise) for seed in (0, 1) for noise in (0, 0.5)
    ]
    assert "keep the options chosen for it" in Path("paper/parts.md").read_text()
    assert "chosen for it" not in Path("paper/table.md").read_text()
    assert "| No shrink | " in Path("paper/noise.md").read_text()
    assert not any(cell["missing"] for cell in run_file(None, "--dry-run").json)

    text = Path("paper/chosen.toml").read_text()
    assert [text.count(f"\n{key} = ") for key in ("protocol", "epochs", "budget")] == [1, 1, 1]
    ngil("experiment", "paper/chosen.toml")
    for name in ("parts.tex", "noise.tex"):
        assert Path("paper/repeated", name).read_text() == Path("paper", name).read_text()


@pytest.mark.slow
def test_trials_go_ahead_of_the_tables_runs_and_a_pipe_gets_the_progress(
    folder, ngil, store, monkeypatch
):
    order = []

    def train_one(_seconds):
        with lifecycle.ownership(store) as owner:
            with store.writing() as session:
                run = queue.claim(session, owner)
            order.append(run.config["method"])
            execute(Recorder(store, run.id, owner), run, Datasets())

    monkeypatch.setattr(control, "ensure_supervisor", lambda _: None)
    monkeypatch.setattr("ngil_tui.experiments.runner.time", SimpleNamespace(sleep=train_one))
    top = TOP.replace('"0-1"', "0").replace("trials = 3", "trials = 6")
    Path("paper.toml").write_text(top + BARE + '[[rows]]\nmethod = "lwf"\ntune.lr = "0.01..0.1"')
    said = ngil("experiment", "paper.toml").err
    assert order == ["lwf"] * 6 + ["bare"]
    assert "0/6 trials, 0/2 runs" in said and "4/6 trials, 0/2 runs" in said


@pytest.mark.slow
def test_class_orders_are_averaged_over_in_the_table_and_in_compare(run_file, ngil):
    orders = 'order = [[0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0]]\nover = "order"\n'
    found = run_file(TOP + orders + BARE + '[[rows]]\nmethod = "prototypes"').json
    [table], faps = found["tables"], api.runs("method=bare").fap
    assert list(table["rows"]) == ["B", "prototypes"]
    assert (table["rows"]["B"]["FAP"]["n"], len(faps)) == (4, 4)
    assert table["rows"]["B"]["FAP"]["mean"] == pytest.approx(faps.mean())
    assert [g["n"] for g in ngil("compare", "tag=paper", "--json").json["groups"]] == [4, 4]


def with_splits(small, count):
    masks = np.random.default_rng(0).choice(np.uint8([1, 1, 2, 4]), (count, 120))
    save_imported("own", replace(small, masks=masks))
    return TOP.replace('"small.npz"', '"own"\nsplit = "public"')


def nodes_of(run, role):
    config = resolve_stored(run.config)
    plan = plan_tasks(load_dataset(config.run.dataset), config.protocol, config.run.seed)
    return set(np.flatnonzero(plan.role_of == role))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("splits", "tune_seeds", "served"),
    [
        (0, None, [[0], [1], [2]]),
        (0, "10-12", [[0], [1], [2]]),
        (0, "0", [[0], [1], [2]]),
        (1, None, [[0, 1, 2]]),
        (1, "each", [[0], [1], [2]]),
        (1, "10-11", [[0, 1, 2]]),
        (2, None, [[0, 2], [1]]),
        (2, "10-11", [[0, 2], [1]]),
    ],
)
def test_no_validation_node_of_a_runs_trials_is_one_of_its_test_nodes(
    folder, inline_queue, store, small, splits, tune_seeds, served
):
    top = (with_splits(small, splits) if splits else TOP).replace('"0-1"', '"0-2"')
    top += f'tune_seeds = "{tune_seeds}"\n' if tune_seeds else ""
    Path("paper.toml").write_text(top + BARE + "tune = { lr = [0.01, 0.1] }")
    [cost] = api.estimate_experiment("paper.toml")["missing"]
    runs = ExperimentRuns(ExperimentFile(Path("paper.toml")), store, Datasets())
    runs.train()
    assert [search.tuning.serves for search in runs.searches] == served
    assert len(runs.queued) == cost
    assert bool(runs.warnings()) == (tune_seeds == "10-12")
    reported = {report.run.config["seed"]: report.run for report in runs.reports()}
    for search in runs.searches:
        with store.reading() as session:
            trials = queries.runs(session, [run for t in search.trials for run in t.run_ids])
        choosing = set().union(*(nodes_of(trial, Role.VALIDATION) for trial in trials))
        for seed in search.tuning.serves:
            test = nodes_of(run := reported.pop(seed), Role.TEST)
            assert run.config["lr"] == search.best.point["lr"]
            assert choosing and test and not choosing & test
    assert not reported


def test_a_dry_run_counts_the_searches_of_a_graph_that_is_not_downloaded(run_file):
    text = TOP.replace("small.npz", "reddit") + BARE + "tune = true\n"
    assert [(c["trials"], c["missing"]) for c in run_file(text, "--dry-run").json] == [(6, 6)]
    [public] = run_file(text + 'split = "public"', "--dry-run").json
    assert (public["trials"], public["missing"]) == (3, 5)


def import_shop():
    table = pd.DataFrame(np.random.default_rng(0).random((90, 3)), columns=[*"xyz"])
    table = table.assign(id=[f"n{row}" for row in range(90)], kind=[*"abcd" * 23][:90])
    table[:60].to_csv("old.csv", index=False)
    table[60:].to_csv("new.csv", index=False)
    api.import_graph("shop", nodes="old.csv", id="id", label="kind", knn=3)
    return TOP.replace("small.npz", "shop")


def test_the_chosen_options_and_a_shown_config_repeat_their_runs_after_an_update(run_file, ngil):
    first = run_file(import_shop() + BARE + 'published.shop.fap = "61.4"').json
    Path("shown.toml").write_text(ngil("show", "run1", "--config").out)
    api.update_graph("shop", nodes="new.csv")
    assert 'dataset = "shop@1"' in Path("paper/chosen.toml").read_text()
    again = ngil("experiment", "paper/chosen.toml", "--json").json
    assert [t["rows"] for t in again["tables"]] == [t["rows"] for t in first["tables"]]
    assert again["trained"] == 0
    assert "61.4" in Path("paper/repeated/published.md").read_text()
    repeated = ngil("run", "--config", "shown.toml", "--json").json
    assert repeated["dataset_version"] == 1
    assert repeated["matrix"] == ngil("show", "run1", "--json").json["matrix"]


def test_an_update_during_a_search_does_not_reach_its_runs(folder, inline_queue, store, ngil):
    Path("paper.toml").write_text(import_shop() + BARE + "tune = { lr = [0.01, 0.1] }")
    runs = ExperimentRuns(ExperimentFile(Path("paper.toml")), store, Datasets())
    api.update_graph("shop", nodes="new.csv")
    runs.train()
    assert [run["dataset_version"] for run in trained(ngil)] == [1] * 4


@pytest.mark.parametrize("name", ["table.tex", "chosen.toml", "curves.pdf", "methods/1/mine.py"])
def test_a_users_file_in_the_folder_stops_it_before_it_trains(run_file, ngil, name):
    (own := Path("paper", name)).parent.mkdir(parents=True)
    own.write_text("mine")
    text = f'{TOP}figures = ["curves"]\n{ROWS}'
    for flags in (["--dry-run"], []):
        assert f"would replace {name} in paper" in run_file(text, *flags, code=2).err
    with pytest.raises(UsageError, match="would replace"):
        api.experiment("paper.toml")
    assert (own.read_text(), trained(ngil)) == ("mine", [])


@pytest.mark.slow
def test_it_replaces_and_deletes_only_its_own_unchanged_files(run_file, ngil, monkeypatch):
    Path("paper").mkdir()
    Path("paper/main.tex").write_text("mine")
    run_file(TOP + BARE + 'published."small.npz".fap = "61.4"')
    Path("paper/published.tex").write_text("edited")
    run_file(TOP + BARE.replace('"B"', '"Renamed"'))
    table = Path("paper/table.tex")
    assert "Renamed" in table.read_text()
    assert not Path("paper/published.md").exists()
    assert Path("paper/published.tex").read_text() == "edited"

    monkeypatch.setattr(ExperimentRuns, "_record_rows", lambda _: table.write_text("edited"))
    [problem] = run_file(code=1).json["problems"]
    assert problem.startswith("table.tex was not written")
    assert "would replace table.tex" in run_file(code=2).err
    assert (table.read_text(), Path("paper/main.tex").read_text()) == ("edited", "mine")


@pytest.mark.slow
def test_the_outputs_in_a_folder_without_a_record_are_set_aside(run_file):
    run_file(TOP + BARE)
    Path("paper/.ngil-written").unlink()
    for name in ("table.tex", "main.tex"):
        Path("paper", name).write_text("mine")
    for _ in range(2):
        run_file()
    [aside] = Path("paper").glob("earlier-*")
    assert (aside / "table.tex").read_text() == Path("paper/main.tex").read_text() == "mine"
    assert "tabular" in Path("paper/table.tex").read_text()


@pytest.mark.slow
def test_the_chosen_options_give_the_same_table_in_an_empty_store(run_file, ngil, tmp_path):
    Path("helper.py").write_text("SCALE = 1.0\n")
    Path("mine.py").write_text("import helper\n" + Path("mine.py").read_text())
    found = run_file(f"{TOP}ranks = true\n{ROWS}").json
    assert [each["seeds"] for each in found["chosen"]] == [[0], [1]]
    assert len(ngil("compare", "tag=paper", "--json").json["groups"]) == 2

    (tmp_path / "far").mkdir()
    for name in ("paper", "small.npz"):
        shutil.move(name, tmp_path / "far")
    for name in ("mine.py", "helper.py"):
        Path(name).unlink()
    repeat = ["experiment", "far/paper/chosen.toml", "--home", tmp_path / "empty", "--json"]
    assert ngil(*repeat).json["trained"] == 4
    for name in ("table.md", "table.tex"):
        assert Path("far/paper/repeated", name).read_text() == Path("far/paper", name).read_text()

    write_npz("far/small.npz", synthetic(seed=1))
    Path("far/paper/methods/1/helper.py").write_text("SCALE = 2.0\n")
    assert "methods/1/mine.py (code); ../small.npz (data)" in ngil(*repeat, code=2).err


@pytest.mark.slow
def test_no_test_label_affects_the_chosen_options(run_file, ngil, small):
    masks = np.random.default_rng(0).choice(np.uint8([1, 1, 2, 4]), (1, 120))
    changed = np.where(masks[0] == 4, (small.labels + 3) % 6, small.labels)
    for name, labels in (("true", small.labels), ("changed", changed)):
        save_imported(name, replace(small, labels=labels, masks=masks))
    top = TOP.replace('"small.npz"', '["true", "changed"]\nsplit = "public"')
    one, other = run_file(top + ROWS).json["chosen"]
    assert one["options"] == other["options"]
    trials = [
        ngil("list", "tag=paper-tuning", f"dataset={name}", "--json").json
        for name in ("true", "changed")
    ]
    assert [run["validation"] for run in trials[0]] == [run["validation"] for run in trials[1]]
    assert {run["fap"] for run in trials[0]} == {None}
    assert "validation FAP on seed 0." in Path("paper/table.md").read_text()


@pytest.mark.slow
def test_a_swept_option_gives_rows_or_goes_across(run_file):
    rows = (
        '[[rows]]\nlabel = "ER"\nmethod = "er-random"\nbudget = [8, 2]\nsizes = [2, 2, 2]\n' + BARE
    )
    [table] = run_file(TOP + rows).json["tables"]
    assert list(table["rows"]) == ["ER budget=8", "ER budget=2", "B"]
    [across] = run_file(f'{TOP}across = "budget"\nfigures = ["sweep"]\n{rows}').json["tables"]
    assert [name.split()[1] for name in across["rows"]["ER"]] == ["budget=2", "budget=8"]
    assert [*across["rows"]["ER"].values()][1] == table["rows"]["ER budget=8"]["FAP"]
    assert [*across["rows"]["B"].values()] == [table["rows"]["B"]["FAP"]] * 2
    assert Path("paper/sweep-budget.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_a_users_published_figures_stand_beside_the_measured_ones(run_file, ngil):
    figures = 'published."small.npz" = { fap = "61.4 ± 1.2" }\n'
    own, beside = run_file(f'{TOP}published_notes = "From Table 9."\n{BARE}{figures}').json[
        "tables"
    ]
    published = {"published": {"mean": 61.4, "sd": 1.2}}
    assert beside["rows"]["B"]["FAP"] == own["rows"]["B"]["FAP"] | published
    assert "published" not in beside["rows"]["B"]["FAF"]
    assert "61.4 ± 1.2" in ngil("experiment", "paper.toml").out
    text = Path("paper/published.md").read_text()
    assert "(61.4 ± 1.2)" in text and "From Table 9." in text
    ngil("experiment", "paper/chosen.toml")
    assert Path("paper/repeated/published.md").read_text() == text


def test_an_override_lies_between_the_top_and_a_row(tmp_path):
    (path := tmp_path / "paper.toml").write_text(
        'dataset = ["cora", "citeseer"]\nlr = 0.1\n'
        'overrides = [{ dataset = "cora", lr = 0.2 }, { method = "lwf", epochs = 7, lr = 0.3 }]\n'
        'rows = [{ method = "bare" }, { method = "lwf" }, { method = "ewc", lr = 0.4 }]'
    )
    options = [cell.configs[0].flat() for cell in ExperimentFile(path).cells]
    assert [each["lr"] for each in options] == [0.2, 0.1, 0.3, 0.3, 0.4, 0.4]
    assert [each["method"] for each in options if each["epochs"] == 7] == ["lwf", "lwf"]


@pytest.mark.slow
def test_a_run_that_diverges_is_reported_and_not_trained_again(run_file):
    text = TOP + BARE + '[[rows]]\nmethod = "lwf"\noptimiser = "sgd"\nlr = 1e30\n'
    first = run_file(text, code=1).json
    assert ["of lwf is failed" in problem for problem in first["problems"]] == [True] * 2
    assert "| B " in Path("paper/table.md").read_text()
    assert run_file(code=1).json["trained"] == 0


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "has no rows"),
        (BARE + "budget = 3", "row 1 (B): bare has no option 'budget'"),
        (BARE + "[[rows]]\nlabel = 'C'", "row 2 (C): Give it one method"),
        (BARE + BARE, "row 2 (B): An earlier row is also called 'B'"),
        (BARE + "lr = -1", "row 1 (B): Cannot use lr = -1"),
        (BARE + "lr = 0.1\ntune = { lr = [1, 2] }", "lr is both set and tuned"),
        (BARE + "tune = { lr = '0.1..0.01' }", "row 1 (B): The range of lr must go from low"),
        (BARE + "tune = { shots = [1, 2] }", "shots cannot be searched"),
        (BARE + "trials = 5", "trials holds for all rows"),
        (BARE + "sizes = [5, 5]", "row B, on small.npz: sizes = [5, 5] needs 10 classes"),
        (BARE + "split = [80, 0, 20]\ntune = true", "No class has a validation node"),
        (TUNED + "method = 'bare'", 'add the line: inherits = "B". To keep'),
        (TUNED + "inherits = 'b'", "Did you mean 'B'?"),
        (TUNED + "inherits = 'C'", "does not inherit from this one"),
        (TUNED + "inherits = 'B'\ntune = true", "both inherits and tune"),
        (TUNED + "inherits = 'B'\nseeds = 7", "B is not tuned for seed 7"),
        (TUNED + "inherits = 'B'\ndataset = 'digits'", "not tuned for the data set digits"),
        (TUNED + "inherits = 'B'\nsplit = [20, 20, 60]", "would have helped to choose"),
        ("over = 'order'\n" + BARE, "No row has several values of order"),
        ("tables = [{ name = 'table' }]\n" + BARE, "Two outputs would be table.md"),
        ("tables = [{ name = 'a', values = [1, 2] }]\n" + BARE, "which across"),
        (BARE + "periods = 3", "periods does not apply"),
        (BARE + "published.cora = { fap = '61%' }", "Cannot use published"),
        (BARE + "published.cora = { fapp = '61' }", "Unknown metric 'fapp'"),
        (BARE + "published.cora.fap.full = '61'", "one for each view that published_views"),
        (BARE + "lr = [0.1, 0.2]\npublished.cora.fap = '61'", "cannot sweep"),
        ("published_views = ['9-hop']\n" + BARE, "not scored in the view '9-hop'"),
        (BARE + "[[overrides]]\ndataset = 'cora'\nlrr = 0.1", "Unknown key 'lrr'"),
        (BARE + "[[overrides]]\nlr = [0.1, 0.2]", "gives lr several values"),
        ("budget = 3\n" + BARE, "Unknown key 'budget'"),
        ("ouput = 'x'\n" + BARE, "Did you mean 'output'?"),
        ("tune = { strength = [1, 2] }\n" + BARE, "Unknown key 'strength'"),
        ("against = 'b'\n" + BARE, "Unknown row 'b'"),
        ("metrics = ['fapp']\n" + BARE, "Unknown metric 'fapp'"),
        ("tune_metric = 'fapp'\n" + BARE, "Unknown metric 'fapp'"),
        ("figures = ['sweep']\n" + BARE, "the option for its x axis"),
        ("figures = ['loss']\n" + BARE, "Did you mean 'losses'?"),
        ("figures = [{ kind = 'curves', name = '../x.pdf' }]\n" + BARE, "Cannot use name"),
        ("output = 'small.npz/out'\n" + BARE, "is no folder that can be written"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(run_file, ngil, text, said):
    error = run_file(TOP + text + "\n", code=2).err
    assert "paper.toml" in error
    assert said in error
    assert trained(ngil) == []


def test_new_files_are_valid_and_replace_nothing(own_data, ngil):
    ngil("experiment", "--new", "start.toml")
    assert ExperimentFile(Path("start.toml")).labels[:4] == [
        "Ours",
        "ER, 5%",
        "Fine-tuning",
        "Ablation",
    ]
    assert "was left as it is" in ngil("experiment", "--new", "start.toml", code=2).err


@pytest.mark.slow
def test_the_api_runs_a_file_and_exports_its_runs(folder, inline_queue):
    Path("paper.toml").write_text(TOP + ROWS)
    assert api.estimate_experiment("paper.toml")["missing"].tolist() == [6, 2]
    found = api.experiment("paper.toml")
    ours = found.table.query("row == 'Ours' and column == 'FAP'")
    assert ours["mean"].item() == pytest.approx(np.mean([run.fap for run in found.runs[:2]]))
    assert api.export("tag=paper", "again.md").read_text() == Path("paper/table.md").read_text()
    small = {"dataset": "small.npz", "seed": range(2), "epochs": 2}
    assert api.reproduce("cglb", method="bare", **small).table["n"].tolist() == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_the_command_and_its_runs_loses_nothing(
    folder, ngil, store, stop, idle_at_the_end
):
    Path("paper.toml").write_text(TOP.replace("epochs = 3", "epochs = 300") + ROWS)
    process = subprocess.Popen(
        [sys.executable, "-m", "ngil_tui", "experiment", "paper.toml"],
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def done():
        with store.reading() as session:
            return queries.ids(session, Run.status == Status.DONE)

    finished = eventually(done)
    process.send_signal(stop)
    assert process.wait() != 0
    ngil("queue", "cancel", "--all")
    ngil("queue", "wait", code=None)
    ngil("experiment", "paper.toml")
    assert set(finished) <= set(done())
    assert [run["status"] for run in trained(ngil)] == ["done"] * 8
