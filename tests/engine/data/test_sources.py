from pathlib import Path

import numpy as np
import pytest

from engine.data.sources import load_dataset, prepared_folder
from engine.errors import DataError
from tests.support.graphs import MIRROR, needs_mirror, write_npz


def test_digits_links_each_image_to_similar_ones():
    digits = load_dataset("digits")
    sources, targets = digits.graph.adjacency.nonzero()
    assert (digits.graph.size, len(digits.class_names)) == (1797, 10)
    assert digits.graph.degrees.min() == 5
    assert np.mean(digits.labels[sources] == digits.labels[targets]) > 0.95


def test_a_damaged_prepared_graph_is_prepared_again(own_data_dir):
    digest = load_dataset("digits").digest
    (prepared_folder("digits") / "labels.npy").write_bytes(b"")
    assert load_dataset("digits").digest == digest
    assert (prepared_folder("digits") / "labels.npy").stat().st_size


@needs_mirror
@pytest.mark.parametrize(
    ("name", "edges"),
    [("cora", 5278), ("citeseer", 4552), ("amazon-photo", 119_081), ("coauthor-cs", 81_894)],
)
def test_real_graphs_have_their_published_counts(name, edges):
    first, again = load_dataset(name), load_dataset(name)
    assert first.graph.edge_count == edges
    assert set(first.graph.features.data) == {1}
    assert (again.digest, again.class_names) == (first.digest, first.class_names)


@needs_mirror
def test_planetoids_files_are_downloaded_and_checked(server):
    server.files |= {path.name: path.read_bytes() for path in Path(MIRROR).glob("ind.cora.*")}
    server.faults.append(lambda handler, content: handler.reply(content[:-1]))
    assert load_dataset("cora").graph.edge_count == 5278
    assert server.asked[:3] == ["ind.cora.x", "ind.cora.x", "ind.cora.tx"]


def test_other_bytes_than_planetoids_are_never_unpickled(own_data_dir, tmp_path, monkeypatch):
    (tmp_path / "ind.cora.x").write_bytes(b"not the published pickle")
    monkeypatch.setenv("NGIL_DATA_MIRROR", str(tmp_path))
    with pytest.raises(DataError, match="not the published file"):
        load_dataset("cora")


def test_another_graph_under_a_known_name_is_refused(own_data_dir, tmp_path, monkeypatch, small):
    write_npz(tmp_path / "ms_academic_cs.npz", small)
    monkeypatch.setenv("NGIL_DATA_MIRROR", str(tmp_path))
    with pytest.raises(DataError, match="18333"):
        load_dataset("coauthor-cs")
