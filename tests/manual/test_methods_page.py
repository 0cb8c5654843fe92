"""The page on methods says what `ngil methods` says."""

from pathlib import Path

import pytest

from engine.methods.catalog import BUILT_IN, describe_method

PAGE = (Path(__file__).parents[2] / "docs" / "methods.md").read_text()


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_page_and_the_command_give_each_methods_facts(ngil, name):
    method, shown = describe_method(name), " ".join(ngil("methods", name).out.split())
    facts = [method[key] for key in ("summary", "paper", "stores", "checked")] + method["readings"]
    assert [fact for fact in facts if fact not in shown] == []
    assert f"| `{name}` | {method['summary']} | {method['paper']} |" in PAGE
