"""Find the test nodes that a run got right and then wrong, and describe them from its graph."""

from typing import Any

import numpy as np

from engine.config.run import sources_of
from engine.data.graph import Dataset
from engine.data.nodes import describe_nodes
from engine.errors import EngineError, UsageError, unknown
from engine.training.inputs import Datasets
from ngil_tui.analysis.classes import Record, first_tasks
from ngil_tui.analysis.report import Report
from ngil_tui.jobs.inputs import pins_of
from store.database import Store
from store.tables import Status


def lost_nodes(store: Store, report: Report, name: str, datasets: Datasets) -> dict[str, Any]:
    """Return the `nodes` of the class `name` that were right when their task ended and are wrong.

    Each has its `id`, `task` and `final_label`, and what `describe_nodes` gives. That is None where
    the run's graph is gone or has changed, and `notes` then says so.
    """
    if report.run.status != Status.DONE:
        raise UsageError(
            f"{report.label} is {report.run.status}. Lost nodes are known once a run is done."
        )
    if name not in (classes := first_tasks(report.run.tasks)):
        raise UsageError(unknown(f"class of {report.label}", name, classes))
    if (columns := report.node_columns(store)) is None:
        raise UsageError(report.why_no_evidence)
    nodes = [
        {"id": id_, "task": task, "final_label": now, "features": None, "neighbours": None}
        for id_, task, true, then, now in zip(*columns.values(), strict=True)
        if name == true == then and now not in (name, None)
    ]
    notes: list[str] = []
    with store.reading() as session:
        pins = pins_of(session, report.run)
    for source, pin in zip(sources_of(report.run.config), pins, strict=True):
        if not (left := [node for node in nodes if node["features"] is None]):
            break
        try:
            dataset = datasets.find(source, pin, is_ancestor=pin is not pins[0])[0]
        except EngineError as error:
            notes.append(f"{error} So its features and neighbours cannot be shown.")
            continue
        if dataset.node_ids or "parent" not in report.run.config:
            _describe(left, dataset)
        else:
            notes.append(f"{source.name} has no node ids to find a continued run's nodes by.")
    return {"class": name, "nodes": nodes, "notes": notes}


def _describe(nodes: list[Record], dataset: Dataset) -> None:
    if dataset.node_ids:
        row_of = {id_: row for row, id_ in enumerate(dataset.node_ids)}
    else:
        row_of = {node["id"]: int(node["id"]) for node in nodes}
    present = [node for node in nodes if node["id"] in row_of]
    rows = np.array([row_of[node["id"]] for node in present], np.int64)
    for node, described in zip(present, describe_nodes(dataset, rows), strict=True):
        node |= described
