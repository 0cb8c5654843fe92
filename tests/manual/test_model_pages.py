"""The examples of docs/models.md and docs/api.md, run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from engine.data.imported import imported_names
from engine.trained.child_config import CHANGEABLE

pytestmark = pytest.mark.usefixtures("own_data")

DOCS = Path(__file__).parents[2] / "docs"


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_the_walk_through(ngil, capsys):
    section = (DOCS / "models.md").read_text().split("\n## ")[1]
    names = {}
    for language, code in blocks(section):
        if language == "python":
            exec(code, names)
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            if program == "rm":
                for name in arguments:
                    Path(name).unlink()
            else:
                assert program == "ngil"
                ngil(*arguments)

    old, new = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert min(old, new) > 90
    assert imported_names() == ["fresh", "high"]
    second = ngil("show", "second", "--json").json
    assert (second["parent"], second["matrix"][-1][:2]) == ("run1", [None, None])


def test_the_page_lists_the_options_that_may_change():
    table = (DOCS / "models.md").read_text().split("| these may change")[1].split("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == {*CHANGEABLE, "match_nodes", "old_graphs"}


@pytest.mark.slow
def test_the_examples_of_the_api(ngil):
    names = {}
    for _, code in blocks((DOCS / "api.md").read_text()):
        exec(code, names)
    runs = ngil("list", "--json").json
    assert [run["status"] for run in runs] == ["done"] * 10
    assert runs[-1]["config"]["method"] == "loop:my-gcn"
