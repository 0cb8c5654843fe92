"""Dense products and random matrices, and the tensors that a step needs on its device."""

import itertools
import math
import os
import random
import warnings
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")
_LARGE_PRODUCT = 2**24
"""With fewer multiplications, oneDNN saves less than it takes to compile a kernel for the shape."""
_FEW_OUTPUTS, _MANY_ROWS = 16, 128
_CACHED_TERMS = 2048
# A large graph's chunks all differ in shape, and oneDNN would keep a kernel for 1,024 of them.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")


def product(left: Tensor, right: Tensor, *, is_repeated: bool = False) -> Tensor:
    """Return the matrix product `left @ right`, which is differentiable any number of times.

    On a CPU, a large one goes through oneDNN. Torch's own choice, MKL, has half its speed on AMD's
    processors. So does one whose shape `is_repeated` many times.
    """
    if right.shape[1] <= _FEW_OUTPUTS and len(left) >= _MANY_ROWS and not is_repeated:
        return (right.T.contiguous() @ left.T).T.contiguous()  # Up to four times faster.
    is_large = is_repeated or left.numel() * right.shape[1] >= _LARGE_PRODUCT
    if is_large and left.is_cpu and left.dtype == torch.float32 and torch._C._has_mkldnn:
        return _OneDnnProduct.apply(left, right)
    return left @ right


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        # oneDNN reads only its right factor in either layout, so the cheaper copies are made.
        is_swapped = (
            left.T.is_contiguous() and left.numel() > right.numel() + len(left) * right.shape[1]
        )
        if not (is_swapped or left.is_contiguous()) and len(right) > 2 * _CACHED_TERMS:
            # The copy of a long left factor is twice as fast in pieces that stay in the cache.
            pieces = zip(left.split(_CACHED_TERMS, 1), right.split(_CACHED_TERMS), strict=True)
            return reduce(Tensor.add_, itertools.starmap(product, pieces))
        first, second = (right.T, left) if is_swapped else (left, right.T)
        second = second if second.T.is_contiguous() else second.contiguous()
        result = torch.ops.mkldnn._linear_pointwise(first, second, None, "none", [], "")
        return result.T.contiguous() if is_swapped else result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), (of_left, of_right) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            product(gradient, right.T) if of_left else None,
            product(left.T, gradient) if of_right else None,
        )


class Uniform:
    """Draws many matrices [rows, columns] of independent values from `low` to `high`.

    Each is a read-only window at a random place in one table. A new draw of as many values would
    take longer than a product with them.
    """

    def __init__(self, rows: int, columns: int, low: float, high: float, device: torch.device):
        self.shape, self._size = (rows, columns), rows * columns
        self._table = torch.empty(self._size + 2**20, device=device).uniform_(low, high)
        self._rng = random.Random(int(torch.randint(2**62, ())))

    def __call__(self) -> Tensor:
        start = self._rng.randrange(len(self._table) - self._size)
        return self._table[start : start + self._size].view(self.shape)


def keep_freed_memory() -> None:
    """Have glibc keep the memory that a step frees, which the next one would fault in again.

    Once it has freed a mapped block, it keeps up to twice that size (mallopt(3)).
    """
    np.empty(2**25 - 2**17, np.uint8)


def on_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a tensor, without waiting for the device. It may share its memory."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(
        device, non_blocking=True
    )


def read_only(array: Any, device: torch.device) -> Tensor:
    """Return `array` as a tensor that nothing may write to, so that a mapped one is not copied."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=True)


def free_bytes(device: torch.device) -> float:
    """Return how much more this process can put on `device`. A CPU's limit is checked elsewhere."""
    if device.type != "cuda":
        return math.inf
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


@lru_cache(maxsize=16)
def constant(values: tuple[int, ...], device: torch.device) -> Tensor:
    """Return `values` as a read-only tensor, which is sent to `device` only once."""
    return torch.tensor(values, device=device)
