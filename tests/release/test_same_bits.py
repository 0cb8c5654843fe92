"""A run that 0.1.0's own code made is repeated bit for bit, on this processor."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.graphs import synthetic, write_npz

RELEASE = "f48cfff"


@pytest.mark.slow
def test_regnn_and_ridge_on_wide_features_repeat_their_stored_runs(tmp_path, ngil):
    archive, source, home = tmp_path / "old.zip", tmp_path / "old", tmp_path / "old-home"
    export = ["git", "archive", "--output", archive, RELEASE]
    if not shutil.which("git") or subprocess.run(export, cwd=Path(__file__).parents[2]).returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    shutil.unpack_archive(archive, source)
    graph = write_npz(tmp_path / "wide.npz", synthetic(features=1400))
    flags = ["--method", "regnn,ridge", "--dataset", graph, "--epochs", "1", "--threads", "1"]
    settings = os.environ | {"PYTHONPATH": str(source), "NGIL_HOME": str(home)}
    subprocess.run(
        [sys.executable, "-P", "-m", "ngil_tui", "run", *flags], env=settings, check=True
    )

    for old in ("run1", "run2"):
        new = ngil("rerun", old, "--home", home, "--json").json["name"]
        for command, flag in (("predict", "--probabilities"), ("show", "--losses")):
            then, now = (
                ngil(command, run, flag, "--home", home, "--json").json for run in (old, new)
            )
            assert now == then
