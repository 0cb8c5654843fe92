"""The evidence that scoring keeps: confusion counts, and the predicted class of each test node.

Both are stored as short texts. Classes are numbered in order of arrival. Reading them needs no
numerical library, so that the commands that only read start fast.
"""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

_MOST_UNPACKED_BYTES = 2**29
_FAST_COMPRESSION = 3


def _pack(parts: Sequence[Any]) -> str:
    text = json.dumps(parts, separators=(",", ":"))
    return b64encode(zlib.compress(text.encode(), _FAST_COMPRESSION)).decode()


def _unpack(packed: str) -> Any:
    """Invert `_pack`. Raise `ValueError` for any other text, which a bundle may hold."""
    try:
        return json.loads(zlib.decompressobj().decompress(b64decode(packed), _MOST_UNPACKED_BYTES))
    except (zlib.error, RecursionError) as error:
        raise ValueError(str(error)) from None


def _gaps(numbers: Sequence[int]) -> list[int]:
    """Return the differences between successive numbers, which compress better than those do."""
    return [after - before for before, after in pairwise([0, *numbers])]


def _are_below(limit: int, *lists: Sequence[Any]) -> bool:
    return all(type(number) is int and 0 <= number < limit for each in lists for number in each)


class ClassScores(NamedTuple):
    """How well one class is predicted, in percent. `support` counts its nodes."""

    support: int
    precision: float | None
    """0 for a class that is never predicted. None only if it has no nodes either, as is `f1`."""
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class Confusion:
    """How many nodes of each true class were given each class. Only nonzero cells are held."""

    size: int
    """The number of classes."""
    cells: Sequence[int]
    """The position of each nonzero cell: its true class × `size` + its predicted class."""
    counts: Sequence[int]

    def packed(self) -> str:
        """Return the text that is stored."""
        return _pack([self.size, _gaps(self.cells), self.counts])

    @staticmethod
    @lru_cache(1024)
    def unpacked(packed: str) -> "Confusion":
        """Invert `packed`."""
        size, gaps, counts = _unpack(packed)
        return Confusion(size, list(accumulate(gaps)), counts)

    def fits(self, classes: int) -> bool:
        """Return whether these are valid counts of a run that has so many classes in all."""
        return (
            _are_below(classes + 1, [self.size])
            and _are_below(self.size**2, self.cells)
            and _are_below(2**62, self.counts)
            and len(self.cells) == len(self.counts)
        )

    def matrix(self) -> list[list[int]]:
        """Return all counts, with a row for each true class."""
        rows = [[0] * self.size for _ in range(self.size)]
        for cell, count in zip(self.cells, self.counts, strict=True):
            rows[cell // self.size][cell % self.size] = count
        return rows

    @cached_property
    def _totals(self) -> tuple[list[int], list[int], list[int]]:
        """For each class: its nodes, the nodes that were given it, and those that are both."""
        support, given, hits = ([0] * self.size for _ in range(3))
        for cell, count in zip(self.cells, self.counts, strict=True):
            true, predicted = divmod(cell, self.size)
            support[true] += count
            given[predicted] += count
            if true == predicted:
                hits[true] = count
        return support, given, hits

    @cached_property
    def by_class(self) -> list[ClassScores]:
        """The scores of each class."""
        return [
            ClassScores(
                support,
                100 * hits / max(given, 1) if support or given else None,
                100 * hits / support if support else None,
                200 * hits / (support + given) if support or given else None,
            )
            for support, given, hits in zip(*self._totals, strict=True)
        ]

    def accuracy(self, classes: slice) -> float | None:
        """Return the accuracy on the nodes of `classes` in percent, or None if they have none."""
        support, _, hits = (sum(each[classes]) for each in self._totals)
        return 100 * hits / support if support else None


@dataclass(frozen=True)
class NodePredictions:
    """The true and the predicted class of some test nodes at one time."""

    nodes: Sequence[int]
    """Each node's index in the run's data, which a continued run keeps."""
    ids: Sequence[str] | None
    """The user's id of each node, or None if the graph has none and `nodes` are its rows."""
    labels: Sequence[int]
    predicted: Sequence[int]

    def packed(self) -> str:
        """Return the text that is stored."""
        return _pack([_gaps(self.nodes), self.ids, self.labels, self.predicted])

    @classmethod
    def unpacked(cls, packed: str) -> Self:
        """Invert `packed`."""
        gaps, ids, labels, predicted = _unpack(packed)
        return cls(list(accumulate(gaps)), ids, labels, predicted)

    def fits(self, classes: int) -> bool:
        """Return whether these are valid predictions of a run that has so many classes in all."""
        ids = self.node_ids()
        return (
            _are_below(2**62, self.nodes)
            and _are_below(classes, self.labels, self.predicted)
            and all(type(each) is str for each in ids)
            and len(self.nodes) == len(ids) == len(self.labels) == len(self.predicted)
        )

    def node_ids(self) -> Sequence[str]:
        """Return the nodes' ids as `ngil predict` gives them."""
        return list(map(str, self.nodes)) if self.ids is None else self.ids


class Outcomes(list[bool | None]):
    """Whether each held-out node was classified rightly, or None if its label came from a review.

    A reviewed label was picked where a model was unsure or wrong, so it is no fair test of it.
    """

    def packed(self) -> str:
        """Return the text that is stored."""
        return _pack(self)

    @classmethod
    def unpacked(cls, packed: str) -> Self:
        """Invert `packed`."""
        return cls(None if each is None else bool(each) for each in _unpack(packed))
