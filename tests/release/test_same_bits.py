"""A run that 0.1.0's own code made is repeated bit for bit, on this processor."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.graphs import synthetic, write_npz

RELEASE = "f48cfff"
METHODS = [
    *("bare", "joint", "regnn", "sea-er", "ridge", "er-random", "er-deg", "er-rep", "er-infl"),
    *("er-gnn", "er-mlp", "continual-gnn", "ewc", "mas", "twp", "lwf", "gem", "ssm", "cat"),
    *("glnn", "nosmog", "ssrm"),
]


@pytest.mark.slow
def test_every_method_on_wide_features_repeats_its_stored_run(tmp_path, ngil):
    archive, source, home = tmp_path / "old.zip", tmp_path / "old", tmp_path / "old-home"
    export = ["git", "archive", "--output", archive, RELEASE]
    if not shutil.which("git") or subprocess.run(export, cwd=Path(__file__).parents[2]).returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    shutil.unpack_archive(archive, source)
    graph = write_npz(tmp_path / "wide.npz", synthetic(features=1400))
    shared = ["--dataset", graph, "--epochs", "2", "--hidden", "8", "--threads", "1"]
    settings = os.environ | {"PYTHONPATH": str(source), "NGIL_HOME": str(home)}
    for grid in ([",".join(METHODS)], ["regnn,glnn", "--set", "ssrm=10"]):
        command = [sys.executable, "-P", "-m", "ngil_tui", "run", *shared, "--method", *grid]
        subprocess.run(command, env=settings, check=True, capture_output=True)

    for old in (f"run{number}" for number in range(1, len(METHODS) + 3)):
        new = ngil("rerun", old, "--home", home, "--json").json["id"]
        for command, flag in (("predict", "--probabilities"), ("show", "--losses")):
            then, now = (
                ngil(command, run, flag, "--home", home, "--json").json for run in (old, new)
            )
            assert now == then
