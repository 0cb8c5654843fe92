"""Find the test nodes that a run got right and then wrong, and describe them from its graph."""

from collections import defaultdict
from typing import Any

import numpy as np

from engine.config.run import sources_of
from engine.data.graph import Dataset
from engine.data.info import describe_nodes, features_of
from engine.errors import EngineError, UsageError, unknown
from engine.training.inputs import Datasets
from engine.user_code.loading import as_stored
from ngil_tui.analysis.diagnosis import Record, first_tasks
from ngil_tui.analysis.report import Report
from ngil_tui.jobs.inputs import pins_of
from store import lifecycle
from store.database import Store
from store.tables import Status


def lost_nodes(store: Store, report: Report, name: str, datasets: Datasets) -> dict[str, Any]:
    """Return the `nodes` of the class `name` that were right when their task ended and are wrong.

    Each has its `id`, `task` and `final_label`, and what `describe_nodes` gives. That is None where
    the run's graph is gone or has changed, and `notes` then says so.
    """
    if report.run.status != Status.DONE:
        raise UsageError(
            f"Lost nodes are known once a run is done, and "
            f"{report.label} has the status {report.run.status}."
        )
    if name not in (classes := first_tasks(report.run.tasks)):
        raise UsageError(unknown(f"class of {report.label}", name, classes))
    lifecycle.require_node_data(report.run, "list them")
    if (columns := report.node_columns(store)) is None:
        raise UsageError(report.why_no_evidence)
    nodes = [
        {"id": id_, "task": task, "final_label": now, "features": None, "neighbours": None}
        for id_, task, true, then, now in zip(*columns.values(), strict=True)
        if name == true == then and now not in (name, None)
    ]
    notes: list[str] = []
    own, *earlier = _graphs(report, datasets, notes)
    # Equal ids in two batches need not be one node, so each is looked up in its own batch.
    old, is_update = report.old_tasks, report.run.config.get("match_nodes") == "update"
    old_graphs = [own] if is_update or not earlier else earlier
    _describe([node for node in nodes if node["task"] > old], [own], name, notes)
    _describe([node for node in nodes if node["task"] <= old], old_graphs, name, notes)
    return {"class": name, "nodes": nodes, "notes": notes}


def _graphs(report: Report, datasets: Datasets, notes: list[str]) -> list[Dataset | None]:
    """Return the run's graph and then its ancestors'. None stands for one that cannot be used."""
    found: list[Dataset | None] = []
    for source, pin in zip(sources_of(report.run.config), pins_of(report.run), strict=True):
        dataset: Dataset | None = None
        try:
            with as_stored(report.run.config, report.run.plugin_source):
                dataset = datasets.find(source, pin, is_ancestor=bool(found))[0]
        except EngineError as error:
            notes.append(f"{error} So its features and neighbours cannot be shown.")
        if dataset and not dataset.node_ids and "parent" in report.run.config:
            notes.append(f"{source.name} has no node ids to find a continued run's nodes by.")
            dataset = None
        found.append(dataset)
    return found


def _describe(
    nodes: list[Record], graphs: list[Dataset | None], name: str, notes: list[str]
) -> None:
    """Describe each node from the newest of `graphs` that has it, unless two of them disagree."""
    holders = defaultdict(list)
    for dataset in (each for each in graphs if each and nodes and name in each.class_names):
        rows = np.flatnonzero(dataset.labels == dataset.class_names.index(name))
        for id_, row in zip(dataset.ids_of(rows), rows.tolist(), strict=True):
            holders[id_].append((dataset, row))
    chosen, in_doubt = defaultdict(list), 0
    for node in (node for node in nodes if node["id"] in holders):
        (dataset, row), *others = holders[node["id"]]
        if all(np.array_equal(features_of(dataset, row), features_of(*each)) for each in others):
            chosen[dataset].append((node, row))
        else:
            in_doubt += 1
    for dataset, pairs in chosen.items():
        described = describe_nodes(dataset, np.array([row for _, row in pairs]))
        for (node, _), facts in zip(pairs, described, strict=True):
            node |= facts
    if in_doubt:
        notes.append(f"Not described: {in_doubt:,}, whose ids have other features in each batch.")
