"""Take and join the nodes of data sets, with all that is known of each, and without edges."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from engine.data.graph import UNLABELLED, Dataset, Graph, Ids, stacked
from engine.data.times import as_seconds, from_seconds


def take(dataset: Dataset, nodes: Ids) -> Dataset:
    """Return `nodes` in that order. Those of a graph without ids get their row numbers as ids."""
    return replace(
        dataset,
        graph=Graph.edgeless(dataset.graph.features[nodes]),
        labels=dataset.labels[nodes],
        node_ids=dataset.ids_of(nodes),
        time=None if dataset.time is None else dataset.time[nodes],
        domain=None if dataset.domain is None else dataset.domain[nodes],
        masks=None if dataset.masks is None else dataset.masks[:, nodes],
        cells=None if dataset.cells is None else dataset.cells.take(nodes),
        edge_time=None,
    )


def blank(like: Dataset, ids: list[str]) -> Dataset:
    """Return nodes with `ids` of which nothing is known, with the parts that `like` has."""
    count, cells = len(ids), like.cells
    if cells is not None:
        import pyarrow as pa

        cells = pa.table({name: pa.repeat("", count) for name in cells.column_names})
    features = sp.csr_array((count, like.graph.feature_count), dtype=np.float32)
    return replace(
        like,
        graph=Graph.edgeless(features),
        labels=np.full(count, UNLABELLED),
        node_ids=ids,
        time=None if like.time is None else np.full(count, np.nan),
        domain=None if like.domain is None else np.full(count, ""),
        masks=None if like.masks is None else np.zeros((len(like.masks), count), np.uint8),
        cells=cells,
    )


def join(parts: Sequence[Dataset]) -> Dataset:
    """Return the nodes of all `parts`, which `take` made of one graph's versions.

    Classes are matched by name, and listed in the order in which the parts name them.
    """
    first = parts[0]
    names = list(dict.fromkeys(name for part in parts for name in part.class_names))
    joined: dict[str, Any] = {}
    if first.time is not None:
        seconds = np.concatenate([as_seconds(time) for time in _each(parts, "time")])
        joined["time"] = from_seconds(seconds, first.time.dtype.kind == "M")
    if first.domain is not None:
        joined["domain"] = np.concatenate(_each(parts, "domain"))
    if first.masks is not None:
        joined["masks"] = np.hstack(_each(parts, "masks"))
    if first.cells is not None:
        import pyarrow as pa

        joined["cells"] = pa.concat_tables(_each(parts, "cells"))
    return replace(
        first,
        graph=Graph.edgeless(stacked([part.graph.features for part in parts])),
        labels=np.concatenate([numbered(part, names) for part in parts]),
        class_names=names,
        node_ids=[id_ for ids in _each(parts, "node_ids") for id_ in ids],
        **joined,
    )


def _each(parts: Sequence[Dataset], field: str) -> list[Any]:
    return [getattr(part, field) for part in parts]


def numbered(dataset: Dataset, classes: Sequence[str]) -> Ids:
    """Return the place of each node's class among `classes`, or `UNLABELLED` if it has none."""
    number = {name: label for label, name in enumerate(classes)}
    places = [*(number.get(name, UNLABELLED) for name in dataset.class_names), UNLABELLED]
    return np.array(places, np.int64)[dataset.labels]


def without_empty_classes(dataset: Dataset) -> Dataset:
    """Return `dataset` with only the classes that some node has."""
    used = np.unique(dataset.labels[dataset.labels != UNLABELLED])
    names = [dataset.class_names[label] for label in used]
    return replace(dataset, labels=numbered(dataset, names), class_names=names)
