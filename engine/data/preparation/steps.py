"""Turn columns of text, categories and numbers into features, alike for every batch.

Each step turns one column of cells into feature columns. It holds all that it learnt from the first
table, so a row's features depend on that row alone. No step is given a label.
"""

import unicodedata
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from pydantic import BaseModel, ConfigDict, Field

from engine.data.graph import Features, Ids, side_by_side, stacked
from engine.data.preparation import terms
from engine.data.preparation.amounts import (
    amounts,
    fits_float32,
    parse_numbers,
    split_amounts,
    units_in,
)
from engine.data.preparation.cells import (
    Texts,
    is_missing,
    positions,
    spelling_key,
    spread,
    without_point_zero,
)
from engine.data.preparation.encoder import embed, identify
from engine.errors import DataError, quoted

WORD_COLUMNS, TRIGRAM_COLUMNS, SPARE_COLUMNS = 4096, 2048, 64
_TRIGRAM_SHARE, _LETTERS, _WORDS_OF_A_TITLE = 0.25, 200, 30
MOST_DEVIATIONS = 10
_ROWS_AT_ONCE, _TEXTS_AT_ONCE = 50_000, 2000
# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# Python's \w lacks the vowel signs of the scripts of India and Thailand.
_WORD = rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]+|[\u0900-\u0e7f])+"
MOST_CATEGORIES, _ROWS_FOR_WORDS, _MOST_SKEW = 256, 100_000, 2


class _Step(BaseModel):
    model_config = ConfigDict(frozen=True)

    column: str
    weight: float = 1
    """What the step's features are multiplied by."""

    def names(self) -> list[str]:
        """Return the name of each feature that the step makes."""
        raise NotImplementedError

    def count(self) -> int:
        """Return how many features the step makes."""
        return len(self.names())

    def apply(self, cells: Texts) -> Features:
        """Return the features of `cells`, of shape [rows, names]."""
        raise NotImplementedError

    def summary(self) -> str:
        """Return what the column becomes, in a few words."""
        raise NotImplementedError

    def names_for(self, cell: str) -> dict[int, str]:
        """Return what the hashed features stand for in a row that holds `cell`."""
        return {}


class Number(_Step):
    """A number x becomes (x − centre) / scale, after the logarithm if `log` is set."""

    kind: Literal["number"] = "number"
    fill: float | None = None
    """The x that stands in for a missing one. Without it, a gap is an error."""
    marks_gaps: bool = False
    unit: str = ""
    log: bool = False
    centre: float = 0
    scale: float | None = None

    def names(self) -> list[str]:
        return [self.column, f"{self.column} is missing"] if self.marks_gaps else [self.column]

    def apply(self, cells: Texts) -> Features:
        values, wrong = parse_numbers(split_amounts(cells)[0], "point")
        if self.fill is not None:
            values = np.where(gaps := np.isnan(values), self.fill, values)
        if (wrong := wrong | ~fits_float32(values)).any():
            raise DataError(
                f"The column {quoted(self.column)} was prepared as numbers, and holds "
                f"{quoted(cells[int(wrong.argmax())].as_py())}. Give it a number in each row."
            )
        values = _signed_log(values) if self.log else values
        if self.scale is not None:
            values = ((values - self.centre) / self.scale).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        return np.column_stack([values, gaps] if self.marks_gaps else [values]).astype(np.float32)

    def summary(self) -> str:
        done = {
            "logarithm": self.log,
            "scaled": self.scale not in (None, 1),
            f"gaps filled with {self.fill or 0:g}": self.marks_gaps,
        }
        return ", ".join(["number", *(what for what, is_done in done.items() if is_done)])


class Category(_Step):
    """Each of `values` has a feature. Any other value is hashed into one of the spare features."""

    kind: Literal["category"] = "category"
    values: list[str]

    def names(self) -> list[str]:
        spare = (f"other {number}" for number in range(SPARE_COLUMNS))
        own = (quoted(value) if value else "missing" for value in self.values)
        return [f"{self.column}={name}" for name in (*own, *spare)]

    def apply(self, cells: Texts) -> Features:
        from sklearn.utils import murmurhash3_32

        encoded = as_categories(cells).dictionary_encode()
        columns = positions(encoded.dictionary, pa.array(self.values, pa.string()))
        others = encoded.dictionary.filter(pa.array(columns < 0)).to_pylist()
        alike = {spelling_key(value): column for column, value in enumerate(self.values)}
        hashed = {value: murmurhash3_32(value, positive=True) % SPARE_COLUMNS for value in others}
        columns[columns < 0] = [
            alike.get(spelling_key(value), len(self.values) + hashed[value]) for value in others
        ]
        rows = np.arange(len(cells) + 1, dtype=np.int32)
        parts = np.ones(len(cells), np.float32), columns[encoded.indices.to_numpy()], rows
        return sp.csr_array(parts, (len(cells), len(self.values) + SPARE_COLUMNS))

    def summary(self) -> str:
        return f"{len(self.values):,} categories"

    def names_for(self, cell: str) -> dict[int, str]:
        [column] = self.apply(pa.array([cell])).indices.tolist()
        return {column: f"{self.column}={quoted(cell)}"} if column >= len(self.values) else {}


class Words(_Step):
    """Hashed words and letter trigrams, weighted by TF-IDF and scaled to length 1."""

    kind: Literal["words"] = "words"
    weights: list[float]
    """The inverse document frequency of each hashed word."""
    trigrams: list[float] = []
    """The same for the trigrams, which only a column of short texts has."""

    def names(self) -> list[str]:
        return [f"{self.column} #{number}" for number in range(self.count())]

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


class Phrases(_Step):
    """As `Words`, but with runs of four letters, and so many columns that few terms share one."""

    kind: Literal["phrases"] = "phrases"
    is_short: bool
    """Pairs of words helped titles, and those of abstracts only crowded the columns."""
    weights: list[float]
    runs: list[float]

    def names(self) -> list[str]:
        return [f"{self.column} #{number}" for number in range(self.count())]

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


class Embedding(_Step):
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
        encoded = _blank_if_missing(cells).dictionary_encode()
        texts = encoded.dictionary.to_pylist()
        vectors = embed(texts, self.encoder, self.digest, self.width, self.revision)
        return vectors[encoded.indices.to_numpy()]

    def summary(self) -> str:
        return f"text, as {self.width:,} numbers from {self.encoder}"


Step = Annotated[Number | Category | Words | Phrases | Embedding, Field(discriminator="kind")]


class Preparation(BaseModel):
    """How a graph's features were made: those that the files gave, and then each step's."""

    model_config = ConfigDict(frozen=True)

    given: int = 0
    """The number of leading features that came as a matrix or as lists, and are unchanged."""
    given_named: bool = False
    steps: list[Step]
    spare: dict[str, str] = {}
    """The kind of each column that gives no feature, and is kept for models of other graphs."""
    places: list[int] = []
    """If the steps only scale a table's large columns: where each stood among its features."""

    @property
    def kinds(self) -> dict[str, str]:
        """Whether each column in the cells holds a "number", a "category" or a "text"."""
        kinds = {"number": "number", "category": "category"}
        return {step.column: kinds.get(step.kind, "text") for step in self.steps} | self.spare

    @property
    def order(self) -> Ids:
        """The place in the table of each leading feature, and then of each that was scaled."""
        leading = np.delete(np.arange(self.given + len(self.places)), self.places)
        return np.append(leading, self.places).astype(np.int64)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the steps read."""
        return [step.column for step in self.steps]

    def names(self, given: Sequence[str] | None) -> list[str]:
        """Return the names of all features. `given` has those of the leading ones, if known."""
        leading = given or [f"feature {number + 1}" for number in range(self.given)]
        return [*leading, *(name for step in self.steps for name in step.names())]

    def apply(self, given: Features, cells: Any) -> Features:
        """Return `given`, followed by the features of the Arrow table `cells`."""
        # The encoder has its own batches, and one progress bar for the column.
        embeds = any(step.kind == "embedding" for step in self.steps)
        at_once = max(1, len(cells)) if embeds else _ROWS_AT_ONCE
        parts = []
        for start in range(0, len(cells), at_once):
            rows = cells.slice(start, at_once)
            own = (s.weight * s.apply(rows[s.column].combine_chunks()) for s in self.steps)
            parts.append(side_by_side([given[start : start + at_once], *own]))
        # Stacking takes the most memory, and Arrow still holds what reading the files has freed.
        pa.default_memory_pool().release_unused()
        return stacked(parts)

    def names_for(self, row: dict[str, str]) -> dict[int, str]:
        """Return what the hashed features stand for in `row`, by their place among all features."""
        names, start = dict[int, str](), self.given
        for step in self.steps:
            names |= {start + at: name for at, name in step.names_for(row[step.column]).items()}
            start += step.count()
        return names


def _signed_log(values: Any) -> Any:
    """Return log(1 + |x|) with the sign of x."""
    return np.sign(values) * np.log1p(np.abs(values))


def as_categories(cells: Texts) -> Texts:
    """Return `cells` without the differences of letter case, spacing, and 7.0 for 7."""
    texts = pc.replace_substring_regex(pc.utf8_lower(_blank_if_missing(cells)), r"[\s\pZ]+", " ")
    return without_point_zero(texts)


def category_numbers(cells: Texts) -> Ids:
    """Return a number for each distinct one of `cells` as a category, and -1 for a gap."""
    numbers = as_categories(cells).dictionary_encode().indices.to_numpy()
    return np.where(is_missing(cells), -1, numbers)


def _count_words(cells: Texts, width: int) -> Features:
    """Return how often each of `width` hashed words occurs in each of `cells`."""
    return sp.csr_array(_hasher(width).transform(_blank_if_missing(cells).to_pylist()))


def _count_trigrams(cells: Texts, width: int) -> Features:
    """Count the hashed trigrams in the start of each cell. Each distinct word is cut only once."""
    words = pc.utf8_split_whitespace(pc.utf8_slice_codeunits(_blank_if_missing(cells), 0, _LETTERS))
    each = words.values.dictionary_encode()
    parts = np.ones(len(each), np.float32), each.indices.to_numpy(), words.offsets.to_numpy()
    trigrams = _hasher(width, trigrams=True).transform(each.dictionary.to_pylist())
    return sp.csr_array(parts, (len(cells), len(each.dictionary))) @ sp.csr_array(trigrams)


def _count_terms(cells: Texts, with_pairs: bool) -> list[Features]:
    """Count the words and the runs of letters in each of `cells`, a few thousand at a time."""
    texts = _blank_if_missing(cells).to_pylist()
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


def _blank_if_missing(cells: Texts) -> Texts:
    return pc.if_else(pa.array(is_missing(cells)), "", cells)


def fit_number(column: str, cells: Texts, fill: float | None) -> Number:
    """Return the step that scales the amounts in `cells`. A gap gets `fill` or the median."""
    values = amounts(cells)
    known = values[~np.isnan(values)]
    # The median and the maximum are rounded, as models are passed on and should hold no cell.
    median = round(float(np.median(known)), 2 - int(np.floor(np.log10(known.std() or 1))))
    common: dict[str, Any] = {
        "column": column,
        "fill": median if fill is None else fill,
        "marks_gaps": len(known) < len(values),
        "unit": max(units_in(spread(cells)), default=""),
    }
    # Flags and counts that are mostly zero stay zero, so that wide tables stay sparse.
    if np.isin(known, (0, 1)).all():
        return Number(**common, scale=1)
    log = bool(known.std() and np.mean(((known - known.mean()) / known.std()) ** 3) > _MOST_SKEW)
    log = log and np.abs(known).max() > 1
    known = _signed_log(known) if log else known
    if 2 * np.count_nonzero(known) < len(known):
        return Number(**common, log=log, scale=float(f"{np.abs(known).max():.3g}"))
    scale = known.std() if np.ptp(known) else abs(known[0])
    return Number(**common, log=log, centre=known.mean(), scale=scale)


def fit_category(column: str, cells: Texts) -> Category:
    """Return the step that gives a feature to each of the commonest values."""
    counts = pa.Table.from_struct_array(pc.value_counts(as_categories(cells)))
    commonest = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"]
    spelling = {spelling_key(each): each for each in commonest[:MOST_CATEGORIES].to_pylist()[::-1]}
    return Category(column=column, values=sorted(spelling.values()))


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
