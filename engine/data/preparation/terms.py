"""Cut texts into hashed words, pairs of words and runs of four letters, all rows at once.

scikit-learn's vectorisers visit each term in Python. That is too slow for a model which reads
thousands of neighbours' texts to label one row.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from engine.data.graph import Csr, Ids
from engine.seeding import mixed

WIDTH = 2**16
"""The number of columns for words and pairs. Runs of letters have as many."""
_RUN, _LETTERS_READ = 4, 200
_SPACE, _LETTER, _WORD = range(3)


class Terms(NamedTuple):
    """Some terms of `text`, in the order of their rows. Each other field has an item for each."""

    text: str
    rows: Ids
    starts: Ids
    ends: Ids
    hashes: NDArray[np.uint64]

    @property
    def columns(self) -> Ids:
        """The column of each term."""
        return (self.hashes % WIDTH).astype(np.int64)

    def counts(self, rows: int) -> Csr:
        """Return how often each column occurs in each row, [rows, `WIDTH`]."""
        cells, counts = np.unique(self.rows * WIDTH + self.columns, return_counts=True)
        starts = np.searchsorted(cells, np.arange(rows + 1) * WIDTH).astype(np.int32)
        parts = counts.astype(np.float32), (cells % WIDTH).astype(np.int32), starts
        return sp.csr_array(parts, (rows, WIDTH))


@cache
def _kinds() -> NDArray[np.int8]:
    """Return the kind of each character. One past the table's end, as an emoji is, is a word."""
    # The vowel signs of the scripts of India and Thailand are marks, of category M.
    kinds = np.array([unicodedata.category(chr(code))[0] in "LMN" for code in range(2**16)], "i1")
    # Chinese and Japanese are written without spaces, so each of their characters is a word.
    kinds[0x3040:0x3100] = kinds[0x3400:0xA000] = kinds[-1] = _WORD
    return kinds


def cut(texts: Sequence[str], with_pairs: bool) -> tuple[Terms, Terms]:
    """Return the words of `texts`, and the runs of letters in the start of each."""
    padded = [f" {unicodedata.normalize('NFKC', each).casefold()} " for each in texts]
    text, lengths = "".join(padded), np.fromiter(map(len, padded), np.int64, len(padded))
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    row_of, kinds = np.repeat(np.arange(len(texts)), lengths), _kinds().take(codes, mode="clip")
    codes = np.where(kinds == _SPACE, 0, codes).astype(np.uint64)

    goes_on = (kinds == _LETTER) & (np.roll(kinds, 1) == _LETTER)
    starts = np.flatnonzero((kinds != _SPACE) & ~goes_on)
    ends = np.flatnonzero((kinds != _SPACE) & ~np.roll(goes_on, -1)) + 1
    sizes, letters = ends - starts, np.flatnonzero(kinds)
    places = (letters - np.repeat(starts, sizes)).astype(np.uint64)
    hashes = np.add.reduceat(mixed(places << 32 | codes[letters]), np.cumsum(sizes) - sizes)
    words = row_of[starts], starts, ends, mixed(hashes)
    if with_pairs:
        at = np.flatnonzero(np.diff(words[0]) == 0)
        pairs = words[0][at], starts[at], ends[at + 1], mixed(3 * hashes[at] + hashes[at + 1])
        words = tuple(map(np.append, words, pairs))  # type: ignore[assignment]

    # A run may begin and end with a space, and so marks the start or the end of its word.
    at = np.flatnonzero((kinds[1:-2] != _SPACE) & (kinds[2:-1] != _SPACE))
    at = at[at - (np.cumsum(lengths) - lengths)[row_of[at]] < _LETTERS_READ]
    runs = mixed(codes[at] << 48 ^ codes[at + 1] << 32 ^ codes[at + 2] << 16 ^ codes[at + 3])
    return Terms(text, *words), Terms(text, row_of[at], at, at + _RUN, runs)
