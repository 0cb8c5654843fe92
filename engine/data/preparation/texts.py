"""The steps that turn a column of text into features: hashed terms, or an encoder's vectors."""

import unicodedata
from typing import Any, Literal

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp
from pydantic import Field

from engine.data.graph import Features, stacked
from engine.data.preparation import terms
from engine.data.preparation.base import BaseStep
from engine.data.preparation.cells import Texts, blank_if_missing, spread
from engine.data.preparation.encoder import embed, identify

WORD_COLUMNS, TRIGRAM_COLUMNS = 4096, 2048
_TRIGRAM_SHARE, _LETTERS, _WORDS_OF_A_TITLE = 0.25, 200, 30
_TEXTS_AT_ONCE, _ROWS_FOR_WORDS = 2000, 100_000
# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# Python's \w lacks the vowel signs of the scripts of India and Thailand.
_WORD = rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]+|[\u0900-\u0e7f])+"


class Words(BaseStep):
    """Hashed words and letter trigrams, weighted by TF-IDF and scaled to length 1."""

    kind: Literal["words"] = "words"
    weights: list[float]
    """The inverse document frequency of each hashed word."""
    trigrams: list[float] = Field([])
    """The same for the trigrams, which only a column of short texts has."""

    def count(self) -> int:
        return len(self.weights) + len(self.trigrams)

    def apply(self, cells: Texts) -> Features:
        words = _tf_idf(_count_words(cells, len(self.weights)), self.weights)
        if not self.trigrams:
            return words
        trigrams = _tf_idf(_count_trigrams(cells, len(self.trigrams)), self.trigrams)
        return _with_letters(words, trigrams, _TRIGRAM_SHARE)

    def summary(self) -> str:
        return "text, as words and trigrams" if self.trigrams else "text, as words"

    def names_for(self, cell: str) -> dict[int, str]:
        from sklearn.utils import murmurhash3_32

        found, start = dict[int, list[str]](), 0
        for width, trigrams in ((len(self.weights), False), (len(self.trigrams), True)):
            cut = _hasher(width, trigrams).build_analyzer()
            for term in dict.fromkeys(cut(cell)) if width else ():
                column = start + abs(murmurhash3_32(term)) % width
                found.setdefault(column, []).append(f"…{term}…" if trigrams else term)
            start += width
        return {column: f"{self.column}: {'/'.join(terms)}" for column, terms in found.items()}


class Phrases(BaseStep):
    """As `Words`, but with runs of four letters, and so many columns that few terms share one."""

    kind: Literal["phrases"] = "phrases"
    is_short: bool
    """Pairs of words helped titles, and those of abstracts only crowded the columns."""
    weights: list[float]
    runs: list[float]

    def count(self) -> int:
        return 2 * terms.WIDTH

    def apply(self, cells: Texts) -> Features:
        words, runs = _count_terms(cells, self.is_short)
        share = 0.5 if self.is_short else _TRIGRAM_SHARE
        return _with_letters(_tf_idf(words, self.weights), _tf_idf(runs, self.runs), share)

    def summary(self) -> str:
        return "text, as words and runs of letters"

    def names_for(self, cell: str) -> dict[int, str]:
        kinds = zip(terms.cut([cell], self.is_short), (0, terms.WIDTH), ("{}", "…{}…"), strict=True)
        return {
            first + column: f"{self.column}: {form.format(own.text[start:end])}"
            for own, first, form in kinds
            for column, start, end in zip(own.columns.tolist(), own.starts, own.ends, strict=True)
        }


class Embedding(BaseStep):
    """A text's vector from a sentence-transformers model, scaled to length 1."""

    kind: Literal["embedding"] = "embedding"
    encoder: str
    revision: str | None = None
    """The commit on the model hub. Without one, the hub's newest files must have the digest."""
    digest: str
    """The hash of the encoder's files."""
    width: int

    def names(self) -> list[str]:
        return [f"{self.column}[{number}]" for number in range(self.width)]

    def apply(self, cells: Texts) -> Features:
        encoded = blank_if_missing(cells).dictionary_encode()
        texts = encoded.dictionary.to_pylist()
        vectors = embed(texts, self.encoder, self.digest, self.width, self.revision)
        return vectors[encoded.indices.to_numpy()]

    def summary(self) -> str:
        return f"text, as {self.width:,} numbers from {self.encoder}"


def fit_text(column: str, cells: Texts, encoder: str | None) -> Words | Embedding:
    """Return the step that embeds texts with `encoder`, or else weights their hashed words."""
    if encoder:
        return Embedding(column=column, **identify(encoder))
    cells = spread(cells, _ROWS_FOR_WORDS)
    # On validation nodes, trigrams helped titles and not abstracts. Text without spaces needs them.
    trigrams = _count_trigrams(cells, TRIGRAM_COLUMNS) if _is_short(cells) else None
    return Words(
        column=column,
        weights=_inverse_frequencies(_count_words(cells, WORD_COLUMNS)),
        trigrams=[] if trigrams is None else _inverse_frequencies(trigrams),
    )


def fit_phrases(column: str, cells: Texts) -> Phrases:
    """Return the step that `ngil fit` puts in the place of `Words`."""
    is_short = _is_short(cells := spread(cells, _ROWS_FOR_WORDS))
    weights, runs = map(_inverse_frequencies, _count_terms(cells, is_short))
    return Phrases(column=column, is_short=is_short, weights=weights, runs=runs)


def _is_short(cells: Texts) -> bool:
    return pc.mean(pc.count_substring(cells, " ")).as_py() < _WORDS_OF_A_TITLE


def _count_words(cells: Texts, width: int) -> Features:
    """Return how often each of `width` hashed words occurs in each of `cells`."""
    return sp.csr_array(_hasher(width).transform(blank_if_missing(cells).to_pylist()))


def _count_trigrams(cells: Texts, width: int) -> Features:
    """Count the hashed trigrams in the start of each cell. Each distinct word is cut only once."""
    words = pc.utf8_split_whitespace(pc.utf8_slice_codeunits(blank_if_missing(cells), 0, _LETTERS))
    each = words.values.dictionary_encode()
    parts = np.ones(len(each), np.float32), each.indices.to_numpy(), words.offsets.to_numpy()
    trigrams = _hasher(width, trigrams=True).transform(each.dictionary.to_pylist())
    return sp.csr_array(parts, (len(cells), len(each.dictionary))) @ sp.csr_array(trigrams)


def _count_terms(cells: Texts, with_pairs: bool) -> list[Features]:
    """Count the words and the runs of letters in each of `cells`, a few thousand at a time."""
    texts = blank_if_missing(cells).to_pylist()
    parts = (texts[at : at + _TEXTS_AT_ONCE] for at in range(0, len(texts), _TEXTS_AT_ONCE))
    counts = ([own.counts(len(part)) for own in terms.cut(part, with_pairs)] for part in parts)
    return [stacked(blocks) for blocks in zip(*counts, strict=True)]


def _with_letters(words: Features, letters: Features, share: float) -> Features:
    return sp.hstack([words * (1 - share) ** 0.5, letters * share**0.5], "csr")


def _tf_idf(counts: Features, weights: list[float]) -> Features:
    from sklearn.preprocessing import normalize

    counts.data = (1 + np.log(counts.data)) * np.array(weights, np.float32)[counts.indices]
    return normalize(counts, copy=False)


def _inverse_frequencies(counts: Features) -> list[float]:
    rows_with = np.bincount(counts.indices, minlength=counts.shape[1])
    return (1 + np.log((1 + counts.shape[0]) / (1 + rows_with))).round(3).tolist()


def _hasher(width: int, trigrams: bool = False) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    cut = {"analyzer": "char_wb", "ngram_range": (3, 3)} if trigrams else {"token_pattern": _WORD}
    return HashingVectorizer(
        preprocessor=lambda text: unicodedata.normalize("NFKC", text).casefold(),
        n_features=width,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
        **cut,
    )
