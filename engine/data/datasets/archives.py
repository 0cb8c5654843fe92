"""Readers for the large data sets, which are published as zip archives."""

import io
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from engine.data.folders import cannot_write, data_dir
from engine.data.graph import UNLABELLED, Dataset, Graph, Masks
from engine.data.masks import packed
from engine.errors import DataError

MAX_UNPACKED_BYTES = 128 * 2**30
_UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError),
    *(ValueError, LookupError, RuntimeError, AssertionError),
)


def read_reddit(path: Path) -> Dataset:
    """Return the Reddit graph in DGL's zip archive at `path`, read as PyG reads it."""
    with _unpacked(path) as folder, np.load(folder / "reddit_data.npz") as data:
        edges = sp.load_npz(folder / "reddit_graph.npz").tocoo()
        dataset = _dataset((edges.row, edges.col), data["feature"], data["label"])
        if "node_types" not in data:
            return dataset
        return replace(dataset, masks=packed([data["node_types"] == role for role in (1, 2, 3)]))


def read_ogb(path: Path) -> Dataset:
    """Return the graph in the OGB zip archive at `path`.

    Of a heterogeneous graph, only the labelled node type and the edges within it are kept.
    """
    # Importing ogb otherwise starts a thread that asks the network for its latest version.
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    import pandas as pd
    from ogb.io import read_graph_raw as reader

    discarded = io.StringIO()
    with _unpacked(path) as folder, redirect_stdout(discarded), redirect_stderr(discarded):
        raw = folder / path.stem / "raw"
        years = ["node_year"] if any(raw.rglob("node_year.csv.gz")) else []
        if (raw / "data.npz").exists():
            graph = reader.read_binary_graph_raw(str(raw))[0]
            with np.load(raw / "node-label.npz") as data:
                labels = data["node_label"]
        elif (raw / "triplet-type-list.csv.gz").exists():
            [(kind, labels)] = reader.read_node_label_hetero(str(raw)).items()
            typed = reader.read_csv_heterograph_raw(str(raw), additional_node_files=years)[0]
            among = [e for ends, e in typed["edge_index_dict"].items() if ends[::2] == (kind, kind)]
            graph = {"edge_index": np.hstack(among), "node_feat": typed["node_feat_dict"][kind]}
            graph |= {key: typed[key][kind] for key in years}
        else:
            graph = reader.read_csv_graph_raw(str(raw), additional_node_files=years)[0]
            labels = pd.read_csv(raw / "node-label.csv.gz", header=None).to_numpy()
        dataset = _dataset(graph["edge_index"], graph["node_feat"], labels, graph.get("node_year"))
        for mapping in raw.parent.glob("mapping/labelidx2*.csv.gz"):
            names = dict(pd.read_csv(mapping, dtype=str, na_filter=False).to_numpy()[:, :2])
            dataset.class_names[:] = [names.get(label) or label for label in dataset.class_names]
        return replace(dataset, masks=_ogb_split(raw.parent / "split", dataset.graph.size))


def _ogb_split(folder: Path, nodes: int) -> Masks | None:
    """Return the split whose three lists of nodes lie somewhere under `folder`."""
    if not (train := min(folder.rglob("train.csv.gz"), default=None)):
        return None
    roles = np.zeros((3, nodes), bool)
    for mask, name in zip(roles, ("train", "valid", "test"), strict=True):
        mask[np.loadtxt(train.with_name(f"{name}.csv.gz"), np.int64)] = True
    return packed(list(roles))


def first_classes(dataset: Dataset, count: int) -> Dataset:
    """Return `dataset` without the nodes whose label is `count` or higher."""
    kept = np.flatnonzero(dataset.labels < count)
    time = None if dataset.time is None else dataset.time[kept]
    graph = dataset.graph.subgraph(kept)
    masks = None if dataset.masks is None else dataset.masks[:, kept]
    return Dataset(graph, dataset.labels[kept], dataset.class_names[:count], time, masks=masks)


def _dataset(edges: Any, features: Any, labels: Any, years: Any = None) -> Dataset:
    if features is None or not np.isfinite(features).all():
        raise ValueError("its features are missing or NaN")
    labels = np.where(np.isnan(labels), UNLABELLED, labels).astype(np.int64).reshape(len(features))
    time = None if years is None else years.astype(np.int64).reshape(len(features))
    names = [str(label) for label in range(labels.max() + 1)]
    return Dataset(Graph.from_edges(edges[0], edges[1], features), labels, names, time)


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """Unpack an archive into the data folder, as the system's temporary folder is often small."""
    try:
        data_dir().mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=data_dir(), prefix=".unpacked-")
    except OSError as error:
        raise cannot_write(data_dir(), error) from None
    try:
        with scratch as folder, zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES // 2**30} GiB")
            try:
                archive.extractall(folder)
            except OSError as error:
                raise cannot_write(Path(folder), error) from None
            yield Path(folder)
    except _UNREADABLE as error:
        raise DataError(
            f"{path} is damaged, or not the published file ({error}). Replace it, or delete it "
            "to download it again."
        ) from None
