"""A data set's own splits and its nodes' domains, read from arrays with the usual names.

0.1.0 ignored these arrays, so one that cannot be read is still ignored here. A protocol that needs
it then says what it must look like.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.data.graph import Masks, Texts

Lookup = Callable[[str], NDArray[Any] | None]
"""Returns the array of a name, or None if there is none."""

_STEMS = (("train",), ("val", "valid", "validation"), ("test",))
_NAMES = [[f"{stem}_{end}" for stem in stems for end in ("mask", "masks")] for stems in _STEMS]
ARRAY_NAMES = {"domain", *(name for names in _NAMES for name in names)}


def read_masks(lookup: Lookup, nodes: int) -> Masks | None:
    """Return the splits in `train_mask`, `val_mask` and `test_mask`, or in their plurals.

    Each has one entry for each node, or one for each node and split. A mask that is given once
    serves every split.
    """
    roles = []
    for names in _NAMES:
        given = [(name, array) for name in names if (array := lookup(name)) is not None]
        mask = _by_split(*given[0], nodes) if given else np.zeros((1, nodes), bool)
        if mask is None:
            return None
        roles.append(mask)
    if len({len(mask) for mask in roles} - {1}) > 1 or not any(mask.any() for mask in roles):
        return None
    return packed(roles)


def _by_split(name: str, array: NDArray[Any], nodes: int) -> NDArray[np.bool_] | None:
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        return None
    # PyG's `train_mask` has a column for each split, and an npz's `train_masks` has a row.
    rows = np.atleast_2d(array)
    if len(rows) == nodes and (rows.shape[1] != nodes or name.endswith("mask")):
        rows = rows.T
    return rows != 0 if rows.shape[1] == nodes and np.isin(rows, (0, 1)).all() else None


def packed(roles: Sequence[NDArray[np.bool_]]) -> Masks:
    """Return the training, validation and test masks, each [splits, nodes], as `Masks`."""
    train, validation, test = (np.atleast_2d(mask).astype(np.uint8) for mask in roles)
    return (train + 2 * validation + 4 * test).astype(np.uint8)


def read_domain(lookup: Lookup, nodes: int) -> Texts | None:
    """Return the array `domain` as text, if it has a text or a whole number for each node."""
    array = lookup("domain")
    if array is None or array.shape not in ((nodes,), (nodes, 1)) or array.dtype.kind not in "USiu":
        return None
    array = array.reshape(nodes)
    return (
        np.strings.decode(array, errors="replace") if array.dtype.kind == "S" else array.astype(str)
    )
