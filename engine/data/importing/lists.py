"""Features that are listed: in one cell, in a row for each value, or in JSON."""

import json
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from engine.data.importing.numbers import is_numeric, read_numbers
from engine.data.importing.request import Request
from engine.data.importing.schema import LONG_FORM
from engine.data.importing.table import NamedMatrix, Table, name_key
from engine.data.npz import MAX_FEATURES
from engine.data.preparation.amounts import NUMBER, amounts, fits_float32
from engine.data.preparation.cells import (
    Texts,
    is_empty,
    is_missing,
    matches,
    positions,
    trimmed,
    without_point_zero,
)
from engine.errors import DataError, quoted

_ENTRY, _BETWEEN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", r"\s*[,;|]\s*|\s+"
_OPEN, _CLOSE = r"(array|tensor)?\(?[\[{]\s*|\(\s*", r"\s*[\]}]\)?|\s*\)"
_ENTRIES = rf"{_ENTRY}(({_BETWEEN}){_ENTRY})*"
# Without brackets, fewer entries may be a decimal number, a date or a telephone number.
_SURELY_A_LIST = (
    rf"({_OPEN})(.*\d(({_BETWEEN}).*)?)({_CLOSE})|{_ENTRY}(\s*[,;|]\s*{_ENTRY}){{2,}}|"
    rf"{_ENTRY}(\s+{_ENTRY}){{5,}}|-?\d*\.\d+(\s+{_ENTRY}){{2,}}"
)
_INDEX = r"0|[1-9][0-9]{0,7}"
_FEATURE_NAMES = ("feature", "featureid", "attribute", "word", "term", "token", "variable")


def holds_lists(cells: Texts, is_named: bool = False) -> bool:
    """Return whether most of `cells` are lists of numbers. `is_named` allows short lists."""
    if not len(sample := cells[:1000].filter(~is_missing(cells[:1000]))):
        return False
    is_list = matches(sample, rf"({_OPEN})?({_ENTRIES}(\s*,?\s*\.\.\..*)?)?({_CLOSE})?")
    is_sure = is_list & ~matches(sample, rf"{NUMBER}|\(({NUMBER})\)")
    return bool(
        is_list.mean() > 0.9 and (is_sure & (is_named | matches(sample, _SURELY_A_LIST))).any()
    )


def read_lists(table: Table, column: int, request: Request, listed: bool | None) -> NamedMatrix:
    """Return the features in a column of vectors or, if `listed`, of the features that are 1.

    If that is None, the cells decide which of the two it is.
    """
    cells, name = table.columns[column], table.name(column)
    bare = pc.replace_substring_regex(cells, f"^({_OPEN})|({_CLOSE})$", "")
    is_gap = is_missing(bare)
    wrong = ~is_gap & ~matches(bare, _ENTRIES)
    is_cut = wrong & matches(cells, r"(?s).*\.\.\..*")
    table.refuse(is_cut, column, "was cut short with ... when it was saved. Correct it")
    table.refuse(wrong, column, "is not a list of numbers. Correct it")
    spaced = pc.replace_substring_regex(bare.filter(~is_gap), "[,;|]", " ")
    lists, filled = pc.ascii_split_whitespace(spaced), np.flatnonzero(~is_gap)
    values, lengths = pc.cast(lists.values, pa.float64()).to_numpy(), np.diff(lists.offsets)
    rows = np.repeat(filled, lengths)
    is_even, is_whole = len(np.unique(lengths)) == 1, matches(spaced, r"[\d\s]+").all()
    # Feature numbers come in any count or, where all nodes have as many, in rising order.
    rises = (np.diff(values) > 0)[np.diff(rows) == 0].all()
    seems_listed = rises or not is_even if listed is None else listed
    if seems_listed and is_whole and values.max(initial=0) < MAX_FEATURES:
        if listed is None:
            request.note(f"Each cell of {table.title(column)} lists the features that are 1.")
        return _marked(rows, values, len(table))

    width = int(np.bincount(lengths, minlength=2).argmax()) or 1
    is_wrong = is_gap & (request.fill is None and not request.prepare)
    is_wrong[filled] = lengths != width
    is_wrong[rows[~fits_float32(values)]] = True
    problem = f"is not a vector of {width:,} finite numbers, as the others are"
    table.refuse(is_wrong, column, f"{problem}. Correct it, or add --fill 0 for gaps")
    fill = request.use("fill") if is_gap.any() else 0
    matrix = np.full((len(table), width), fill or 0, np.float32)
    matrix[filled] = values.reshape(-1, width)
    return NamedMatrix(matrix, [f"{name}[{entry}]" for entry in range(width)])


def _marked(rows: Any, columns: Any, count: int, names: list[str] | None = None) -> NamedMatrix:
    """Return `count` rows of features that are 1 in the places given, however often each is."""
    places = rows.astype(np.int32), columns.astype(np.int32)
    marks = sp.csr_array((np.ones(len(rows), bool), places), (count, places[1].max(initial=0) + 1))
    return NamedMatrix(marks.astype(np.float32), names, listed=True)


def _columns_of(features: Texts) -> tuple[Any, list[str] | None]:
    """Return the column that each of `features` is the number of or, if they are names, those."""
    if matches(numbers := without_point_zero(features), _INDEX).all():
        columns = pc.cast(numbers, pa.int32()).to_numpy()
        if columns.max(initial=0) < MAX_FEATURES:
            return columns, None
    names = sorted(pc.unique(features).to_pylist())
    return positions(features, pa.array(names)), names


def is_long_form(table: Table, id_: int) -> bool:
    """Return whether `table` seems to have a row for each node and feature."""
    if len(others := [c for c in range(len(table.columns)) if c != id_]) not in (1, 2):
        return False
    ids, features = table.columns[id_], table.columns[others[0]]
    if len(others) == 2 and not is_numeric(table.columns[others[1]]):
        return False
    pairs = len(pc.unique(pc.binary_join_element_wise(ids, features, "\0")))
    if name_key(table.name(others[0])) in _FEATURE_NAMES and len(others) == 2:
        return pairs > len(pc.unique(ids))
    return pairs >= 1.5 * len(pc.unique(ids)) and not matches(features, r"-?\d*[.,]\d*[1-9]").any()


def read_long_form(table: Table, id_: int, request: Request) -> tuple[Texts, NamedMatrix]:
    """Return the ids and the features in rows of (node, feature) or (node, feature, value)."""
    if len(others := [c for c in range(len(table.columns)) if c != id_]) not in (1, 2):
        raise table.error_at(0, "the long form has the columns node, feature and, if needed, value")
    request.uses.note("features", table, dict(zip(others, (LONG_FORM, "value"), strict=False)))
    keys, features = pc.unique(table.columns[id_]), without_point_zero(table.columns[others[0]])
    [values] = read_numbers(table, others[1:], request) or [np.ones(len(table))]
    table.refuse(is_empty(features), others[0], "is no feature. Delete the row")
    table.refuse(np.isnan(values), others[-1], "is no value. Delete the row")
    rows, (columns, names) = positions(table.columns[id_], keys), _columns_of(features)
    _, first, pair = np.unique(rows.astype(np.int64) << 32 | columns, True, True)
    if (differs := values[first][pair] != values).any():
        other = table.where(first[pair[differs.argmax()]])
        table.refuse(differs, others[0], f"has another value on {other}. Keep one")
    entries = values[first].astype(np.float32), (rows[first], columns[first])
    return keys, NamedMatrix(sp.csr_array(entries), names, listed=True)


def read_json(path: Path, text: str) -> tuple[Texts, NamedMatrix]:
    """Read `{"node": [...]}`, where a list holds feature numbers, words, or a float vector."""

    def invalid(problem: str) -> DataError:
        return DataError(f"Cannot use {path}: {problem}.")

    def without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries = {key.strip(): value for key, value in pairs}
        if len(entries) < len(pairs):
            [(key, _)] = Counter(key.strip() for key, _ in pairs).most_common(1)
            raise invalid(f"it lists node {quoted(key)} twice. Keep one entry per node")
        return entries

    try:
        entries = json.loads(text, object_pairs_hook=without_repeated_keys)
        keys = trimmed(pa.array(list(entries) if isinstance(entries, dict) else [], pa.string()))
    except (ValueError, RecursionError) as error:
        raise invalid(f"it is not valid JSON ({error}). Correct that place") from None
    if not isinstance(entries, dict) or not all(type(each) is list for each in entries.values()):
        raise invalid('it must give each node a list, as in {"a": [3, 17], "b": [5]}')
    values, lengths = list(chain(*entries.values())), [len(each) for each in entries.values()]
    kinds, even = set(map(type, values)), len(set(lengths)) == 1

    if float in kinds and kinds <= {int, float} and even:
        if not all(abs(value) <= float(np.finfo(np.float32).max) for value in values):
            raise invalid("it holds NaN, or values too large for float32. Fill or scale them")
        return keys, NamedMatrix(np.array(values, np.float32).reshape(len(keys), -1), None)
    rows = np.repeat(np.arange(len(keys)), lengths)
    columns, names = _columns_of(texts := pa.array(map(str, values), pa.string()))
    if names and kinds != {str}:
        is_number = matches(without_point_zero(texts), _INDEX)
        place = int(is_number.argmin() if not is_number.all() else amounts(texts).argmax())
        node = list(entries)[rows[place]]
        raise invalid(
            f"node {quoted(node)} has {json.dumps(values[place])[:60]}. The lists must all hold "
            f"feature numbers from 0 to {MAX_FEATURES - 1:,}, or words, or floats in lists of "
            "one length"
        )
    repeating = sum(len(set(each)) < len(each) for each in entries.values())
    if even and not names and 2 * repeating > len(keys):
        raise invalid(
            "its lists have one length and repeat numbers, so they may be vectors and not feature "
            "numbers. Write a vector's values as floats, as in 1.0, or drop the repeats"
        )
    return keys, _marked(rows, columns, len(keys), names)
