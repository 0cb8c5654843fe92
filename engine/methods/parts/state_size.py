"""The size of a method's state, as `memory_bytes` and `memory_budget` count it."""

from typing import Any

import torch

from engine.scenario.extent import Extent

_ID_AND_LABEL_BYTES = 16


def bytes_of_node(extent: Extent, *, is_copy: bool) -> int:
    """Return the mean bytes of a stored node: its id and label and, in a copy, its features."""
    return _ID_AND_LABEL_BYTES + is_copy * extent.row_bytes


def size_in_bytes(state: Any) -> int:
    """Return the size of nested tensors and text, counting 8 bytes for any other value."""
    if isinstance(state, torch.Tensor):
        return state.nbytes
    if isinstance(state, dict):
        return sum(map(size_in_bytes, state.values()))
    if isinstance(state, list | tuple):
        return sum(map(size_in_bytes, state))
    if isinstance(state, str):
        return len(state.encode())
    return 0 if state is None else 8
