"""The nodes that a model has seen, kept as hashes so that they can be found in another graph."""

import re
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from engine.data.graph import Dataset, Features, Floats, Ids
from engine.data.history import places
from engine.seeding import mixed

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
    batch_has_ids: list[bool]
    graphs: dict[str, bytes]
    """The packed indices of the nodes of each graph that the model learnt from, oldest first."""

    @classmethod
    def empty(cls) -> "NodeIndex":
        """Return the index of no nodes."""
        return cls(NodeHashes(*np.zeros((2, 0), np.int64)), [], [], {})

    @classmethod
    def of(cls, dataset: Dataset) -> "NodeIndex":
        """Return the index of a model's first graph."""
        return cls.empty().updated(dataset, dataset, np.arange(dataset.graph.size))

    def __len__(self) -> int:
        return len(self.hashes.ids)

    @cached_property
    def _named(self) -> dict[str, int]:
        return {}

    @cached_property
    def _by_id(self) -> tuple[Hashes, Ids]:
        """The distinct ids in rising order, and the newest node that had each."""
        ids, from_the_end = np.unique(self.hashes.ids[::-1], return_index=True)
        return ids, np.append(len(self) - 1 - from_the_end, UNKNOWN)

    def with_ids(self, ids: Hashes) -> Ids:
        """Return the index of the newest node that had each of `ids`, or `UNKNOWN`."""
        known, indices = self._by_id
        return indices[places(known, ids)]

    def named(self, ids: list[str]) -> Ids:
        """Return `with_ids` for ids as text. The answers are remembered, as hashing is slow."""
        new = [id_ for id_ in ids if id_ not in self._named]
        found = self.with_ids(np.fromiter(map(_hash_id, new), np.int64, len(new))).tolist()
        self._named.update(pair for pair in zip(new, found, strict=True) if pair[1] != UNKNOWN)
        return np.array([self._named.get(id_, UNKNOWN) for id_ in ids], np.int64)

    def indices_of(self, dataset: Dataset) -> Ids | None:
        """Return the indices of the nodes of a graph that the model learnt from, or else None."""
        packed = self.graphs.get(_key(dataset))
        return None if packed is None else _unpack(packed)

    def latest_indices(self) -> Ids:
        """Return the indices of the nodes of the last graph."""
        return _unpack([*self.graphs.values()][-1]) if self.graphs else np.zeros(0, np.int64)

    def updated(self, given: Dataset, fitted: Dataset, indices: Ids) -> "NodeIndex":
        """Return the index with a graph's nodes at `indices`, which may lie past its end.

        `given` is the graph as it was loaded, and `fitted` has the model's feature columns.
        """
        hashes, is_new = NodeHashes.of(fitted), indices >= len(self)
        grown = NodeHashes(*(np.pad(part, (0, is_new.sum())) for part in self.hashes))
        # A node goes by the last id that it was given. Row numbers do not replace an id.
        named = is_new | (has_ids := given.node_ids is not None)
        grown.ids[indices[named]], grown.contents[indices] = hashes.ids[named], hashes.contents
        others = {key: value for key, value in self.graphs.items() if key != _key(given)}
        graphs = others | {_key(given): pack_indices(indices)}
        if not is_new.any():
            return replace(self, hashes=grown, graphs=graphs)
        return NodeIndex(
            grown, [*self.batch_ends, len(grown.ids)], [*self.batch_has_ids, has_ids], graphs
        )

    def extended(self, indices: Ids) -> Ids:
        """Return `indices` with each unknown node given the next free index."""
        is_new = indices == UNKNOWN
        return np.where(is_new, len(self) + np.cumsum(is_new) - 1, indices)


def _key(dataset: Dataset) -> str:
    return dataset.content["data"] + dataset.content["node_ids"]


def pack_indices(indices: Ids) -> bytes:
    """Return `indices` as bytes. Consecutive ones, the usual case, pack to almost nothing."""
    return zlib.compress(np.diff(indices, prepend=0).astype("<i4").tobytes())


def _unpack(packed: bytes) -> Ids:
    return np.cumsum(np.frombuffer(zlib.decompress(packed), "<i4"), dtype=np.int64)


def _hash_id(text: str) -> int:
    # A row number is its own hash, so ids that count from 0 match the rows of an npz file.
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
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    return mixed((columns.astype(np.uint64) << 32 | bits) * (values != 0))
