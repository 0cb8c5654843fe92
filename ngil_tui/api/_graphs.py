"""Graphs given as PyG `Data`. A run saves its graph as a data set, so it can be repeated."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from engine.config.resolution import setting_of
from engine.data.datasets.named import SOURCES
from engine.data.imported import imported_names, save_imported
from engine.data.pyg import from_data
from engine.errors import UsageError
from engine.scenario.protocol import parts_used

if TYPE_CHECKING:
    from torch_geometric.data import Data

GraphLike: TypeAlias = "Data | str | os.PathLike[str]"


def save_graph(name: str, data: "Data", *, replace: bool = False) -> None:
    """Save `data` as the data set `name`, for use in the API and with `--dataset`."""
    if name in SOURCES:
        raise UsageError(f"{name} is one of the named data sets. Choose another, as in my-{name}.")
    save_imported(name, from_data(data), replace)


def name_of(graph: GraphLike, values: Mapping[str, Any]) -> str:
    """Return the data set name of `graph`. A `Data` is imported first, named by its content.

    Its masks and domains are kept only if the options in `values` use them. So other runs on it
    have the same data set as under 0.1.0, and form one group with those.
    """
    if isinstance(graph, str | os.PathLike):
        return os.fspath(graph)
    dataset, used = from_data(graph), parts_used(setting_of(values), values.get("split"))
    unused: dict[str, Any] = dict.fromkeys({"masks", "domain"} - used)
    dataset = replace(dataset, **unused)
    content = dataset.digest, dataset.class_names, dataset.node_ids, dataset.feature_names
    extra = [dataset.content.get(part) for part in sorted(used)]
    name = "pyg-" + hashlib.sha256(json.dumps([*content, *extra]).encode()).hexdigest()[:10]
    try:
        save_imported(name, dataset)
    except UsageError:
        if name not in imported_names():
            raise
    return name
