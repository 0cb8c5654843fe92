"""Keep the node data of a user's own graph out of a bundle: records of single nodes, and cells."""

from collections import Counter
from typing import Any

from engine.data.datasets import NAMES
from engine.errors import UsageError
from engine.methods.catalog import BUILT_IN
from ngil_tui.analysis.report import Report
from store.tables import Run

_ERROR = "Its error was left out of the bundle, as it might quote a node's data."
_TASK_KEYS_WITH_CELLS = ("period", "domain")


def has_own_graph(run: Run) -> bool:
    """Return whether the run or an ancestor learnt from a graph that is no named data set."""
    # A generator's name is followed by its options.
    earlier = (entry.partition(" ")[0] for entry in run.config.get("earlier_data", ()))
    return not {run.config["dataset"], *earlier} <= NAMES


def stripped_columns(run: Run) -> dict[str, Any]:
    """Return the columns of `run` that can quote a cell, without those cells."""
    axes = {key: value for key, value in run.axes.items() if key != "edges_before"}
    # With the graph's digests, the option that cut the tasks identifies them as their cells did.
    if cut := {"time": "periods", "domain": "order"}.get(axes.get("setting", "")):
        axes[cut] = run.config[cut]
    tasks = [{k: v for k, v in t.items() if k not in _TASK_KEYS_WITH_CELLS} for t in run.tasks]
    return {"axes": axes, "tasks": tasks, "error": run.error and _ERROR, "lacks_node_data": True}


def strip_model(state: dict[str, Any], report: Report) -> dict[str, Any]:
    """Return a checkpoint's state without its node records, or refuse a model that needs more."""
    from engine.scenario.plan import Role
    from engine.training import checkpoint
    from engine.training.metadata import ModelMetadata

    metadata = ModelMetadata.from_state(checkpoint.metadata_in(state))
    entries = {key: list(_replayed_in(part)) for key, part in state["memory"].items()}
    held = metadata.columns.cells_held()
    if any("features" in entry for found in entries.values() for entry in found):
        held.append("stored rows of nodes")
    trained = Counter(metadata.label_of[metadata.role_of == Role.TRAIN].tolist())
    if "class_sums" in state["memory"] and 1 in trained.values():
        held.append("the row of a node, as the sum of a class that has no other")
    if not metadata.columns.count:
        held.append("only what it learnt of single nodes, as they have no features")
    if report.is_fit:
        held.append("the labels of single rows")
    elif report.run.config["method"] not in BUILT_IN:
        held.append("whatever its plugin keeps, which may be rows of nodes")
    if held:
        raise UsageError(
            f"The model of {report.label} holds {', and '.join(held)}. Add --node-data to pass "
            "that on with the nodes' ids and labels, or leave out --checkpoints."
        )
    # Only training reads the numbers and labels of the replayed nodes.
    memory = {key: part for key, part in state["memory"].items() if not entries[key]}
    return state | {"memory": memory, "card": metadata.without_nodes().as_state()}


def _replayed_in(part: Any) -> list[dict[str, Any]]:
    """Return the entries of replay buffers in a part of a method's memory."""
    if isinstance(part, dict) and {"nodes", "labels"} <= part.keys():
        return [part]
    inner = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return [entry for each in inner for entry in _replayed_in(each)]
