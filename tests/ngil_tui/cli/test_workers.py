"""A foreground grid on several workers: the same results, and nothing left behind when it stops."""

import logging
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import pytest
import torch

from ngil_tui import api
from ngil_tui.jobs import foreground
from store import lifecycle, queue
from tests.support.runs import eventually, fetch

PLUGIN = """
import os, time
from pathlib import Path
from engine.methods.bare import Bare

class Meeting(Bare):
    '''In its second task, a run waits until `partners` runs have got there.'''

    class Options(Bare.Options):
        fate: str = "live"
        partners: int = 0

    def prepare(self, task, context):
        if task.index != 1:
            return
        folder = Path(os.environ["NGIL_HOME"]).parent
        (folder / f"{os.getpid()}.here").touch()
        context.log(f"process {os.getpid()}")
        while len(list(folder.glob("*.here"))) < self.options.partners:
            time.sleep(0.02)
        if self.options.fate == "exit":
            os._exit(7)
"""
QUICK = {"epochs": 3, "hidden": 8, "threads": 1}


@pytest.fixture
def plugin(tmp_path):
    (path := tmp_path / "meeting.py").write_text(PLUGIN)
    return path


def views_by_id(result):
    return [run["views"] for run in sorted(result.lines, key=lambda run: int(run["id"][3:]))]


@pytest.mark.slow
def test_workers_train_at_once_and_give_the_matrices_of_one(ngil, quick, plugin):
    grid = "run", "-m", plugin, *quick, "--seeds", "0-2", "--set", "partners=2", "--json"
    result = ngil(*grid, "--workers", 2)
    assert len(set(re.findall(r"process (\d+)", result.err))) == 2
    assert "3 of 3" in result.err
    assert views_by_id(result) == views_by_id(ngil(*grid))
    assert views_by_id(result)[0] != views_by_id(result)[1]


@pytest.mark.slow
def test_a_worker_that_dies_costs_only_its_run(ngil, quick, plugin):
    flags = "--set", "fate=exit,live,thrive", "--set", "partners=2", "--workers", 2
    ngil("run", "-m", plugin, *quick, *flags, code=1)
    runs = ngil("list", "--json").json
    assert [run["status"] for run in runs] == ["lost", "done", "done"]
    assert "code 7" in runs[0]["error"]


def test_a_run_without_threads_gets_its_share_of_the_cores(ngil, small_npz, monkeypatch, request):
    monkeypatch.setattr(foreground, "usable_cores", lambda: 5)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(5)
    flags = "-m", "bare", "-d", small_npz, "--epochs", 1, "--hidden", 2, "--json"
    runs = ngil("run", *flags, "--set", "threads=0,1", "--workers", 9).lines
    assert {run["id"]: run["config"]["threads"] for run in runs} == {"run1": 2, "run2": 1}


def test_workers_on_a_single_run_are_warned_of_and_go_to_the_queue_with_it(ngil, quick, store):
    assert "--workers has no effect" in ngil("run", "-m", "bare", *quick, "--workers", 2).err
    ngil("queue", "pause")
    ngil("rerun", "run1", "--queue", "--workers", 3)
    with store.reading() as session:
        assert queue.settings(session).workers == 3


@pytest.mark.slow
def test_a_terminal_shows_a_line_for_each_run_under_way(ngil, quick, plugin, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    flags = "--seeds", "0-2", "--set", "partners=2", "--workers", 2
    drawn = ngil("run", "-m", plugin, *quick, *flags).err
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", drawn)
    assert re.search(r"run\d .* task ./3.* run . of 3 .*\nrun\d .* task ./3.* run . of 3", text)
    assert drawn.count("\x1b[?25l") == drawn.count("\x1b[?25h")


@contextmanager
def two_runs_waiting(plugin, quick):
    """Yield a command and all that it started, once two runs of a grid of three finish a task."""
    flags = "-m", plugin, *quick, "--seeds", "0-2", "--set", "partners=3", "--workers", "2"
    with subprocess.Popen(
        [sys.executable, "-m", "ngil_tui", "run", *flags],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            for _ in range(2):
                eventually(lambda: ": process " in process.stderr.readline())
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        (os.killpg, signal.SIGINT, "cancelled"),
        (os.kill, signal.SIGTERM, "cancelled"),
        (os.kill, signal.SIGKILL, "lost"),
    ],
)
def test_a_stopped_grid_leaves_resumable_runs_and_no_process(
    ngil, store, quick, plugin, send, number, status
):
    with two_runs_waiting(plugin, quick) as (process, started):
        assert {fetch(store, 1).pid, fetch(store, 2).pid} < {each.pid for each in started}
        send(process.pid, number)
        said = process.stderr.read()
        eventually(lambda: all(map(has_ended, started)))
        assert "Traceback" not in said
        if status == "cancelled":
            assert process.wait() == 130 and "resume run1" in said and "resume run2" in said
    lifecycle.mark_lost(store)
    runs = ngil("list", "--json").json
    assert [(run["status"], len(run["matrix"])) for run in runs] == [(status, 1)] * 2
    resumed = ngil("resume", "run1-run2", "--workers", 2, "--json")
    assert views_by_id(resumed) == views_by_id(ngil("rerun", "run1-run2", "--json"))


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_the_other_goes_on(store, quick, plugin):
    with two_runs_waiting(plugin, quick) as (process, _):
        os.kill(fetch(store, 1).pid, signal.SIGKILL)
        assert "run1 is lost" in process.stderr.read() and process.wait() == 1
    assert [fetch(store, run_id).status for run_id in (1, 2, 3)] == ["lost", "done", "done"]


@pytest.mark.slow
def test_the_api_trains_a_grid_in_order_and_goes_on_past_a_failure(
    store, small_npz, plugin, caplog
):
    grid = {"seed": range(2), "fate": ["live", "exit"]}
    with caplog.at_level(logging.WARNING, "ngil"):
        results = api.run_grid(small_npz, plugin, grid, workers=2, partners=2, name="g", **QUICK)
    assert [(result.name, result.status) for result in results] == [
        ("g-live-seed0", "done"),
        ("g-live-seed1", "done"),
        ("g-exit-seed0", "lost"),
        ("g-exit-seed1", "lost"),
    ]
    assert "run3 is lost" in caplog.text
    assert not any(psutil.pid_exists(fetch(store, run_id).pid) for run_id in range(1, 5))
    alone = api.run_grid(small_npz, ["bare"], {"seed": [0, 1]}, split=[60, 20, 20], **QUICK)
    assert [r.as_json()["views"] for r in alone] == [r.as_json()["views"] for r in results[:2]]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"workers": 0}, "workers is 0"),
        ({"workers": 1.5}, "workers is 1.5"),
        ({"grid": {"seed": 3}}, "seed needs a list"),
        ({"grid": {"protocol": "cat"}}, "protocol needs a list"),
        ({"grid": {"seed": []}}, "seed needs a list"),
        ({"grid": {"seed": [1]}, "seed": 2}, "seed is given twice"),
        ({"grid": {"method": ["ridge"]}}, "method is given twice"),
        ({"grid": {"dataset": ["cora"]}}, "graph is given twice"),
        ({"grid": {"sead": [1]}}, "sead"),
    ],
)
def test_the_api_refuses_a_grid_that_it_cannot_read(small_npz, arguments, said):
    with pytest.raises(api.UsageError, match=said):
        api.run_grid(small_npz, "bare", **arguments)
    assert api.runs().empty
