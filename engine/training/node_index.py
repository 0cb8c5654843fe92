"""The nodes that a model has seen, kept as hashes so that they can be found in another graph."""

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


class NodeHashes(NamedTuple):
    """For each node, a hash of its id and a hash of its features. Checkpoints store both."""

    ids: Hashes
    contents: Hashes

    @classmethod
    def of(cls, dataset: Dataset) -> "NodeHashes":
        """Hash the nodes of `dataset`. A graph without ids is hashed by its row numbers."""
        if dataset not in _cache:
            ids = np.arange(dataset.graph.size)
            if dataset.node_ids is not None:
                ids = np.fromiter(map(_hash_id, dataset.node_ids), np.int64, len(ids))
            _cache[dataset] = cls(ids, _hash_rows(dataset.graph.features))
        return _cache[dataset]


_cache: WeakKeyDictionary[Dataset, NodeHashes] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class NodeIndex:
    """Gives each node a permanent index. Each data set appends its new nodes as one batch."""

    hashes: NodeHashes
    batch_ends: list[int]

    def __len__(self) -> int:
        return self.batch_ends[-1]

    def find(self, hashes: NodeHashes) -> Ids:
        """Return the index of each of a graph's nodes, or `UNKNOWN` for a new one."""
        indices = np.full(len(hashes.ids), UNKNOWN)
        for start, end in pairwise([0, *self.batch_ends]):
            open_ = np.flatnonzero(indices == UNKNOWN)
            batch = NodeHashes(*(part[start:end] for part in self.hashes))
            found = _find_in(batch, NodeHashes(*(part[open_] for part in hashes)))
            indices[open_] = np.where(found == UNKNOWN, UNKNOWN, found + start)
        return indices

    def updated(self, hashes: NodeHashes, indices: Ids) -> "NodeIndex":
        """Return the index with a graph's nodes at `indices`, which may lie past its end."""
        size = max(len(self), int(indices.max()) + 1)
        grown = NodeHashes(*(np.pad(part, (0, size - len(self))) for part in self.hashes))
        is_new = indices >= len(self)
        grown.ids[indices[is_new]], grown.contents[indices] = hashes.ids[is_new], hashes.contents
        return NodeIndex(grown, sorted({*self.batch_ends, size}))

    def extended(self, indices: Ids) -> Ids:
        """Return `indices` with each unknown node given the next free index."""
        is_new = indices == UNKNOWN
        return np.where(is_new, len(self) + np.cumsum(is_new) - 1, indices)


def _find_in(batch: NodeHashes, nodes: NodeHashes) -> Ids:
    # Two files may both count their nodes from 0, so equal ids need mostly equal features too.
    by_id = _pair(batch.ids, nodes.ids)
    shared = by_id != UNKNOWN
    agreeing = np.count_nonzero(batch.contents[by_id[shared]] == nodes.contents[shared])
    found = by_id if 2 * agreeing > shared.sum() else np.full(len(by_id), UNKNOWN)
    # A graph without ids is numbered anew when it grows. Distinct features still match.
    if agreeing < len(batch.ids) < 2 * len(np.unique(batch.contents)):
        by_content = _pair(batch.contents, nodes.contents)
        paired = np.count_nonzero(by_content != UNKNOWN)
        if 2 * paired > min(len(batch.ids), len(nodes.ids)) and paired > 2 * agreeing:
            return by_content
    return found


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


def _hash_id(text: str) -> int:
    # A row number stands for itself, so a table that counts from 0 names an npz's nodes.
    if _ROW_NUMBER.fullmatch(text):
        return int(text)
    digest = blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _hash_rows(features: Features) -> Hashes:
    """Hash each row as Σ mix(column, value) over its nonzeros, whether sparse or dense."""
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
    """Apply the finaliser of SplitMix64 (Steele et al. 2014), which maps zero to zero."""
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    words = (columns.astype(np.uint64) << 32 | bits) * (values != 0)
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> 31
