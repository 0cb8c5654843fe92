"""Find a model's nodes in the graphs that are at hand, and make one graph of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from engine.data.graph import UNLABELLED, Dataset, Graph, Ids
from engine.errors import DataError
from engine.scenario.plan import DROPPED, Plan, Role
from engine.training.metadata import Card
from engine.training.node_index import UNKNOWN, Marks


class Source(NamedTuple):
    dataset: Dataset
    """With the model's columns."""
    places: Ids
    """Of its nodes in the roster."""

    @classmethod
    def find(cls, card: Card, dataset: Dataset, name: str, notes: list[str]) -> "Source":
        dataset = card.columns.fit(dataset, name, notes)
        marks = Marks.of(dataset)
        places = card.roster.find(marks)
        namesakes = np.isin(marks.ids[places == UNKNOWN], card.roster.marks.ids)
        if dataset.node_ids and namesakes.any():
            notes.append(
                f"Nodes with a known id but other features: {namesakes.sum():,}, taken as new."
            )
        return cls(dataset, places)


@dataclass(frozen=True, eq=False)
class Gathered:
    """A data set with a row for each node of the roster. The plan drops those not at hand."""

    dataset: Dataset
    plan: Plan
    sources: list[Source]
    at_hand: NDArray[np.bool_]

    def node_ids(self, places: Ids) -> list[str]:
        """What the user calls these nodes, in the newest graph that has them."""
        ids = np.empty(len(self.at_hand), object)
        for dataset, own in reversed(self.sources):
            nodes = np.flatnonzero(np.isin(own, places))
            ids[own[nodes]] = dataset.ids_of(nodes)
        return ids[places].tolist()


def gather(card: Card, newest: Source, earlier: Sequence[Dataset]) -> Gathered:
    """`earlier` graphs, newest first, add the nodes and labels that `newest` lacks."""
    size = len(card.roster)
    labels, at_hand, sources = np.full(size, UNLABELLED), np.zeros(size, bool), []
    candidates = [newest]
    for dataset in earlier:
        # Its name may have been given to another graph since.
        with suppress(DataError):
            candidates.append(Source.find(card, dataset, "", []))

    allowed = np.zeros((len(card.tasks) + 1, len(card.classes) + 1), bool)
    for task, classes in enumerate(card.task_classes):
        allowed[task, classes] = True
    for source in candidates:
        known = source.places != UNKNOWN
        places, given = source.places[known], card.labels_of(source.dataset)[known]
        fits = allowed[card.task_of[places], given] & (labels[places] == UNLABELLED)
        fits &= card.role_of[places] != Role.UNSCORED
        if source is newest or fits.any() or not at_hand[places].all():
            labels[places[fits]], at_hand[places] = given[fits], True
            sources.append(source)

    task_of = np.where(at_hand, card.task_of, DROPPED)
    role_of = np.where(labels == UNLABELLED, Role.UNSCORED, card.role_of).astype(np.int8)
    dataset = Dataset(_union(sources, size), labels, card.classes)
    return Gathered(dataset, Plan(card.task_classes, [], task_of, role_of), sources, at_hand)


def _union(sources: list[Source], size: int) -> Graph:
    """Every source's edges, and each node's features from the first source that has it."""
    graph, places = sources[0].dataset.graph, sources[0].places
    if len(sources) == 1 and np.array_equal(places, np.arange(size)):
        return graph

    adjacency, blocks = sp.csr_array((size, size), dtype=np.float32), []
    row_of, rows = np.full(size, -1), 0
    for dataset, places in sources:
        edges = dataset.graph.adjacency.tocoo()
        ends = places.astype(np.int32)[edges.row], places.astype(np.int32)[edges.col]
        kept = (ends[0] != UNKNOWN) & (ends[1] != UNKNOWN)
        entries = edges.data[kept], (ends[0][kept], ends[1][kept])
        adjacency = adjacency.maximum(sp.csr_array(entries, (size, size)))
        nodes = np.flatnonzero((places != UNKNOWN) & (row_of[places] < 0))
        row_of[places[nodes]] = rows + np.arange(len(nodes))
        blocks.append(dataset.graph.features[nodes])
        rows += len(nodes)
    # The last row stands for each node that is not at hand.
    blocks.append(np.zeros((1, graph.feature_count), np.float32))
    sparse = any(map(sp.issparse, blocks))
    features = sp.vstack(list(map(sp.csr_array, blocks)), "csr") if sparse else np.vstack(blocks)
    return Graph(adjacency.sorted_indices(), features[row_of])
