"""The nodes that a model has met, kept as hashes by which another graph's are recognised."""

import re
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from engine.data.graph import Dataset, Features, Floats, Ids

Hashes = NDArray[np.int64]
UNKNOWN = -1
_ROW_NUMBER = re.compile("0|[1-9][0-9]{0,17}")
_HASHED_AT_ONCE = 2**16


class Marks(NamedTuple):
    """For each node, a hash of its id and one of its features. Both are a stored format."""

    ids: Hashes
    contents: Hashes

    @classmethod
    def of(cls, dataset: Dataset) -> "Marks":
        if dataset not in _marks:
            ids = np.arange(dataset.graph.size)
            if dataset.node_ids is not None:
                ids = np.fromiter(map(_hash_id, dataset.node_ids), np.int64, len(ids))
            _marks[dataset] = cls(ids, _hash_rows(dataset.graph.features))
        return _marks[dataset]


_marks: WeakKeyDictionary[Dataset, Marks] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Roster:
    """A node keeps its place for good. Each data set adds those that are new, as one batch."""

    marks: Marks
    batch_ends: list[int]

    def __len__(self) -> int:
        return self.batch_ends[-1]

    def find(self, marks: Marks) -> Ids:
        """For each of a graph's nodes, its place or `UNKNOWN`."""
        places = np.full(len(marks.ids), UNKNOWN)
        for start, end in pairwise([0, *self.batch_ends]):
            open_ = np.flatnonzero(places == UNKNOWN)
            batch = Marks(*(part[start:end] for part in self.marks))
            found = _find_in(batch, Marks(*(part[open_] for part in marks)))
            places[open_] = np.where(found == UNKNOWN, UNKNOWN, found + start)
        return places

    def joined_by(self, marks: Marks, places: Ids) -> "Roster":
        """With the marks of a graph whose nodes are at `places`, which may lie past the end."""
        size = max(len(self), int(places.max()) + 1)
        grown = Marks(*(np.pad(part, (0, size - len(self))) for part in self.marks))
        is_new = places >= len(self)
        grown.ids[places[is_new]], grown.contents[places] = marks.ids[is_new], marks.contents
        return Roster(grown, sorted({*self.batch_ends, size}))

    def extended(self, places: Ids) -> Ids:
        """`places`, with each unknown node given the next free one."""
        is_new = places == UNKNOWN
        return np.where(is_new, len(self) + np.cumsum(is_new) - 1, places)


def _find_in(batch: Marks, nodes: Marks) -> Ids:
    # Two files may both count their nodes from 0, so equal ids need mostly equal features too.
    by_id = _pair(batch.ids, nodes.ids)
    shared = by_id != UNKNOWN
    agreeing = np.count_nonzero(batch.contents[by_id[shared]] == nodes.contents[shared])
    found = by_id if 2 * agreeing > shared.sum() else np.full(len(by_id), UNKNOWN)
    # A graph without ids is numbered anew when it grows. Features that tell nodes apart still do.
    if agreeing < len(batch.ids) < 2 * len(np.unique(batch.contents)):
        by_content = _pair(batch.contents, nodes.contents)
        paired = np.count_nonzero(by_content != UNKNOWN)
        if 2 * paired > min(len(batch.ids), len(nodes.ids)) and paired > 2 * agreeing:
            return by_content
    return found


def _pair(known: Hashes, sought: Hashes) -> Ids:
    """The position in `known` of each of `sought`. Equal values are paired in their order."""
    known_order, order = np.argsort(known, kind="stable"), np.argsort(sought, kind="stable")
    known, sought = known[known_order], sought[order]
    repeat = np.arange(len(sought)) - np.searchsorted(sought, sought)
    at = np.searchsorted(known, sought) + repeat
    found = at < np.searchsorted(known, sought, "right")
    positions = np.full(len(sought), UNKNOWN)
    positions[order[found]] = known_order[at[found]]
    return positions


def _hash_id(text: str) -> int:
    # A row number stands for itself, so a table that counts from 0 names an npz's nodes.
    if _ROW_NUMBER.fullmatch(text):
        return int(text)
    digest = blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _hash_rows(features: Features) -> Hashes:
    """Σ mix(column, value) over a row's nonzero values, so the layout makes no difference."""
    hashes = np.zeros(features.shape[0], np.uint64)
    step = max(1, _HASHED_AT_ONCE * len(hashes) // max(1, features.size))
    for start in range(0, len(hashes), step):
        rows = features[start : start + step]
        if sp.issparse(rows):
            sums = np.pad(np.cumsum(_mix(rows.indices, rows.data)), (1, 0))
            hashes[start : start + step] = np.diff(sums[rows.indptr])
        else:
            hashes[start : start + step] = _mix(np.arange(rows.shape[1]), rows).sum(1)
    return hashes.view(np.int64)


def _mix(columns: Ids, values: Floats) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64 (Steele et al. 2014), which leaves a zero as it is."""
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    words = (columns.astype(np.uint64) << 32 | bits) * (values != 0)
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> 31
