"""The on-disk format of prepared and imported graphs: npy arrays and JSON, with no pickle."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp

from engine.data.folders import recover_all, replacing
from engine.data.graph import Dataset, Graph
from engine.errors import DataError

FORMAT = 1
UNREADABLE = (OSError, ValueError, KeyError, TypeError, EOFError)
"""The exceptions that reading a damaged folder can raise."""
_NAME_LISTS = ("node_ids", "feature_names")
_OPTIONAL_ARRAYS = ("time", "masks", "domain", "edge_time")


def save(dataset: Dataset, folder: Path) -> None:
    """Write `dataset` to `folder`, completely or not at all. The caller holds its lock."""
    graph, edges = dataset.graph, dataset.graph.adjacency
    arrays = {"labels": dataset.labels, "edge_indices": edges.indices, "edge_indptr": edges.indptr}
    if sparse := sp.issparse(graph.features):
        parts = ("data", "indices", "indptr")
        arrays |= {f"feature_{part}": getattr(graph.features, part) for part in parts}
    else:
        arrays["features"] = graph.features
    arrays |= {name: a for name in _OPTIONAL_ARRAYS if (a := getattr(dataset, name)) is not None}
    lists = {name: names for name in _NAME_LISTS if (names := getattr(dataset, name)) is not None}
    manifest = {
        "format": FORMAT,
        "shape": graph.features.shape,
        "sparse": sparse,
        "class_names": dataset.class_names,
        "synthetic": dataset.synthetic,
        "listed_features": dataset.listed_features,
        "parts": [*arrays, *lists],
        "preparation": dataset.preparation,
    }
    with replacing(folder) as new:
        for name, array in arrays.items():
            with _synced(new / f"{name}.npy") as file:
                # Given a real file, NumPy writes through C's buffer and misses an error in the last
                # flush, which leaves a truncated array. Python's `write` reports every error.
                np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
        if dataset.preparation:
            with _synced(new / "cells.arrow") as file:
                file.write(cells_as_bytes(dataset.cells))
        for name, content in {**lists, "manifest": manifest}.items():
            with _synced(new / f"{name}.json") as file:
                file.write(json.dumps(content).encode())


def cells_as_bytes(cells: Any) -> Any:
    """Return a buffer with the Arrow table `cells` in Arrow's file format."""
    import pyarrow as pa

    with pa.ipc.new_file(sink := pa.BufferOutputStream(), cells.schema) as writer:
        writer.write(cells)
    return sink.getvalue()


def read_cells(source: Path | bytes) -> Any:
    """Return the table that `cells_as_bytes` wrote. A file is memory-mapped."""
    import pyarrow as pa

    opened = pa.memory_map(str(source)) if isinstance(source, Path) else source
    return pa.ipc.open_file(opened).read_all()


@contextmanager
def _synced(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for writing, and flush it to the disk at the end."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


class Contents(dict[str, Any]):
    """The entries of a stored graph's manifest, and its parts, which are read on first use."""

    def __init__(self, folder: Path) -> None:
        super().__init__(json.loads((folder / "manifest.json").read_text()))
        self._folder = folder

    def __missing__(self, part: str) -> Any:
        if part in _NAME_LISTS:
            return json.loads((self._folder / f"{part}.json").read_text())
        if part == "cells":
            return read_cells(self._folder / "cells.arrow")
        return np.load(self._folder / f"{part}.npy", mmap_mode="r")


UPGRADES: dict[int, Callable[[Contents], None]] = {}
"""`UPGRADES[n]` changes contents of format n, in memory, into format n + 1.

To change the format, raise `FORMAT` and add a step here. The files on disk are never rewritten, so
the release that wrote them can still read them.
"""


def read_contents(folder: Path) -> Contents:
    """Return the graph stored in `folder`, upgraded to the current format.

    Raises `DataError` if a newer release wrote it, and one of `UNREADABLE` if it is damaged.
    """
    contents = Contents(folder)
    if contents["format"] > FORMAT:
        raise DataError(
            f"The graph in {folder} has format {contents['format']}, and this version of ngil "
            f"reads formats up to {FORMAT}. Upgrade ngil to use it."
        )
    for older in range(contents["format"], FORMAT):
        UPGRADES[older](contents)
    return contents


def load(folder: Path) -> Dataset:
    """Return the data set in `folder`, with its arrays memory-mapped. See `read_contents`."""
    # If another process replaces the graph meanwhile, the parts may come from both versions.
    while True:
        version = _version(folder)
        try:
            dataset = _load(folder)
        except UNREADABLE:
            if _version(folder) == version:
                raise
        else:
            if _version(folder) == version:
                return dataset


def _version(folder: Path) -> tuple[int, int]:
    recover_all(folder.parent)
    stat = folder.stat()
    return stat.st_ino, stat.st_mtime_ns


def _load(folder: Path) -> Dataset:
    def csr(data: Any, prefix: str, columns: int) -> Any:
        arrays = data, stored[f"{prefix}_indices"], stored[f"{prefix}_indptr"]
        matrix = sp.csr_array(arrays, (nodes, columns))
        # SciPy does not check indices when it uses them, so damaged ones would crash the process.
        matrix.check_format(full_check=True)
        return matrix

    stored = read_contents(folder)
    (nodes, width), parts = stored["shape"], stored["parts"]
    adjacency = csr(np.ones(len(stored["edge_indices"]), np.float32), "edge", nodes)
    sparse = stored["sparse"]
    features = csr(stored["feature_data"], "feature", width) if sparse else stored["features"]
    optional: dict[str, Any] = {name: stored[name] for name in _NAME_LISTS if name in parts}
    optional |= {name: np.array(stored[name]) for name in _OPTIONAL_ARRAYS if name in parts}
    if preparation := stored.get("preparation"):
        optional |= {"preparation": preparation, "cells": stored["cells"]}
        stored["cells"].validate(full=True)
    return Dataset(
        Graph(adjacency, features),
        np.array(stored["labels"]),
        stored["class_names"],
        synthetic=stored["synthetic"],
        listed_features=stored["listed_features"],
        **optional,
    )
