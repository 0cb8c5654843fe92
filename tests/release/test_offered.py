"""What a release offered stays. `python -m tests.release.keep` pins what is new."""

import pytest

from tests.release import offered


def test_no_command_flag_option_or_python_name_goes_or_comes_unpinned(tmp_path, monkeypatch):
    monkeypatch.setenv("NGIL_DATA_DIR", str(tmp_path))
    names = offered.names()
    # A required argument may become optional.
    required = {name.replace("=…)", ")") for name in names} & set(offered.pinned())
    assert names | required == {name for name in offered.pinned() if not name.startswith("json ")}


@pytest.mark.slow
def test_no_json_key_goes(ngil, tmp_path, monkeypatch):
    monkeypatch.setenv("NGIL_DATA_DIR", str(tmp_path))
    found = offered.json_keys(lambda *words: ngil(*words).out)
    assert found == {name for name in offered.pinned() if name.startswith("json ")}
