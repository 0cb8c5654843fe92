"""Choose what a column holds, and fit its step. Nothing here is given a label."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.importing.numbers import is_numeric
from engine.data.importing.table import Texts, is_missing, matches
from engine.data.preparation import steps
from engine.data.preparation.encoder import identify

Kind = Literal["number", "category", "text", "empty", "id", "date"]

MOST_CATEGORIES = 256
_SAMPLED_ROWS, _ROWS_FOR_WORDS = 10_000, 100_000
_MOST_SKEW, _WORDS_OF_A_CATEGORY = 2, 3
_DATE = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d.*)?"


def kind_of(cells: Texts) -> Kind:
    """Return what a column seems to hold."""
    present = cells.filter(pa.array(~is_missing(cells)))
    if not len(present):
        return "empty"
    if is_numeric(present):
        return "number"
    sample = _spread(present, _SAMPLED_ROWS)
    if matches(sample, _DATE).mean() > 0.9:
        return "date"
    distinct = len(pc.unique(steps.as_categories(sample)))
    if distinct > 0.9 * len(sample) and matches(sample, r"\S*[\d@]\S*").mean() > 0.9:
        return "id"
    word = rf"[{steps.UNSPACED}]{{1,2}}|[^\s\pP|{steps.UNSPACED}]+"
    words = pc.mean(pc.count_substring_regex(sample, word)).as_py()
    repeats = distinct <= min(len(sample) / 2, MOST_CATEGORIES)
    return "category" if words < 1.5 or (repeats and words <= _WORDS_OF_A_CATEGORY) else "text"


def fit_number(column: str, values: Any, fill: float | None) -> steps.Number:
    """Return the step that scales `values`. NaN is a gap, which gets `fill` or the median."""
    known = values[~np.isnan(values)]
    common = {
        "column": column,
        "fill": float(np.median(known)) if fill is None else fill,
        "marks_gaps": len(known) < len(values),
    }
    # Flags and counts that are mostly zero stay zero, so that wide tables stay sparse.
    if np.isin(known, (0, 1)).all():
        return steps.Number(**common, scale=1)
    log = bool(known.std() and np.mean(((known - known.mean()) / known.std()) ** 3) > _MOST_SKEW)
    log = log and np.abs(known).max() > 1
    known = steps.signed_log(known) if log else known
    if 2 * np.count_nonzero(known) < len(known):
        return steps.Number(**common, log=log, scale=np.abs(known).max())
    spread = known.std() if np.ptp(known) else abs(known[0])
    return steps.Number(**common, log=log, centre=known.mean(), scale=spread)


def fit_category(column: str, cells: Texts) -> steps.Category:
    """Return the step that gives a feature to each of the commonest values."""
    counts = pa.Table.from_struct_array(pc.value_counts(steps.as_categories(cells)))
    commonest = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"]
    return steps.Category(column=column, values=sorted(commonest[:MOST_CATEGORIES].to_pylist()))


def fit_text(column: str, cells: Texts, encoder: str | None) -> steps.Words | steps.Embedding:
    """Return the step that embeds texts with `encoder`, or else weights their hashed words."""
    if encoder:
        name, digest, width = identify(encoder)
        return steps.Embedding(column=column, encoder=name, digest=digest, width=width)
    counts = steps.count_words(_spread(cells, _ROWS_FOR_WORDS), steps.WORD_COLUMNS)
    rows_with = np.bincount(counts.indices, minlength=steps.WORD_COLUMNS)
    weights = 1 + np.log((1 + counts.shape[0]) / (1 + rows_with))
    return steps.Words(column=column, weights=weights.round(3).tolist())


def _spread(cells: Texts, most: int) -> Texts:
    """Return up to `most` of `cells`, evenly spaced."""
    return cells.take(np.arange(0, len(cells), -(-len(cells) // most)))
