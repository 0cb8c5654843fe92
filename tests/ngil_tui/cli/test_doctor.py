from engine.data.imported import imported_folder, save_imported
from store import checkpoints


def wrong(ngil, code=3):
    found = ngil("doctor", "--json", code=code).json
    return {finding["check"]: finding["text"] for finding in found if not finding["ok"]}


def test_each_fault_is_named_with_its_way_out(ngil, store, quick, small, tmp_path, monkeypatch):
    monkeypatch.setenv("NGIL_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.delenv("NGIL_DATA_MIRROR", raising=False)
    ngil("run", "-m", "bare", *quick)
    save_imported("mine", small)
    assert wrong(ngil, code=0) == {}
    assert "1 read, with correct checksums" in ngil("doctor").out

    checkpoints.path(store, 1, 3).write_bytes(b"cut")
    (imported_folder("mine") / "labels.npy").unlink()
    monkeypatch.setenv("NGIL_MEMORY", "plenty")
    found = wrong(ngil)
    assert found.keys() == {"machine", "data", "checkpoints"}
    assert "run1" in found["checkpoints"] and "data import mine --replace" in found["data"]


def test_a_damaged_database_does_not_stop_the_other_checks(ngil, home):
    home.mkdir()
    (home / "ngil.db").write_text("not a database " * 100)
    assert "ngil store repair" in wrong(ngil)["database"]
    assert "torch" in ngil("doctor", code=3).out
