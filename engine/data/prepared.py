"""The on-disk format of prepared and imported graphs: npy arrays and JSON, with no pickle."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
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
_OPTIONAL_ARRAYS = ("time", "masks", "domain", "edge_time", "reviewed")
Entry = dict[str, Any]
"""One version in a graph's log. docs/versions.md lists its keys."""
Log = Sequence[Entry]
Arrays = dict[str, np.ndarray]
Folder = Path | zipfile.Path
T = TypeVar("T")


def log_entry(version: int, dataset: Dataset) -> Entry:
    """Return the log entry of `dataset`, which is about to be stored as `version`."""
    sizes = dataset.graph.size, dataset.graph.edge_count, len(dataset.class_names)
    return _entry(version, datetime.now(UTC), *sizes)


def _entry(version: int, created: datetime, nodes: int, edges: int, classes: int) -> Entry:
    return {
        "version": version,
        "created_at": created.isoformat(timespec="seconds"),
        "nodes": nodes,
        "edges": edges,
        "classes": classes,
        "files": [],
        "changes": {},
        "options": None,
        "pruned": False,
        "origin": 1,
        "restores": None,
    }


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
    cells = [] if dataset.cells is None else ["cells"]
    manifest = {
        "format": FORMAT,
        "shape": graph.features.shape,
        "sparse": sparse,
        "class_names": dataset.class_names,
        "synthetic": dataset.synthetic,
        "listed_features": dataset.listed_features,
        "parts": [*arrays, *lists, *cells],
        "preparation": dataset.preparation,
        "log": log,
    }
    for name, array in arrays.items():
        with create(f"{name}.npy") as file:
            # Given a real file, NumPy writes through C's buffer and misses an error in the last
            # flush, which leaves a truncated array. Python's `write` reports every error.
            np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
    if dataset.cells is not None:
        import pyarrow as pa

        with create("cells.arrow") as file, pa.ipc.new_file(file, dataset.cells.schema) as writer:
            writer.write(dataset.cells)
    for name, content in {**lists, "manifest": manifest}.items():
        with create(f"{name}.json") as file:
            file.write(json.dumps(content).encode())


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
        self.folder = folder

    def __missing__(self, part: str) -> Any:
        if part in _NAME_LISTS:
            return json.loads((self.folder / f"{part}.json").read_text())
        if part == "cells":
            import pyarrow as pa

            path = self.folder / "cells.arrow"
            source = pa.memory_map(str(path)) if isinstance(path, Path) else path.read_bytes()
            return pa.ipc.open_file(source).read_all()
        path = self.folder / f"{part}.npy"
        return np.load(path, mmap_mode="r") if isinstance(path, Path) else np.load(path.open("rb"))


def _upgrade(stored: Contents, can_add_split: Callable[[], bool]) -> None:
    """Bring what an earlier release stored to the present form. No other code knows those forms.

    The files are never rewritten, so the release that wrote them can still read them. To change
    the format, raise `FORMAT` and add its step here.
    """
    # 0.1.0 had no preparations.
    stored.setdefault("preparation", None)
    # 0.1.0 wrote no log, and 0.2.0 none for a named data set. Such a graph is version 1, without
    # recorded options, like one that was saved from Python.
    if "log" not in stored and isinstance(stored.folder, Path):
        created = datetime.fromtimestamp((stored.folder / "manifest.json").stat().st_mtime, UTC)
        sizes = stored["shape"][0], len(stored["edge_indices"]) // 2, len(stored["class_names"])
        stored["log"] = [_entry(1, created, *sizes)]
    # In 0.2.0 every version came from the first by updates.
    for entry in stored.get("log", ()):
        entry.setdefault("origin", 1)
        entry.setdefault("restores", None)
        # 0.2.0 recorded only some columns, in a list for each use.
        if "numbers" in (schema := entry["options"] or {}):
            table = schema["feature_table"]
            uses = [(table, name, "feature") for name in schema.pop("numbers")]
            uses += [(table, name, "features") for name in schema.pop("lists")]
            uses += [("features", use, use) for use in schema.pop("in_features")]
            schema["columns"] = [
                dict(zip(("table", "column", "use"), u, strict=True)) for u in uses
            ]
    # 0.1.0 dropped a named data set's public split, which only its raw files can give back.
    if "masks" not in stored["parts"] and can_add_split():
        raise ValueError("it lacks its public split")


def read_contents(folder: Folder, can_add_split: Callable[[], bool] = lambda: False) -> Contents:
    """Return the graph stored in `folder`, in the present form.

    Raises `DataError` if a newer release wrote it, and one of `UNREADABLE` if it is damaged, or
    lacks a public split that the caller can add by preparing it again.
    """
    contents = Contents(folder)
    if contents["format"] > FORMAT:
        raise DataError(
            f"The graph in {folder} has format {contents['format']}, and this version of ngil "
            f"reads formats up to {FORMAT}. Upgrade ngil to use it."
        )
    _upgrade(contents, can_add_split)
    return contents


def load(folder: Path, can_add_split: Callable[[], bool] = lambda: False) -> Dataset:
    """Return the data set in `folder`, with its arrays memory-mapped. See `read_contents`."""
    return unchanged_while(folder, lambda: dataset_in(read_contents(folder, can_add_split)))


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
        preparation=stored["preparation"],
        **optional,
    )
