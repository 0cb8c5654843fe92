"""The wheel, built from the sdist, holds all that ngil needs."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
PACKAGES = "engine", "store", "ngil_tui"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    [sdist] = SdistBuilder(str(ROOT)).build(directory=str(folder))
    with tarfile.open(sdist) as archive:
        archive.extractall(folder, filter="data")
    builder = WheelBuilder(sdist.removesuffix(".tar.gz"))
    [wheel] = builder.build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def theirs(tmp_path):
    """A user's folder, with modules named as ours are."""
    folder = tmp_path / "mes expériences"
    folder.mkdir()
    for name in ("engine", "store"):
        (folder / f"{name}.py").write_text("raise SystemExit('theirs was run')")
    return folder


def python(site, folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(site), "NGIL_HOME": str(folder / "dépôt")}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_it_has_each_file_of_the_packages_and_the_licence(installed):
    def files(root):
        found = (path for package in PACKAGES for path in (root / package).rglob("*.*"))
        return {path.relative_to(root).as_posix() for path in found if path.suffix != ".pyc"}

    assert files(installed) == files(ROOT) > {"engine/py.typed", "ngil_tui/dashboard/styles.tcss"}
    assert "MIT" in next(installed.glob("*.dist-info/licenses/LICENSE")).read_text()


@pytest.mark.slow
def test_the_queue_works_beside_a_users_engine_and_store(installed, theirs, quick):
    ngil = "-P", "-m", "ngil_tui"
    assert python(installed, theirs, *ngil, "queue", "add", "-m", "bare", *quick).returncode == 0
    [run] = json.loads(python(installed, theirs, *ngil, "queue", "wait", "--json").stdout)
    assert (run["status"], len(run["matrix"])) == ("done", 3)
    where = python(installed, theirs, "-P", "-c", "import store; print(store.__file__)")
    assert where.stdout.startswith(str(installed))


def test_where_theirs_hides_ours_one_line_says_so(installed, theirs):
    refused = python(installed, theirs, "-m", "ngil_tui", "list")
    assert refused.returncode == 2
    [line] = refused.stderr.splitlines()
    assert "engine.py hides" in line


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ngil comp", "compare"), ("ngil run --method bare,reg", "bare,regnn")],
)
def test_a_shell_completes_commands_and_grids(typed, offered, installed, tmp_path, monkeypatch):
    monkeypatch.setenv("_NGIL_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
    assert python(installed, tmp_path, "-m", "ngil_tui").stdout.split() == [offered]
