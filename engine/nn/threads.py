"""Limit the threads that torch and BLAS compute with."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import torch
from threadpoolctl import ThreadpoolController


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """Give torch `count` threads, and BLAS one so that its results do not depend on the machine."""
    before = torch.get_num_threads()
    with _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"):
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Search the loaded libraries. That is slow, and only an import of more `modules` adds any."""
    return ThreadpoolController()
