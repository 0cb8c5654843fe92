"""Measure the most memory that a stretch of work takes, whatever the process did before it."""

import ctypes
import resource
import sys
from threading import Event, Thread
from typing import Self

import psutil

_SAMPLE_SECONDS, _LARGE_BYTES = 0.02, 2**32


class PeakMemory:
    """Follows the process's resident size while its `with` block runs.

    The kernel's high-water mark is exact, but covers the process's whole life. So it counts only
    once the block has raised it, and below it the size is sampled.
    """

    def __enter__(self) -> Self:
        _release_freed_pages()
        self._process, self._earlier_mark, self._sampled = psutil.Process(), _high_water_mark(), 0
        self._ended = Event()
        Thread(target=self._sample, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def _sample(self) -> None:
        while not self._ended.wait(_SAMPLE_SECONDS):
            self._sampled = max(self._sampled, self._process.memory_info().rss)

    def lower(self) -> None:
        """In a large process, give back what has been freed. A small one would soon need it."""
        if self._process.memory_info().rss > _LARGE_BYTES:
            _release_freed_pages()

    def so_far(self) -> int:
        """Return the peak in bytes since the block began."""
        if (mark := _high_water_mark()) > self._earlier_mark:
            return mark
        return max(self._sampled, self._process.memory_info().rss)


def _release_freed_pages() -> None:
    """glibc keeps the pages that earlier work has freed, and they would count as resident."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _high_water_mark() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
