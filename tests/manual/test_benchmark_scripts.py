"""The scripts that the manual's figures name are there, and find all that they import."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_each_named_script_can_be_imported(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    text = "".join(path.read_text() for path in (ROOT / "Makefile", *ROOT.glob("docs/*.md")))
    names = set(re.findall(r"benchmarks[./](\w+)", text))
    assert {"speed", "kills", "fit"} <= names
    for name in names:
        importlib.import_module(f"benchmarks.{name}")
