"""The queue with its real processes."""

import os
import pty
import signal
import subprocess
import sys
import tempfile

import pytest

from benchmarks.kills import Trial
from ngil_tui.jobs import control, workers
from store import queue
from tests.support.graphs import synthetic, write_npz
from tests.support.runs import eventually, fetch

pytestmark = pytest.mark.usefixtures("idle_at_the_end")


@pytest.fixture
def endless(small_npz):
    return ["-m", "bare", "-d", small_npz, "--epochs", "1000000", "--threads", "1"]


def training(store, run_id):
    return eventually(lambda: (run := fetch(store, run_id)).task_progress and run)


@pytest.mark.slow
def test_runs_finish_after_the_terminal_that_queued_them_is_closed(ngil, store, quick, tmp_path):
    (tmp_path / "engine.py").write_text("raise SystemExit('the wrong engine')")
    terminal, inside = pty.openpty()
    add = [sys.executable, "-P", "-m", "ngil_tui", "queue", "add", "-m", "bare,regnn", *quick]
    with subprocess.Popen(
        ["sh", "-c", '"$@" --seeds 0-2 && read line', "sh", *add],
        cwd=tmp_path,
        preexec_fn=lambda: os.login_tty(inside),
    ):
        os.close(inside)
        shown = bytearray()
        eventually(lambda: shown.extend(os.read(terminal, 4096)) or b"run6" in shown)
        os.close(terminal)
    # Read without looking, as a look would start a supervisor of its own.
    eventually(lambda: all(fetch(store, run_id).status == "done" for run_id in range(1, 7)))
    assert len({fetch(store, run_id).pid for run_id in range(1, 7)}) == 6

    queued = ngil("queue", "wait", "1-6", "--json").json
    foreground = ngil("run", "-m", "bare,regnn", *quick, "--seeds", "0-2", "--json").lines
    assert [run["views"] for run in queued] == [run["views"] for run in foreground]


@pytest.mark.slow
def test_a_paused_queue_holds_orders_and_cancels(ngil, store, quick):
    ngil("queue", "pause")
    assert "paused" in ngil("queue", "add", "-m", "bare", "--seeds", "0-2", *quick).err
    ngil("queue", "move", "run3")
    ngil("queue", "cancel", "run1")
    assert [run["id"] for run in ngil("queue", "list", "--json").json] == ["run3", "run2"]
    assert "paused with 2 runs waiting" in ngil("queue", "wait", code=2).err
    assert not control.is_supervised(store)

    ngil("queue", "start")
    assert [run["status"] for run in ngil("queue", "wait", "--json").json] == [
        "cancelled",
        "done",
        "done",
    ]
    assert fetch(store, 3).finished_at < fetch(store, 2).started_at


def test_adding_a_finished_run_offers_its_result(ngil, quick):
    done = ngil("run", "-m", "bare", *quick, "--json").json
    ngil("queue", "pause")
    added = ngil("queue", "add", "-m", "bare", "--seeds", "0-1", *quick, "--tag", "t", "--json")
    assert [run["tags"] for run in added.lines] == [["t"], ["t"]]
    assert [(run["id"], run["status"]) for run in added.lines] == [
        ("run1", "done"),
        ("run2", "queued"),
    ]
    assert f"already done: FAP {done['fap']:.1f}" in added.err
    assert ngil("queue", "add", "-m", "bare", *quick, "--again", "--json").json["id"] == "run3"


@pytest.mark.slow
def test_killed_failed_and_cancelled_runs_end_honestly_and_the_queue_goes_on(
    ngil, store, quick, endless
):
    ngil("queue", "add", *endless, "--seeds", "0-1")
    ngil("queue", "add", "-m", "bare", *quick[:-2], "--lr", "1e30,0.01", "--workers", "2")
    first, _ = training(store, 1), training(store, 2)
    assert fetch(store, 3).status == "queued"
    os.kill(first.pid, signal.SIGKILL)
    ngil("queue", "cancel", "2")

    assert ngil("logs", "3", "--follow").out.splitlines()[-1].endswith("scale the features.")
    runs = ngil("queue", "wait", "1-4", "--json", code=1).json
    assert [run["status"] for run in runs] == ["lost", "cancelled", "failed", "done"]
    assert len(ngil("queue", "wait", "--json", code=1).json) == 4
    eventually(lambda: "SIGKILL" in fetch(store, 1).error)
    assert runs[3]["config"]["threads"] == min(max(workers.usable_cores() // 2, 1), 8)


@pytest.mark.slow
def test_the_queue_goes_on_when_its_temporary_folder_is_deleted(
    ngil, store, quick, endless, monkeypatch
):
    with tempfile.TemporaryDirectory() as session_folder:
        monkeypatch.setenv("TMPDIR", session_folder)
        ngil("queue", "add", *endless)
        training(store, 1)
    ngil("queue", "add", "-m", "bare", *quick)
    ngil("queue", "cancel", "1")
    assert [run["status"] for run in ngil("queue", "wait", "--json").json] == ["cancelled", "done"]


@pytest.mark.slow
def test_a_run_on_a_file_that_changed_while_it_waited_stands_for_no_other_run(
    ngil, quick, small, small_npz
):
    ngil("queue", "pause")
    ngil("queue", "add", "-m", "bare", *quick)
    write_npz(small_npz, synthetic(seed=5))
    ngil("queue", "start")
    assert "has changed" in ngil("queue", "wait", "--json", code=1).json[0]["error"]
    ngil("queue", "pause")
    assert ngil("queue", "add", "-m", "bare", *quick, "--json").json["id"] == "run2"
    write_npz(small_npz, small)
    assert ngil("queue", "add", "-m", "bare", *quick, "--json").json["id"] == "run3"


@pytest.mark.slow
def test_a_run_that_ignores_a_cancel_is_ended_after_the_grace_period(ngil, store, endless):
    ngil("queue", "add", *endless)
    run = training(store, 1)
    with store.writing() as session:
        # Stopped while this process holds the write lock, so that it cannot hold it too.
        os.kill(run.pid, signal.SIGSTOP)
        (asked,) = queue.working(session)
        queue.cancel(asked)
        asked.cancel_asked_at -= control.GRACE_SECONDS
    assert ngil("queue", "wait", "1", "--json").json[0]["status"] == "cancelled"


@pytest.mark.slow
def test_kills_at_random_moments_lose_nothing(home, own_data):
    assert Trial(home, seed=0).run(kills=3)["runs"] >= 3
