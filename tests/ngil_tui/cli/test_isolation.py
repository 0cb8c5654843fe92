"""The runs of a foreground grid share one process, and outlive each other's crashes."""

import os
import signal
import subprocess
import sys

import pytest
import torch

from store import lifecycle
from tests.support.runs import eventually, fetch

PLUGIN = """
import faulthandler, os, resource, signal
from engine.methods.bare import Bare

class Mortal(Bare):
    class Options(Bare.Options):
        fate: str = "live"

    def prepare(self, task, context):
        context.log(f"process {os.getpid()}")
        if task.index == 1 and self.options.fate == "exit":
            os._exit(7)
        if task.index == 1 and self.options.fate.startswith("SIG"):
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.kill(os.getpid(), signal.Signals[self.options.fate])
"""


@pytest.mark.slow
def test_a_crash_costs_one_run_and_a_new_process(ngil, quick, tmp_path):
    (plugin := tmp_path / "mortal.py").write_text(PLUGIN)
    fates = "fate=live,exit,SIGSEGV,SIGKILL,thrive"
    result = ngil("run", "-m", plugin, *quick, "--set", fates, "--json", code=1)
    assert [run["status"] for run in result.lines] == ["done", "lost", "lost", "lost", "done"]
    for run, cause in zip(result.lines[1:], ["code 7", "SIGSEGV", "SIGKILL"], strict=False):
        assert cause in run["error"] and cause in result.err and len(run["matrix"]) == 1
    assert result.lines[0]["views"] == result.lines[-1]["views"]
    processes = dict(
        line.split(": process ") for line in result.err.splitlines() if ": process " in line
    )
    assert processes["run1"] == processes["run2"]
    assert len({*processes.values(), str(os.getpid())}) == 5


@pytest.mark.slow
def test_a_grid_runs_after_this_process_has_used_threads(ngil, small_npz):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.ones(2**20).sum()
    torch.set_num_threads(before)
    flags = "-m", "bare", "-d", small_npz, "--epochs", 1, "--hidden", 1024, "--threads", 2
    runs = ngil("run", *flags, "--seeds", "0-1", "--json").lines
    assert runs[0]["views"] == ngil("run", *flags, "--json").json["views"]


@pytest.mark.slow
def test_the_child_dies_with_the_command(store, small_npz):
    arguments = ["run", "-m", "bare", "-d", small_npz, "--seeds", "0-1", "--epochs", "1000000"]
    command = [sys.executable, "-m", "ngil_tui", *arguments, "--threads", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "1 of 2" in process.stderr.readline()
        process.send_signal(signal.SIGKILL)

    def is_lost():
        lifecycle.mark_lost(store)
        return fetch(store, 1).status == "lost"

    eventually(is_lost)
