"""A checkpoint without its pickle, to pass between people: a JSON tree, then the tensors' bytes.

The first line is the tree. Each node is a JSON scalar, `["list" | "tuple", items]`,
`["dict", pairs]`, or `["tensor", dtype, shape]`. The tensors follow in the tree's order.
"""

import io
import json
import math
from typing import Any

import torch

_DTYPES = {
    name: getattr(torch, name)
    for name in (
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        *("bool", "uint8", "int8", "int16", "int32", "int64"),
    )
}
_MOST_TREE_BYTES = 2**28


def from_checkpoint(checkpoint: bytes) -> bytes:
    """Raises ValueError for what the format cannot hold."""
    parts: list[bytes] = []

    def plain(state: Any) -> Any:
        if isinstance(state, torch.Tensor):
            dtype = str(state.dtype).removeprefix("torch.")
            if state.layout != torch.strided or dtype not in _DTYPES:
                raise ValueError(f"it holds a tensor of {state.layout} and {state.dtype}")
            flat = torch.empty(state.numel(), dtype=state.dtype).copy_(state.detach().flatten())
            parts.append(flat.view(torch.uint8).numpy().tobytes() if len(flat) else b"")
            return ["tensor", dtype, list(state.shape)]
        if isinstance(state, dict):
            return ["dict", [[plain(key), plain(value)] for key, value in state.items()]]
        if isinstance(state, list | tuple):
            return ["list" if isinstance(state, list) else "tuple", list(map(plain, state))]
        if not isinstance(state, int | float | str | None):
            raise ValueError(f"it holds a {type(state).__name__}")
        return state

    tree = plain(torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True))
    return b"".join([json.dumps(tree).encode(), b"\n", *parts])


def to_checkpoint(portable: bytes) -> bytes:
    """Raises ValueError for anything that `from_checkpoint` does not write."""
    file = io.BytesIO(portable)

    def built(node: Any) -> Any:
        match node:
            case ["tensor", str(dtype), list(shape)] if dtype in _DTYPES:
                return tensor(_DTYPES[dtype], shape)
            case ["dict", list(pairs)]:
                return {built(key): built(value) for key, value in pairs}
            case ["list" | "tuple" as kind, list(items)]:
                return (list if kind == "list" else tuple)(map(built, items))
            case None | int() | float() | str():
                return node
        raise ValueError("a part of it is of no known kind")

    def tensor(dtype: torch.dtype, shape: list[Any]) -> torch.Tensor:
        if not all(type(side) is int and side >= 0 for side in shape):
            raise ValueError("a tensor has no valid shape")
        size = math.prod(shape) * dtype.itemsize
        if size > len(portable) - file.tell():
            raise ValueError("a tensor is cut short")
        if not size:
            return torch.empty(shape, dtype=dtype)
        return torch.frombuffer(bytearray(file.read(size)), dtype=dtype).reshape(shape)

    try:
        state = built(json.loads(file.readline(_MOST_TREE_BYTES)))
    except (TypeError, RuntimeError) as error:
        raise ValueError("its tree is malformed") from error
    if file.read(1) or not isinstance(state, dict):
        raise ValueError("it is not one method's state")
    saved = io.BytesIO()
    torch.save(state, saved)
    return saved.getvalue()
