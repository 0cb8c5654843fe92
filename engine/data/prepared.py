"""The on-disk format of prepared and imported graphs: npy arrays and JSON, with no pickle."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, TypeVar

import numpy as np
import scipy.sparse as sp

from engine.data.folders import recover_all, replacing
from engine.data.graph import Dataset, Graph
from engine.errors import DataError

FORMAT = 1
UNREADABLE = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)
"""The exceptions that reading a damaged folder can raise."""
_NAME_LISTS = ("node_ids", "feature_names")
_OPTIONAL_ARRAYS = ("time", "masks", "domain", "edge_time")
Log = Sequence[dict[str, Any]]
Arrays = dict[str, np.ndarray]
Folder = Path | zipfile.Path
T = TypeVar("T")


def save(dataset: Dataset, folder: Path, log: Log = ()) -> None:
    """Write `dataset` to `folder`, completely or not at all. The caller holds its lock."""
    with replacing(folder) as new:
        write_folder(dataset, new, log, {})


def write_folder(dataset: Dataset, folder: Path, log: Log, arrays: Arrays) -> None:
    """Call `write` on the files of an empty folder."""
    write(dataset, lambda name: synced(folder / name), log, arrays)


def write(dataset: Dataset, create: Callable[[str], Any], log: Log, arrays: Arrays) -> None:
    """Write `dataset`, its `log` and further `arrays` to the files that `create` opens by name."""
    graph, edges = dataset.graph, dataset.graph.adjacency
    arrays = arrays | {
        "labels": dataset.labels,
        "edge_indices": edges.indices,
        "edge_indptr": edges.indptr,
    }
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
        "parts": [*arrays, *lists, *["cells"] * (dataset.cells is not None)],
        "preparation": dataset.preparation,
        **({"log": log} if log else {}),
    }
    for name, array in arrays.items():
        with create(f"{name}.npy") as file:
            # Given a real file, NumPy writes through C's buffer and misses an error in the last
            # flush, which leaves a truncated array. Python's `write` reports every error.
            np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
    if dataset.cells is not None:
        with create("cells.arrow") as file:
            file.write(cells_as_bytes(dataset.cells))
    for name, content in {**lists, "manifest": manifest}.items():
        with create(f"{name}.json") as file:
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
def synced(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for writing, and flush it to the disk at the end."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


class Contents(dict[str, Any]):
    """The entries of a stored graph's manifest, and its parts, which are read on first use."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(json.loads((folder / "manifest.json").read_text()))
        self._folder = folder

    def __missing__(self, part: str) -> Any:
        if part in _NAME_LISTS:
            return json.loads((self._folder / f"{part}.json").read_text())
        path = self._folder / ("cells.arrow" if part == "cells" else f"{part}.npy")
        if isinstance(path, Path):
            return read_cells(path) if part == "cells" else np.load(path, mmap_mode="r")
        return read_cells(path.read_bytes()) if part == "cells" else np.load(path.open("rb"))


UPGRADES: dict[int, Callable[[Contents], None]] = {}
"""`UPGRADES[n]` changes contents of format n, in memory, into format n + 1.

To change the format, raise `FORMAT` and add a step here. The files on disk are never rewritten, so
the release that wrote them can still read them.
"""


def read_contents(folder: Folder) -> Contents:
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
    return unchanged_while(folder, lambda: dataset_in(read_contents(folder)))


def unchanged_while(folder: Path, read: Callable[[], T]) -> T:
    """Return `read()`. If another process changes `folder` meanwhile, it is read again."""
    while True:
        stamp = _stamp(folder)
        try:
            found = read()
        except UNREADABLE:
            if _stamp(folder) == stamp:
                raise
        else:
            if _stamp(folder) == stamp:
                return found


def _stamp(folder: Path) -> tuple[int, int]:
    recover_all(folder.parent)
    stat = folder.stat()
    return stat.st_ino, stat.st_mtime_ns


def dataset_in(stored: Contents) -> Dataset:
    """Return the data set that `write` stored."""

    def csr(data: Any, prefix: str, columns: int) -> Any:
        arrays = data, stored[f"{prefix}_indices"], stored[f"{prefix}_indptr"]
        matrix = sp.csr_array(arrays, (nodes, columns))
        # SciPy does not check indices when it uses them, so damaged ones would crash the process.
        matrix.check_format(full_check=True)
        return matrix

    (nodes, width), parts = stored["shape"], stored["parts"]
    adjacency = csr(np.ones(len(stored["edge_indices"]), np.float32), "edge", nodes)
    sparse = stored["sparse"]
    features = csr(stored["feature_data"], "feature", width) if sparse else stored["features"]
    optional: dict[str, Any] = {name: stored[name] for name in _NAME_LISTS if name in parts}
    optional |= {name: np.array(stored[name]) for name in _OPTIONAL_ARRAYS if name in parts}
    if "cells" in parts:
        optional["cells"] = stored["cells"]
        optional["cells"].validate(full=True)
    return Dataset(
        Graph(adjacency, features),
        np.array(stored["labels"]),
        stored["class_names"],
        synthetic=stored["synthetic"],
        listed_features=stored["listed_features"],
        preparation=stored.get("preparation"),
        **optional,
    )
