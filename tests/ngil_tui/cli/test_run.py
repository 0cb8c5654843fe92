import signal
import socket
import subprocess
import sys

import pytest

from engine.methods.bare import Bare
from store import checkpoints
from tests.support.graphs import synthetic, write_npz
from tests.support.runs import eventually, fetch


def test_run_show_and_list_print_the_same_object(ngil, quick):
    run = ngil("run", "--method", "sea-er", *quick, "--set", "views=[3-hop]", "--json").json
    assert run == ngil("show", "run1", "--json").json == ngil("list", "--json").json[0]
    assert (run["id"], run["status"], run["config"]["budget"]) == ("run1", "done", 0.05)
    assert [len(row) for row in run["matrix"]] == [1, 2, 3]
    assert run["fap"] == pytest.approx(sum(run["matrix"][-1]) / 3)
    assert run["faf"] == pytest.approx(run["structure"] + run["parameters"])
    assert list(run["views"]) == list(run["validation"]["views"]) == ["full", "detached", "3-hop"]
    assert run["views"]["detached"]["structure"] is None
    assert run["state_bytes"] == run["model_bytes"] + run["memory_bytes"] > run["model_bytes"] > 0
    assert run["seconds"] == pytest.approx(sum(task["seconds"] for task in run["tasks"]))
    assert "torch" in run["versions"]
    losses = ngil("show", "run1", "--losses", "--json").json
    assert [list(task) for task in losses] == [["task"], ["task", "replay"], ["task", "replay"]]
    assert "Task 3/3" in ngil("logs", "last").out


@pytest.mark.slow
def test_the_main_job_needs_no_network_and_far_beats_fine_tuning(ngil, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", None)
    bare, regnn = ngil("run", "--method", "bare,regnn", "--threads", "1", "--json").lines
    assert regnn["config"]["dataset"] == "digits"
    assert regnn["fap"] >= bare["fap"] + 30


@pytest.mark.slow
def test_a_grid_names_each_run_by_what_varies(ngil, quick):
    runs = ngil(
        "run", "--method", "bare,er-random", "--seeds", "0-1", "--name", "x", *quick, "--json"
    )
    names = ["x-bare-seed0", "x-bare-seed1", "x-er-random-seed0", "x-er-random-seed1"]
    assert [run["name"] for run in runs.lines] == names


def test_results_go_to_stdout_and_progress_to_stderr(ngil, quick):
    result = ngil("run", "--method", "joint", "--protocol", "cat", *quick)
    assert "Task 2/3" in result.err and "Task 2/3" not in result.out
    assert all(word in result.out for word in ("Forgetting", "FAP", "upper bound", "task id"))
    assert "\x1b" not in result.out + result.err


def test_a_shown_config_and_rerun_repeat_the_run(ngil, quick, tmp_path):
    first = ngil(
        "run", "-m", "sea-er", *quick, "--set", "sizes=[3,3]", "-s", "budget=1", "--json"
    ).json
    (tmp_path / "again.toml").write_text(ngil("show", "1", "--config").out)
    for command in (["run", "--config", tmp_path / "again.toml"], ["rerun", "1"]):
        again = ngil(*command, "--json").json
        assert again["id"] != first["id"]
        assert (again["config"], again["views"]) == (first["config"], first["views"])


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--method", "bare,regn"], 2, "Did you mean 'regnn'"),
        (["-m", "bare", "--set", "epocs=3"], 2, "Did you mean 'epochs'"),
        (["-m", "bare", "--dataset", "digits,corra"], 2, "Did you mean 'cora'"),
        (["-m", "bare", "--lr", "0.1,-1"], 2, "greater than 0"),
        (["-m", "bare", "--set", "classes_per_task=2,11"], 2, "the graph has 10"),
        (["-m", "bare", "--device", "cuda:99"], 2, "--device cpu"),
        (["-m", "bare", "--name", "run7"], 2, "Choose another"),
        (["--config", "broken.toml"], 2, "not valid TOML"),
        (["--config", "absent.toml"], 2, "Check the path"),
        (["-m", "bare", "--dataset", "digits,damaged.npz"], 3, "damaged or not an npz"),
    ],
)
def test_a_mistake_gets_one_message_before_any_training(
    ngil, tmp_path, monkeypatch, arguments, code, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.toml").write_text("method = bare")
    (tmp_path / "damaged.npz").write_text("<html>")
    result = ngil("run", *arguments, code=code)
    assert message in result.err
    assert (len(result.err.splitlines()), result.out) == (1, "")
    assert ngil("list", "--json").json == []


def test_a_nan_loss_fails_its_run_and_the_grid_goes_on(ngil, quick):
    result = ngil("run", "-m", "bare", *quick, "--lr", "1e30,0.01", "--json", code=1)
    assert [run["status"] for run in result.lines] == ["failed", "done"]
    assert "NaN" in result.lines[0]["error"] and "NaN" in result.err
    assert "NaN" in ngil("show", "1").out
    assert len(ngil("show", "1", "--losses", "--json").json[0]["task"]) == 1


@pytest.fixture
def crashed(ngil, quick, monkeypatch):
    """run1, which failed in its second task."""

    def crash_later(self, task, context):
        return 1 / (1 - task.index)

    with monkeypatch.context() as patch:
        patch.setattr(Bare, "prepare", crash_later)
        return ngil("run", "-m", "sea-er", *quick, "--json", code=1).json


@pytest.mark.slow
def test_a_crash_keeps_its_traceback_and_can_be_resumed(ngil, quick, crashed):
    assert (len(crashed["matrix"]), crashed["error"]) == (1, "ZeroDivisionError: division by zero")
    assert "in crash_later" in ngil("logs", "1").out
    resumed, unbroken = ngil("resume", "1", "--json").json, ngil("rerun", "1", "--json").json
    assert (resumed["id"], resumed["status"], resumed["error"]) == ("run1", "done", None)
    assert resumed["views"] == unbroken["views"]
    assert "nothing to resume" in ngil("resume", "1", code=2).err


def test_resuming_on_changed_data_is_refused(ngil, crashed, small_npz):
    write_npz(small_npz, synthetic(seed=5))
    run = ngil("resume", "1", "--json", code=1).json
    assert "has changed" in run["error"]
    assert run["matrix"] == crashed["matrix"]


@pytest.mark.parametrize(
    "damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"cut")]
)
def test_resuming_from_a_damaged_checkpoint_says_so(ngil, crashed, store, damage):
    damage(checkpoints.path(store, 1, 1))
    run = ngil("resume", "1", "--json", code=1).json
    assert "checkpoint" in run["error"] and "ngil rerun run1" in run["error"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_finished_tasks(ngil, store, small_npz, number):
    arguments = ["run", "-m", "bare", "-d", small_npz, "--seeds", "0-1", "--epochs", "1500"]
    with subprocess.Popen(
        [sys.executable, "-m", "ngil_tui", *arguments, "--threads", "1"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually(lambda: "Task 1/3" in process.stderr.readline())
        process.send_signal(number)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert "ngil resume run1" in rest and "Traceback" not in rest
    assert fetch(store, 1).status == "cancelled"
    (run,) = ngil("list", "--json").json
    assert len(run["matrix"]) >= 1
