import numpy as np
import pytest

from engine.data import npz
from engine.data.npz import read_npz
from engine.errors import DataError
from tests.support.graphs import edges_of, npz_arrays


def read(tmp_path, arrays):
    np.savez(tmp_path / "graph.npz", **{k: v for k, v in arrays.items() if v is not None})
    return read_npz(tmp_path / "graph.npz")


def test_edges_become_undirected_and_features_stay_as_they_are(tmp_path):
    features = np.array([[3.0, 0], [0, -0.5], [1, 1]])
    dataset = read(
        tmp_path,
        {
            "adj_data": [1, 2, 1, 1],
            "adj_indices": [0, 1, 1, 1],
            "adj_indptr": [0, 2, 2, 4],
            "adj_shape": [3, 3],
            "attr_matrix": features,
            "labels": [7, 3, 7],
        },
    )
    assert edges_of(dataset.graph) == [(0, 1), (1, 2)]
    assert dataset.graph.adjacency.data.tolist() == [1, 1, 1, 1]
    assert dataset.graph.features.tolist() == features.tolist()
    assert (dataset.labels.tolist(), dataset.class_names) == ([1, 0, 1], ["3", "7"])


def test_gaps_in_labels_and_times_and_a_graph_without_features(tmp_path, small):
    edges = {name: array for name, array in npz_arrays(small).items() if name.startswith("adj")}
    days = np.array(["2020-01-02", "NaT", "2021-03-04"] * 40, "M8[D]")
    for labels in ([5, -1, 2], [5, np.nan, 2], ["5", "", "2"]):
        dataset = read(tmp_path, edges | {"labels": labels * 40, "time": days})
        assert (dataset.labels[:3].tolist(), dataset.class_names) == ([1, -1, 0], ["2", "5"])
        assert np.array_equal(dataset.time, days, equal_nan=True)
        assert dataset.graph.feature_count == 0
    with pytest.raises(DataError, match="no array attr_data"):
        read(tmp_path, edges | {"labels": small.labels, "words": np.eye(120)})
    with pytest.raises(DataError, match="for each of 120 nodes"):
        read(tmp_path, npz_arrays(small) | {"time": [2020]})


def test_the_digest_follows_the_content_and_not_the_layout(tmp_path, small):
    arrays = npz_arrays(small)
    dense = {"attr_matrix": small.graph.features.toarray(), "labels": small.labels[:, None] * 1.0}
    assert read(tmp_path, arrays).digest == read(tmp_path, arrays | dense).digest == small.digest
    for name in ("attr_data", "adj_indices", "labels"):
        changed = arrays[name].copy()
        changed[0] = (changed[0] + 1) % 6
        assert read(tmp_path, arrays | {name: changed}).digest != small.digest


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("labels", lambda a: None, "no array labels"),
        ("labels", lambda a: a[:-1], "disagree on the number of nodes"),
        ("labels", lambda a: a - 2, "negative"),
        ("labels", lambda a: a + 0.5, "fractional"),
        ("labels", lambda a: a.astype(object), "pickled"),
        ("labels", lambda a: np.eye(6)[a], "1-dimensional"),
        ("class_names", lambda a: a[:2], "no entry among the 2 class_names"),
        ("attr_data", lambda a: a * np.nan, "NaN"),
        ("attr_data", lambda a: a.astype(float) * 1e300, "too large"),
        ("adj_indices", lambda a: a + 1, "out of range"),
        ("attr_indices", lambda a: a - 1, "out of range"),
        ("adj_indptr", lambda a: a[::-1], "does not fit the entries"),
        ("adj_shape", lambda a: a + 1, "does not fit"),
        ("attr_shape", lambda a: a * [1, 10**9], "features"),
    ],
)
def test_flawed_arrays_are_refused_with_the_cause(tmp_path, small, name, damage, message):
    arrays = npz_arrays(small)
    with pytest.raises(DataError, match=message):
        read(tmp_path, arrays | {name: damage(arrays[name])})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_no_cut_or_flipped_byte_gives_another_graph(tmp_path, small, save):
    path = tmp_path / "graph.npz"
    save(path, **npz_arrays(small))
    whole, refused = path.read_bytes(), 0
    for place in range(0, len(whole), len(whole) // 150):
        flipped = whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :]
        for content in (whole[:place], flipped):
            path.write_bytes(content)
            try:
                assert read_npz(path).digest == small.digest
            except DataError:
                refused += 1
    assert refused > 250


def test_size_is_refused_before_unpacking(small_npz, monkeypatch):
    monkeypatch.setattr(npz, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(DataError, match="the limit is"):
        read_npz(small_npz)
