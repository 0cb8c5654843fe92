"""The encoder's revision and device, with stand-ins for the hub and the model."""

import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from engine.data.preparation import encoder
from engine.data.preparation.texts import Embedding
from engine.errors import DataError


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub whose model gives each text the number of its commit."""
    state = SimpleNamespace(main="1", devices=[])

    def snapshot_download(name, revision, **patterns):
        folder = tmp_path / (revision or state.main)
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(folder.name)
        return folder

    def model(folder, device, **options):
        state.devices.append(device)
        return SimpleNamespace(encode=lambda texts, **_: np.full((len(texts), 1), int(folder[-1])))

    modules = {
        "huggingface_hub": {"snapshot_download": snapshot_download},
        "sentence_transformers": {"SentenceTransformer": model},
        "transformers.utils": {"logging": SimpleNamespace(disable_progress_bar=lambda: None)},
    }
    for name, content in modules.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**content))
    monkeypatch.setattr(encoder, "find_spec", lambda name: True)
    monkeypatch.setenv("NGIL_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.delenv("NGIL_ENCODER_DEVICE", raising=False)
    return state


def test_the_first_revision_is_loaded_after_the_hub_has_moved_on(hub):
    step = Embedding(column="title", **encoder.identify("some/model"))
    hub.main = "2"
    assert (step.revision, step.apply(pa.array(["new"])).tolist()) == ("1", [[1]])


def test_a_step_without_a_revision_works_while_the_files_are_the_same(hub):
    stored = encoder.identify("some/model")
    del stored["revision"]
    step = Embedding(column="title", **stored)
    assert step.apply(pa.array(["new"])).tolist() == [[1]]
    hub.main = "2"
    with pytest.raises(DataError, match="has changed"):
        step.apply(pa.array(["newer"]))


def test_the_cpu_encodes_unless_another_device_is_asked_for(hub, monkeypatch):
    encoder.identify("some/model")
    hub.main = "2"
    monkeypatch.setenv("NGIL_ENCODER_DEVICE", "cuda:1")
    encoder.identify("some/model")
    assert hub.devices == ["cpu", "cuda:1"]


def test_the_vectors_of_a_users_texts_are_private(hub, tmp_path):
    Embedding(column="title", **encoder.identify("some/model")).apply(pa.array(["new"]))
    assert (tmp_path / "data").stat().st_mode & 0o077 == 0
