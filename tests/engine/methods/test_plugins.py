"""A user's own method, from the command line down."""

import re
import sys
from pathlib import Path

import pytest

from engine.methods.catalog import BUILT_IN, METHODS, describe_method, installed, load_method
from ngil_tui import api
from ngil_tui.jobs.planner import Planner

DOCS = Path(__file__).parents[3] / "docs"
EXAMPLE = re.findall(r"```python\n(.*?)```", (DOCS / "plugins.md").read_text(), re.DOTALL)[0]
IMPORTS = """\
import numpy as np
import torch
from engine.methods.bare import Bare
from engine.methods.er_random import RandomReplay
from engine.methods.replay import memory
"""


@pytest.fixture
def write(tmp_path):
    def written(source, name="mine.py"):
        (tmp_path / name).write_text(source if "import " in source else IMPORTS + source)
        return str(tmp_path / name)

    return written


@pytest.mark.slow
def test_the_example_in_the_docs_is_short_and_passes_every_check(ngil, write):
    assert len(EXAMPLE.splitlines()) < 40
    findings = ngil("methods", "--check", write(EXAMPLE), "--set", "epochs=2", "--json").json
    online = [finding for finding in findings if "stream_batch" in finding["case"]]
    findings = [finding for finding in findings if finding not in online]
    assert {finding["outcome"] for finding in online} == {"refused"}
    assert {finding["outcome"] for finding in findings} == {"passed"}
    checks = {"resume", "leak", "learn", "repeat", "seed", "options", "budget"}
    assert {finding["check"] for finding in findings} == checks


@pytest.mark.slow
def test_its_options_appear_in_set_in_the_listing_and_in_the_form(ngil, write, quick, store):
    path = write(EXAMPLE)
    runs = ngil("run", "-m", f"{path},bare", "--set", "shrink=0,50", *quick, "--json").lines
    assert [run["config"].get("shrink") for run in runs] == [0, 50, None]
    assert runs[0]["matrix"] != runs[1]["matrix"]
    assert "Weight of the penalty on the logits" in ngil("methods", path).out
    assert Planner(store).check({"method": path})["fields"]["shrink"]["default"] == "0.01"
    assert "shrink = -1" in ngil("run", "-m", path, "--set", "shrink=-1", code=2).err
    assert ngil("methods", "--source", "run1").out == EXAMPLE
    assert "built in" in ngil("methods", "--source", "run3", code=2).err


def test_an_edit_is_new_work_unless_it_is_to_comments(ngil, write, quick, inline_queue):
    commented = "# A note.\n" + EXAMPLE.replace("surest of", "most sure of").replace(" * ", "*")
    for seeds, source in [("0", EXAMPLE), ("0-1", commented), ("0-1", EXAMPLE)]:
        ngil("queue", "add", "-m", write(source), "--seeds", seeds, *quick)
    assert len(ngil("list", "--json").json) == 2
    assert api.compare("status=done").n.tolist() == [2]
    assert "edited" not in ngil("rerun", "run2").err

    ngil("queue", "add", "-m", write(EXAMPLE.replace("square", "abs")), *quick)
    assert api.compare("status=done").n.sort_values().tolist() == [1, 2]
    edited = describe_method(write(EXAMPLE.replace("0.01", "0.02")))
    assert edited["options"]["shrink"]["default"] == 0.02


def test_a_child_claims_nothing_from_its_parents_paper(write):
    described = describe_method(write("class Mine(RandomReplay): pass"))
    assert (described["paper"], described["readings"], described["checked"]) == ("", [], "")
    assert describe_method("er-random")["paper"]


FAILS_ONCE = """\
import os
from engine.methods.bare import Bare

class Mine(Bare):
    def prepare(self, task, context):
        context.log("the first text")
        if task.index == 1 and os.environ.get("BREAK"):
            return 1 / 0  # [red]here
"""


def test_a_resume_trains_the_stored_text_and_a_rerun_the_file(ngil, write, quick, monkeypatch):
    path = write(FAILS_ONCE)
    monkeypatch.setenv("BREAK", "1")
    shown = ngil("run", "-m", path, *quick, code=1).err
    assert f'File "{path}", line 8, in prepare\n    return 1 / 0  # [red]here' in shown
    assert "runner.py" not in shown and "runner.py" in ngil("logs", "run1").out

    Path(path).unlink()
    assert "return 1 / 0" in ngil("resume", "run1", code=1).err
    monkeypatch.delenv("BREAK")
    write(FAILS_ONCE.replace("first", "second"))
    assert "the first text" in ngil("resume", "run1").err
    assert "the second text" in ngil("rerun", "run1").err


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\nundefined", r'mine.py", line 7, in <module>\n    undefined\n'),
        ("def broken(:", r'(?s)mine.py", line 6.*SyntaxError'),
        ("raise SystemExit(0)", "SystemExit"),
        ("x = 1", "must define one method, and it has none"),
        ("class A(Bare): pass\nclass B(Bare): pass", "it has A, B"),
        ("class A(RandomReplay.__base__): pass", "A must define select"),
        ("class A(Bare):\n class Options: pass", "must inherit from Bare.Options"),
        ("class A(Bare):\n class Options(Bare.Options):\n  seed: int = 1", "'seed'.*Rename"),
        ("class A(Bare):\n class Options(Bare.Options):\n  k: tuple = (1,)", "cannot hold"),
        ("class A(Bare):\n class Options(Bare.Options):\n  k: 'Nothing' = 1", "'Nothing'"),
    ],
)
def test_a_file_that_cannot_load_says_why_before_any_run(ngil, write, source, message):
    shown = ngil("run", "--method", write(source), code=2).err
    assert re.search(message, shown) and "plugins.py" not in shown
    assert ngil("list", "--json").json == []


def test_node_ids_from_select_are_named_as_the_mistake(ngil, write, quick):
    source = "class Mine(RandomReplay):\n    def select(self, task, count, context):\n"
    path = write(source + "        return task.train.nodes[-count:]")
    assert "Mine.select must return positions" in ngil("run", "-m", path, *quick, code=1).err


def test_a_missing_or_binary_file_is_named(ngil, tmp_path):
    assert "Check the path" in ngil("methods", tmp_path / "absent.py", code=2).err
    (tmp_path / "binary.py").write_bytes(b"\n\n\xff\xfe")
    assert "UTF-8" in ngil("methods", tmp_path / "binary.py", code=2).err


def test_a_file_named_like_a_module_hides_nothing_and_may_hold_parents(write):
    path = write("class A(Bare): pass\nclass B(A): pass", "engine.py")
    assert load_method(path).__name__ == "B"
    assert Path(sys.modules["engine"].__file__).name == "__init__.py"


def test_memory_that_a_checkpoint_cannot_hold_fails_at_once(ngil, write, quick):
    source = "class A(Bare):\n def consolidate(self, *_): self.memory['a'] = [np.zeros(2)]"
    shown = ngil("run", "-m", write(source), *quick, code=1).err
    assert "self.memory['a'][0] is of type ndarray" in shown


@pytest.fixture
def package(tmp_path, monkeypatch):
    info = tmp_path / "site" / "lab-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[ngil.methods]\nlab = lab_method:Mine\nbare = lab_method:Mine\nbroken = lab_gone:Mine\n"
    )
    (info.parent / "lab_method.py").write_text(FAILS_ONCE)
    monkeypatch.syspath_prepend(info.parent)
    installed.cache_clear()
    yield info.parent / "lab_method.py"
    installed.cache_clear()
    sys.modules.pop("lab_method", None)


def test_a_package_adds_methods_through_its_entry_points(ngil, package, quick, monkeypatch):
    assert list(METHODS) == [*BUILT_IN, "broken", "lab"]
    assert load_method("bare").__name__ == "Bare"
    listing = ngil("methods", "--json")
    assert listing.json[-1]["name"] == "lab" and "broken is installed but fails" in listing.err
    assert "No module named 'lab_gone'" in ngil("methods", "broken", code=2).err

    monkeypatch.setenv("BREAK", "1")
    assert "return 1 / 0" in ngil("run", "-m", "lab", *quick, code=1).err
    assert ngil("methods", "--source", "last").out == FAILS_ONCE
    package.write_text(FAILS_ONCE + "VERSION = 2\n")
    del sys.modules["lab_method"]
    assert "has changed" in ngil("resume", "last", code=1).err


FLAWED = {
    "resume": """
class KeepsStateOutside(Bare):
    def prepare(self, task, context):
        self.tasks = getattr(self, "tasks", 0) + 1
    def losses(self, batch, task):
        return {"task": self.tasks * super().losses(batch, task)["task"]}
""",
    "repeat": """
class Unseeded(Bare):
    def consolidate(self, task, context):
        if task.index == 0:
            self.memory["noise"] = float(np.random.default_rng().random())
""",
    "leak": """
class Peeks(Bare):
    def consolidate(self, task, context):
        frame = __import__("sys")._getframe()
        while "stream" not in frame.f_locals:
            frame = frame.f_back
        self.memory["peek"] = hash(frame.f_locals["stream"].labels.tobytes())
""",
    "learn": """
class Idle(Bare):
    def step(self, optimisers, task):
        pass
""",
    "options": """
class Unweighted(Bare):
    def losses_from(self, logits, batch, task):
        return {"task": self.node_losses(logits, batch.labels, task).mean()}
""",
    "budget": """
class OneTooMany(RandomReplay):
    def select(self, task, count, context):
        return super().select(task, count + 1, context)
""",
    "budget, in a place of its own": """
class Hoards(RandomReplay):
    def consolidate(self, task, context):
        self.memory[task.index] = torch.tensor(task.train.nodes)
""",
    "budget, undeclared": """
class Hoards(Bare):
    def consolidate(self, task, context):
        self.memory["all"] = memory.by_id(task.train)
""",
    "run": """
class Raises(Bare):
    def prepare(self, task, context):
        raise KeyError("mine")
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("flaw", FLAWED)
def test_the_checks_catch_each_flaw_and_blame_no_other(ngil, write, one_case, flaw):
    shown = ngil("methods", "--check", write(FLAWED[flaw]), code=1).out
    failed = set(re.findall(r"✗ failed +(\w+)", shown))
    # A method that never steps, or never replays, ignores its options too.
    assert failed - {"options"} == {flaw.partition(",")[0]} - {"options"}
    assert ("options" in failed) == (flaw in ("options", "learn", "budget, in a place of its own"))
    assert ("balanced=False and True train alike" in shown) or flaw != "options"
    assert "passed" not in shown
    assert flaw != "run" or 'raise KeyError("mine")' in shown


def test_a_method_that_refuses_everything_does_not_pass(ngil, write):
    source = "class A(Bare):\n refusal = classmethod(lambda *_: 'it is shy')"
    assert "it is shy" in ngil("methods", "--check", write(source), code=1).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--check", "bare", "--set", "graph=strict"], "choose graph themselves"),
        (["--check", "bare", "--set", "epocs=1"], "Did you mean 'epochs'"),
        (["--check", "bare", "--set", "epochs=0"], "epochs = 0"),
        (["--check", "bare", "--set", "epochs=1,2"], "one value"),
        (["bare", "--check", "bare"], "only one"),
        (["--set", "epochs=1"], "goes with --check"),
    ],
)
def test_mistakes_in_asking_for_a_check(ngil, arguments, message):
    assert message in ngil("methods", *arguments, code=2).err
