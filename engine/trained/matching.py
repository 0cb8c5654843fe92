"""Decide which nodes of a graph are nodes that a model has already seen.

Nodes are matched by id, unless the features and labels show that the ids now name other nodes. Row
numbers are not ids, so a graph without ids is matched by its features.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from engine.config.run import MatchNodes
from engine.data.graph import UNLABELLED, Dataset, Ids
from engine.errors import DataError, UsageError
from engine.scenario.plan import DROPPED, Mask, Role
from engine.training.metadata import ModelMetadata
from engine.training.node_index import UNKNOWN, Hashes, NodeHashes

Way = MatchNodes | Literal["part"]
"""A `part` of the model's own graph has its ids, and does not show which nodes are gone."""
_AGREEING_LABELS = 0.9
_REFRESHED = "Old nodes whose features have changed: {:,}. They keep their task and split."
_RENAMED = "Old nodes that came back under a new id: {:,}. They keep their task and split."
_WAYS = (
    "Import the graph with the nodes' ids, or say how to match them: --set match_nodes=id if equal "
    "ids mean the same node, =row if the graph begins with the rows of the previous one, "
    "=features if the old nodes are those with unchanged features, or =all-new if none is old."
)


@dataclass(eq=False)
class Matching:
    """Matches the nodes of `dataset`, which must have the model's feature columns."""

    metadata: ModelMetadata
    dataset: Dataset

    def __post_init__(self) -> None:
        self._index, self._own = self.metadata.node_index, NodeHashes.of(self.dataset)
        self._labels = self.metadata.labels_of(self.dataset)
        self._has_ids = self.dataset.node_ids is not None
        # Old nodes that are certainly not in the graph, because their ids are not.
        self._absent = np.zeros(len(self._index), bool)

    def indices(self, way: MatchNodes = "auto") -> Ids:
        """Return each node's index in the model's node index, or `UNKNOWN` for a new node."""
        known, own = self._index.hashes, self._own
        match way:
            case "auto":
                return self._by_ids_or_features()
            case "id" if not self._has_ids:
                raise UsageError("The graph has no node ids. Row numbers need match_nodes=row.")
            case "id":
                return self._index.with_ids(own.ids)
            case "update":
                # The model may have met the same ids in other graphs.
                own_graph = np.union1d(self._index.latest_indices(), self.metadata.removed)
                return self._in_update(own_graph.astype(np.int64))
            case "features":
                return _pair(known.contents, own.contents)
            case "row":
                rows = self._index.latest_indices()[: len(own.ids)]
                return np.pad(rows, (0, len(own.ids) - len(rows)), constant_values=UNKNOWN)
        return np.full(len(own.ids), UNKNOWN)

    def check(self, indices: Ids, way: MatchNodes, name: str) -> list[str]:
        """Raise a `DataError` if `indices` may take an old node as new, which changes its split.

        An update leaves no such doubt, and gets a note on the nodes that it renamed.
        """
        metadata, is_new = self.metadata, indices == UNKNOWN
        if way == "update":
            renamed = self._index.hashes.ids[indices[~is_new]] != self._own.ids[~is_new]
            return [_RENAMED.format(renamed.sum())] if renamed.any() else []
        missing = (metadata.role_of != Role.UNSCORED) & (metadata.task_of != DROPPED)
        missing[indices[~is_new]] = False
        if way != "auto":
            old, new = np.flatnonzero(missing), np.flatnonzero(is_new)
            if not (same := np.count_nonzero(self._by_features(old, new) != UNKNOWN)):
                return []
            raise DataError(
                f"With match_nodes={way}, {same:,} nodes of {name} count as new although they "
                "have exactly the features of old nodes. Use match_nodes=features."
            )
        classes = metadata.possible_classes(np.flatnonzero(missing & ~self._absent))
        if doubtful := np.count_nonzero(is_new & np.isin(self._labels, classes)):
            raise DataError(
                f"ngil cannot tell whether {doubtful:,} nodes of {name} are new, or are old nodes "
                "whose features have changed. An old node that is taken as new could be tested "
                f"after it was trained on. {_WAYS}"
            )
        self._refuse_swapped_classes(indices, name)
        return []

    def notes(self, indices: Ids, way: MatchNodes = "auto") -> list[str]:
        """Return remarks on the old nodes that have changed, and on the ids that were reused."""
        nodes, known = np.flatnonzero(indices != UNKNOWN), self._index.hashes
        refreshed = known.contents[indices[nodes]] != self._own.contents[nodes]
        counts = {_REFRESHED: refreshed}
        # An update reuses no id, and `Revisions` counts its corrected labels.
        if way != "update":
            judged, agree = self._compare_labels(indices[nodes], nodes)
            reused = np.isin(self._own.ids[indices == UNKNOWN], known.ids) & self._has_ids
            counts["Old nodes whose label has changed: {:,}."] = judged & ~agree
            counts["Nodes with a known id but other features: {:,}, taken as new."] = reused
        return [text.format(mask.sum()) for text, mask in counts.items() if mask.any()]

    def _in_update(self, old: Ids) -> Ids:
        """Match the `old` nodes by id, and those whose id is gone by features that only they had.

        A node that comes back under another id must keep its split, or it could be tested after it
        was trained on.
        """
        ids, contents = (hashes[old] for hashes in self._index.hashes)
        found = _pair(ids, self._own.ids)
        if _mostly_unique(contents):
            _, first, counts = np.unique(contents, return_index=True, return_counts=True)
            gone, new = np.setdiff1d(first[counts == 1], found), np.flatnonzero(found == UNKNOWN)
            found[new] = np.append(gone, UNKNOWN)[_pair(contents[gone], self._own.contents[new])]
        return np.append(old, UNKNOWN)[found]

    def _by_ids_or_features(self) -> Ids:
        """Match each batch of old nodes, beginning with those that the graph holds unchanged."""
        known, own = self._index.hashes, self._own
        batches = [np.arange(*ends) for ends in pairwise([0, *self._index.batch_ends])]
        unchanged = np.isin(known.ids ^ known.contents, own.ids ^ own.contents)
        indices = np.full(len(own.ids), UNKNOWN)
        for old, had_ids in sorted(
            zip(batches, self._index.batch_has_ids, strict=True),
            key=lambda batch: -unchanged[batch[0]].mean(),
        ):
            nodes = np.flatnonzero(indices == UNKNOWN)
            found = _pair(known.ids[old], own.ids[nodes])
            shared = found != UNKNOWN
            if shared.any() and self._are_the_same(old, old[found[shared]], nodes[shared]):
                self._absent[old] = had_ids and self._has_ids
            else:
                found = self._by_features(old, nodes)
                is_unrelated = not shared.any() and (found == UNKNOWN).all()
                self._absent[old] = had_ids and self._has_ids and is_unrelated
            indices[nodes] = np.where(found == UNKNOWN, UNKNOWN, old[found])
        return indices

    def _are_the_same(self, batch: Ids, old: Ids, nodes: Ids) -> bool:
        """Return whether `nodes` really are the `old` nodes, whose ids or row numbers they have."""
        contents, own = self._index.hashes.contents, self._own.contents[nodes]
        changed, is_distinct = contents[old] != own, _mostly_unique(contents[batch])
        # If an id's old features now appear under another id, the nodes were renumbered.
        moved = np.isin(contents[old[changed]], self._own.contents)
        is_renumbered = is_distinct and 2 * moved.sum() > len(moved)
        if is_renumbered or (changed.any() and not self._has_ids):
            return False
        # Two unrelated files may both count their nodes from 0 or from 1.
        ids = self._own.ids
        only_count = ids.min() >= 0 and ids.max() <= len(ids)
        if changed.mean() < 0.5 and (is_distinct or not only_count):
            return True
        judged, agree = self._compare_labels(old, nodes)
        if judged.any():
            # Ids that only count rows need every label to agree: if rows are sorted by class, a
            # shift of the rows changes only a few labels.
            return bool(agree[judged].mean() >= (1 if only_count else _AGREEING_LABELS))
        return not only_count or not changed.any()

    def _by_features(self, old: Ids, nodes: Ids) -> Ids:
        """Return each node's position in `old` if most of either set match by features."""
        contents = self._index.hashes.contents[old]
        found = _pair(contents, self._own.contents[nodes])
        is_most = 2 * np.count_nonzero(found != UNKNOWN) > min(len(old), len(nodes))
        return found if is_most and _mostly_unique(contents) else np.full(len(nodes), UNKNOWN)

    def _compare_labels(self, old: Ids, nodes: Ids) -> tuple[Mask, Mask]:
        """Return which pairs have a label on both sides, and in which the labels agree."""
        judged = self.metadata.role_of[old] != Role.UNSCORED
        judged &= self.metadata.task_of[old] != DROPPED
        judged &= self.dataset.labels[nodes] != UNLABELLED
        return judged, self.metadata.could_have(old, self._labels[nodes])

    def _refuse_swapped_classes(self, indices: Ids, name: str) -> None:
        nodes = np.flatnonzero((indices != UNKNOWN) & (self._labels >= 0))
        judged, agree = self._compare_labels(indices[nodes], nodes)
        labels, size = self._labels[nodes], len(self.metadata.classes)
        moved, total = (np.bincount(labels[m], minlength=size) for m in (judged & ~agree, judged))
        if (is_swapped := (2 * moved > total) & (moved > 1)).any():
            swapped = self.metadata.classes[is_swapped.argmax()]
            raise DataError(
                f"In {name}, most old nodes of class {swapped!r} had another class when the model "
                "learnt them. Import the graph with the class names as they were. If the new "
                "labels are meant, add --set match_nodes="
                f"{'id' if self._has_ids else 'features'}."
            )


def _mostly_unique(contents: Hashes) -> bool:
    """Return whether most of these nodes have features that no other has."""
    return 2 * len(np.unique(contents)) > len(contents)


def _pair(known: Hashes, sought: Hashes) -> Ids:
    """Return the position in `known` of each of `sought`. Equal values pair up in order."""
    known_order, order = np.argsort(known, kind="stable"), np.argsort(sought, kind="stable")
    known, sought = known[known_order], sought[order]
    repeat = np.arange(len(sought)) - np.searchsorted(sought, sought)
    at = np.searchsorted(known, sought) + repeat
    found = at < np.searchsorted(known, sought, "right")
    positions = np.full(len(sought), UNKNOWN)
    positions[order[found]] = known_order[at[found]]
    return positions
