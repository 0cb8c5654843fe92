"""The stored text of a plugin runs after what it imports has moved."""

import ast
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import pytest

from engine.evaluation.metrics import FAP
from engine.user_code.upgrade import MOVED, present_path, upgraded

OLD = """\
from engine.methods.bare import Bare
from engine.metrics import FAP
from beside import METHODS

class Mine(Bare):
    def prepare(self, task, context):
        context.log(f"{FAP.name} of {len(METHODS)}")
"""


@pytest.mark.parametrize(
    "text",
    [
        "from engine.metrics import FAP as found",
        "from engine.metrics import *\nfound = FAP",
        "from engine import metrics, errors\nfound = metrics.FAP",
        "import engine.metrics\nfound = engine.metrics.FAP",
        "import os, engine.metrics as old\nfound = old.FAP",
        "def late():\n    from engine.metrics import FAP\n    return FAP\nfound = late()",
    ],
)
def test_each_form_of_import_finds_the_moved_name(text):
    exec(compile(upgraded(ast.parse(text)), "stored", "exec"), scope := {})
    assert scope["found"] is FAP


def test_each_entry_leads_from_what_is_gone_to_what_is_there():
    for old in MOVED:
        resolve_name(present_path(old))
        with pytest.raises((ImportError, AttributeError)):
            resolve_name(old)
    assert not find_spec("engine.metrics")


def test_a_bundles_plugin_predicts_with_its_text_unchanged(ngil, quick, own_data):
    Path("mine.py").write_text(OLD)
    Path("beside.py").write_text("from engine.catalog import METHODS")
    ngil("run", "-m", "mine.py", *quick, "--home", "other")
    ngil("export", 1, "--checkpoints", "--node-data", "-o", "runs.ngil", "--home", "other")
    Path("mine.py").unlink()
    ngil("import", "runs.ngil")
    assert "--trust-code" in ngil("predict", 1, code=2).err
    ngil("import", "runs.ngil", "--trust-code")
    assert ngil("predict", 1).out == ngil("predict", 1, "--home", "other").out
    assert ngil("methods", "--source", 1, "--json").json["source"] == OLD
