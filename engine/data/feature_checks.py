"""Measure a column: whether it gives the label away, says nothing of it, or is too large."""

import warnings
from collections.abc import Callable, Collection, Sequence

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from engine.data.graph import UNLABELLED, Csr, Features, Floats, Ids, dense

_FEWEST_ROWS, _MOST_ROWS, _ROWS_FOR_MOMENTS = 10, 3000, 50_000
_MOST_ERRORS, _TYPOS = 0.05, 1
"""A nearly perfect column makes this share of the errors of guessing, or only so many."""
_MAX_CHANCE, _FEWEST_LABELS = 0.01, 20
_CODES_A_CLASS, _ROWS_A_BIN = 3, 5
_RELATED, _CLEARLY_RELATED, _SHARE_OF_THE_BEST = 3, 8, 0.15
"""Standard errors above chance. A column below the first is left out if one is above the second."""
_SWAMPING, _LARGE, _NO_VARIANCE = 10, 1000, 1e-9


class Caution(str):
    """A note that is a warning. Commands mark it, and the API passes it to `warnings.warn`."""


def sample(chosen: NDArray[np.bool_]) -> Ids:
    """Return enough of the `chosen` rows to measure a column on, the same ones each time."""
    return np.random.default_rng(0).permutation(np.flatnonzero(chosen))[:_MOST_ROWS]


def one_hot(values: Floats | Ids, bins: int | None = None) -> Csr:
    """Return a column for each distinct value, or for each of `bins` quantiles. NaN is a value."""
    if bins and len(known := values[~np.isnan(values)]):
        edges = np.quantile(known, np.linspace(0, 1, bins + 1))
        values = np.where(np.isnan(values), -1, np.searchsorted(edges, values))
    columns = np.unique(values, return_inverse=True)[1]
    return sp.csr_array((np.ones(len(values)), columns, np.arange(len(values) + 1)))


def _votes(features: Features, labels: Ids) -> tuple[Floats, Floats, Ids]:
    """Let all other rows vote for their class, each by its similarity to the row that is held out.

    Returns the sum and the mean of each class's votes, [rows, classes], and the row's own class.
    """
    rows, members = sp.csr_array(features), one_hot(labels)
    own = members.toarray()
    sums = dense(rows @ (rows.T @ members)) - own * (rows * rows).sum(axis=1)[:, None]
    means = sums / np.maximum(own.sum(axis=0) - own, 1)
    return sums.round(6), means.round(9), members.indices


def relation(features: Features, labels: Ids) -> float:
    """Return by how many standard errors the classes' mean `features` differ more than by chance.

    For equally common categories, this is Pearson's chi-squared test.
    """
    rows, members = sp.csr_array(features, dtype=np.float64), one_hot(labels)
    (size, classes), mean = members.shape, rows.mean(axis=0)
    sums, along, centre = members.T @ rows, rows @ mean, mean @ mean
    between = ((sums * sums).sum(axis=1) / members.sum(axis=0)).sum() - size * centre
    # The products of the centred rows, with themselves and with each other.
    own = (rows * rows).sum(axis=1) - 2 * along + centre
    every = np.square((rows.T @ rows).data).sum() - 2 * size * along @ along + (size * centre) ** 2
    variance = 2 * (classes - 1) * (every - own @ own) / size**2
    if variance < _NO_VARIANCE:
        return 0
    return float((between - (classes - 1) * own.sum() / (size - 1)) / np.sqrt(variance))


def unrelated(relations: Sequence[float], values: Floats, labels: Ids) -> list[int]:
    """Return the columns that say nothing of `labels`, if another one clearly does.

    `relations` has each column's `relation`, and `values` are the columns, with NaN for a gap.
    """
    from scipy.stats import rankdata
    from sklearn.feature_selection import f_classif

    # In a small table even a useful column shows little, so it is judged against the best.
    least = min(_RELATED, _SHARE_OF_THE_BEST * max(relations))
    weak = [column for column, each in enumerate(relations) if each < least]
    # Many columns that each say too little to show may say much together.
    together = sum(relations[column] for column in weak) / max(1, len(weak)) ** 0.5
    if max(relations) < _CLEARLY_RELATED or together >= _RELATED:
        return []
    ranks = rankdata(np.nan_to_num(values, nan=-np.inf), axis=0) - (len(values) + 1) / 2

    def interacts(column: int) -> bool:
        # As in an XOR, the class may decide whether it rises or falls with another column.
        with warnings.catch_warnings(action="ignore"):
            chances = f_classif(ranks[:, [column]] * np.where(ranks > 0, 1, -1), labels)[1]
        return bool((chances * len(weak) * len(relations) < _MAX_CHANCE).any())

    return [column for column in weak if not interacts(column)]


def is_nearly_perfect(features: Features, labels: Ids, columns: int) -> bool:
    """Return whether one column's `features` predict nearly all held-out `labels`.

    That must be unlikely to happen by chance to any of so many `columns`.
    """
    sums, means, own = _votes(features, labels)
    right = max(np.sum((votes.argmax(1) == own) & votes.any(1)) for votes in (sums, means))
    shares = np.bincount(own) / len(own)
    allowed = max(_TYPOS, _MOST_ERRORS * len(own) * (1 - shares.max()))
    # The first row of each value cannot be wrong, so it proves nothing.
    chance = columns * np.square(shares).sum() ** (right - min(features.shape[1], right / 2))
    return bool(len(own) - right <= allowed and chance < _MAX_CHANCE)


def is_unlikely(values: np.ndarray, columns: int) -> bool:
    """Return whether none of so many `columns` is likely to have just these `values` by chance."""
    counts = np.unique(values, return_counts=True)[1]
    return bool(columns * np.prod((counts / len(values)) ** counts) < _MAX_CHANCE)


def gives_away(
    values: Floats, labels: Ids, unlabelled: Floats, is_code: bool, columns: int = 1
) -> bool:
    """Return whether a column predicts `labels`, and may not be known before the label is.

    `values` are those of the labelled rows, and `unlabelled` those of the others, with NaN for a
    gap. Without any others, a quantity gets the benefit of the doubt, and a code does not.
    """
    if is_code:
        unlabelled = np.where(np.isin(unlabelled, values), unlabelled, np.nan)
    is_suspect = is_unknown(unlabelled) if len(unlabelled) else is_code
    bins = None if is_code else len(values) // _ROWS_A_BIN + 1
    return is_suspect and is_nearly_perfect(one_hot(values, bins), labels, columns)


def is_unknown(unlabelled: Floats) -> bool:
    """Return whether the values of the unlabelled rows are mostly gaps, or one placeholder."""
    commonest = np.unique(unlabelled, return_counts=True)[1].max()
    return bool(np.isnan(unlabelled).mean() > 0.5 or commonest >= max(0.9 * len(unlabelled), 5))


def giving_away(
    features: Features, labels: Ids, has_row: NDArray[np.bool_], codes: Collection[int] = ()
) -> list[int]:
    """Return the columns of `features` that give `labels` away, judged on the nodes in `has_row`.

    A gap is NaN. Besides `codes`, a column of only a few whole numbers for each class is a code.
    """
    rows, others = (sample(has_row & ((labels == UNLABELLED) == each)) for each in (False, True))
    width, sizes = features.shape[1], np.unique(labels[rows], return_counts=True)[1]
    if len(sizes) < 2 or len(rows) < _FEWEST_LABELS or not width:
        return []
    known, unknown, labels = sp.csc_array(features[rows]), features[others], labels[rows]
    found = []
    # Rows that have a zero are all given one class, which rules out most sparse columns at once.
    for column in np.flatnonzero(np.diff(known.indptr) >= (len(rows) - sizes.max()) / 2).tolist():
        values = known[:, [column]].toarray()[:, 0]
        distinct = np.unique(values[~np.isnan(values)])
        is_few = len(distinct) <= _CODES_A_CLASS * len(sizes) and not (distinct % 1).any()
        is_code = is_few or column in codes
        if gives_away(values, labels, dense(unknown[:, [column]])[:, 0], is_code, width):
            found.append(column)
    # A one-hot code is one column that is spread over several, each nonzero for one class.
    marks = sp.csc_array(known != 0, dtype=np.float32)
    counts = sp.coo_array(one_hot(labels).T @ marks)
    both = np.maximum(sizes[counts.row], np.diff(marks.indptr)[counts.col])
    flags = counts.col[(counts.data >= 0.9 * both) & (counts.data > 1)].tolist()
    code, others_code = (
        (each[:, flags] != 0) @ np.sqrt(np.add(flags, 2)) for each in (known, unknown)
    )
    return sorted({*found, *flags}) if gives_away(code, labels, others_code, True, width) else found


def moments(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean and standard deviation, over evenly spaced rows."""
    rows = features[:: features.shape[0] // _ROWS_FOR_MOMENTS + 1].astype(np.float64)
    means, squares = (np.asarray(each.mean(axis=0)).ravel() for each in (rows, rows * rows))
    return means, np.sqrt(np.maximum(squares - means**2, 0))


def too_large(features: Features) -> list[int]:
    """Return the large columns, if some would swamp the others or reach thousands."""
    if features.shape[0] < _FEWEST_ROWS or not features.shape[1]:
        return []
    squares = np.square(moments(features)).sum(axis=0)
    falling = -np.sort(-squares)
    # The k-th largest column's squared length, against that of all smaller columns together.
    larger, rest = falling[:-1], np.cumsum(falling[::-1])[::-1][1:]
    swamps = ((larger > _SWAMPING**2 * rest) & (rest > 0) & (larger > _SWAMPING)).any()
    if swamps or max(features.max(), -features.min()) > _LARGE:
        return np.flatnonzero(squares > _SWAMPING).tolist()
    return []


def cautions(features: Features, title: Callable[[int], str]) -> list[str]:
    """Return a warning if `features` that are used as they are need scaling."""
    if not (large := too_large(features)):
        return []
    more = f" and {len(large) - 1:,} more" if large[1:] else ""
    return [Caution(f"Feature {title(large[0])}{more} should be scaled to about 1, or may swamp.")]
