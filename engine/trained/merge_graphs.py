"""Find a model's nodes in the available graphs, and merge those graphs into one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from engine.data.graph import UNLABELLED, Dataset, Graph, Ids, Seconds, stacked
from engine.errors import DataError
from engine.scenario.plan import DROPPED, Plan, Role
from engine.trained.matching import Matching, Way
from engine.training.metadata import ModelMetadata
from engine.training.node_index import UNKNOWN


class MatchedGraph(NamedTuple):
    """A data set whose features and nodes have been matched to a model's."""

    dataset: Dataset
    """The data set, with its features in the model's columns."""
    indices: Ids
    """The index of each of its nodes in the model's node index, or `UNKNOWN`."""

    @classmethod
    def find(
        cls,
        metadata: ModelMetadata,
        dataset: Dataset,
        name: str,
        notes: list[str],
        way: Way = "auto",
        *,
        to_learn: bool = False,
    ) -> Self:
        """Match `dataset` to the model. Messages call it `name`, and remarks go to `notes`.

        If the model is `to_learn` from the graph, a match that stays in doubt raises a `DataError`.
        """
        fitted = metadata.columns.fit(dataset, name, notes)
        if not len(metadata.node_index) or (way == "all-new" and not to_learn):
            return cls(fitted, np.full(dataset.graph.size, UNKNOWN))
        if way == "part":
            return cls(fitted, metadata.node_index.named(fitted.node_ids or []))
        indices = metadata.node_index.indices_of(dataset)
        if indices is None or way != "auto":
            matching = Matching(metadata, fitted)
            indices = matching.indices(way)
            if to_learn:
                notes += matching.check(indices, way, name)
            notes += matching.notes(indices, way)
        return cls(fitted, indices)


@dataclass(frozen=True, eq=False)
class MergedGraph:
    """A data set with a row for each node of the node index. The plan drops the absent nodes."""

    dataset: Dataset
    plan: Plan
    sources: list[MatchedGraph]
    present: NDArray[np.bool_]

    def node_ids(self, indices: Ids) -> list[str]:
        """Return the ids of these nodes, each from the newest graph that has it."""
        ids = np.empty(len(self.present), object)
        for dataset, own in reversed(self.sources):
            nodes = np.flatnonzero(np.isin(own, indices))
            ids[own[nodes]] = dataset.ids_of(nodes)
        return ids[indices].tolist()

    def plan_as_scored(self, metadata: ModelMetadata, inherited: int, notes: list[str]) -> Plan:
        """Return the plan, in which each of the first `inherited` tasks is scored only if most of
        its test nodes were found. A few would give only noise."""
        plan, unscored = self.plan, []
        for task, summary in enumerate(metadata.tasks[:inherited]):
            found = np.count_nonzero((plan.task_of == task) & (plan.role_of == Role.TEST))
            if 2 * found <= (total := summary["test"]):
                unscored.append(task)
            elif found < total:
                notes.append(f"Task {task + 1} is scored on {found:,} of its {total:,} test nodes.")
        if unscored:
            numbers = ", ".join(str(task + 1) for task in unscored)
            notes.append(f"Old tasks that are not scored, as their test nodes are gone: {numbers}.")
        hidden = np.isin(plan.task_of, unscored) & (plan.role_of != Role.TRAIN)
        return replace(plan, role_of=np.where(hidden, Role.UNSCORED, plan.role_of).astype(np.int8))

    def origin(self, index: int) -> tuple[Dataset, int]:
        """Return the newest graph that has this node, and the node's row there."""
        places = ((dataset, np.flatnonzero(own == index)) for dataset, own in self.sources)
        return next((dataset, int(rows[0])) for dataset, rows in places if len(rows))


def merge_graphs(
    metadata: ModelMetadata, newest: MatchedGraph, earlier: Sequence[Dataset]
) -> MergedGraph:
    """Add to `newest` the nodes and labels that only the `earlier` graphs, newest first, have."""
    size = len(metadata.node_index)
    labels, present, sources = np.full(size, UNLABELLED), np.zeros(size, bool), []
    candidates = [newest]
    for dataset in earlier:
        # A pin without hashes finds a graph by its name alone, and that may be another graph now.
        with suppress(DataError):
            candidates.append(MatchedGraph.find(metadata, dataset, "", []))

    for source in candidates:
        known = source.indices != UNKNOWN
        indices, given = source.indices[known], metadata.labels_of(source.dataset)[known]
        # A held-out node stays in its task when an update corrects its label.
        is_recorded = (given >= 0) & (given == metadata.label_of[indices])
        fits = (is_recorded | metadata.in_task(indices, given)) & (labels[indices] == UNLABELLED)
        fits &= metadata.role_of[indices] != Role.UNSCORED
        if source is newest or fits.any() or not present[indices].all():
            labels[indices[fits]], present[indices] = given[fits], True
            sources.append(source)

    present[list(metadata.removed)] = False
    task_of = np.where(present, metadata.task_of, DROPPED)
    role_of = np.where(labels == UNLABELLED, Role.UNSCORED, metadata.role_of).astype(np.int8)
    graph = _union(sources, size)
    edge_time = _edge_time(graph, sources) if metadata.edges_before else None
    dataset = Dataset(graph, labels, metadata.classes, edge_time=edge_time)
    plan = Plan(
        metadata.task_classes,
        [],
        task_of,
        role_of,
        arrival=metadata.arrival,
        edges_before=metadata.edges_before,
    )
    return MergedGraph(dataset, plan, sources, present)


def _edge_time(graph: Graph, sources: list[MatchedGraph]) -> Seconds:
    """Return the earliest time that any of `sources` has for each entry of their union `graph`."""
    found = np.full(graph.adjacency.nnz, np.nan)
    for dataset, indices in sources:
        if dataset.edge_time is not None:
            ends = np.array([indices[end] for end in dataset.graph.ends()])
            kept = (ends != UNKNOWN).all(axis=0)
            own = graph.earliest(ends[0, kept], ends[1, kept], dataset.edge_time[kept])
            found = np.fmin(found, own)
    return found


def _union(sources: list[MatchedGraph], size: int) -> Graph:
    """Return all sources' edges, with each node's features from the first source that has it."""
    graph, indices = sources[0].dataset.graph, sources[0].indices
    if len(sources) == 1 and np.array_equal(indices, np.arange(size)):
        return graph

    adjacency, blocks = sp.csr_array((size, size), dtype=np.float32), []
    row_of, rows = np.full(size, -1), 0
    for dataset, indices in sources:
        edges = dataset.graph.adjacency.tocoo()
        ends = indices.astype(np.int32)[edges.row], indices.astype(np.int32)[edges.col]
        kept = (ends[0] != UNKNOWN) & (ends[1] != UNKNOWN)
        entries = edges.data[kept], (ends[0][kept], ends[1][kept])
        adjacency = adjacency.maximum(sp.csr_array(entries, (size, size)))
        nodes = np.flatnonzero((indices != UNKNOWN) & (row_of[indices] < 0))
        row_of[indices[nodes]] = rows + np.arange(len(nodes))
        blocks.append(dataset.graph.features[nodes])
        rows += len(nodes)
    # The last row stands for each node that is in none of the graphs.
    blocks.append(np.zeros((1, graph.feature_count), np.float32))
    return Graph(adjacency.sorted_indices(), stacked(blocks)[row_of])
