"""Fast look-up of many texts in a long list of ids."""

import numpy as np
from numpy.typing import NDArray

from engine.data.importing.table import Texts, positions

_IDS_AT_ONCE = 2**16


def positions_of_many(texts: Texts, among: Texts) -> NDArray[np.int32]:
    """Return the same as `positions`, but faster for many ids. No text may be empty.

    A hash table of a million ids outgrows the processor's cache, which makes each look-up several
    times slower. So both sides are partitioned first, and each partition gets its own small table.
    """
    count = len(among) // _IDS_AT_ONCE
    if count < 2 or not len(texts):
        return positions(texts, among)
    found = np.empty(len(texts), np.int32)
    for asked, known in zip(_groups(texts, count), _groups(among, count), strict=True):
        # A text that is not found has position -1, which indexes the appended -1.
        found[asked] = np.append(known, -1)[positions(texts.take(asked), among.take(known))]
    return found


def _groups(texts: Texts, count: int) -> list[NDArray[np.int64]]:
    """Return the indices of `texts` in `count` partitions, by the sum of each text's bytes."""
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)[texts.offset :][: len(texts) + 1]
    characters = np.frombuffer(content, np.uint8)[: bounds[-1]]
    count = min(count, 255)
    group = np.add.reduceat(characters, bounds[:-1], dtype=np.uint8) % count
    ends = np.cumsum(np.bincount(group, minlength=count))
    return np.split(np.argsort(group, kind="stable"), ends[:-1])
