"""Read features from JSON that gives each node a list."""

import json
import re
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from engine.data.importing.matrix import NamedMatrix
from engine.data.importing.table import (
    Texts,
    quoted,
    trimmed,
)
from engine.data.npz import MAX_FEATURES
from engine.errors import DataError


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
    names, numbers = None, [_feature_number(value) for value in values]
    if kinds == {str} and None in numbers:
        names = sorted(set(values))
        numbers = list(map({name: column for column, name in enumerate(names)}.get, values))
    elif None in numbers:
        place = numbers.index(None)
        node = list(entries)[np.searchsorted(np.cumsum(lengths), place, "right")]
        raise invalid(
            f"node {quoted(node)} has {json.dumps(values[place])[:60]}. The lists must all hold "
            f"feature numbers from 0 to {MAX_FEATURES - 1:,}, or words, or floats in lists of "
            "one length"
        )
    elif even and 2 * sum(len(set(each)) < len(each) for each in entries.values()) > len(keys):
        raise invalid(
            "its lists have one length and repeat numbers, so they may be vectors and not feature "
            "numbers. Write a vector's values as floats, as in 1.0, or drop the repeats"
        )
    rows, columns = np.repeat(np.arange(len(keys)), lengths), np.array(numbers, np.int32)
    entered = np.ones(len(values), bool), (rows.astype(np.int32), columns)
    present = sp.csr_array(entered, (len(keys), columns.max(initial=-1) + 1))
    return keys, NamedMatrix(present.astype(np.float32), names, listed=True)


def _feature_number(value: Any) -> int | None:
    """Return the column that a list entry names, or None. 3, 3.0 and "3" all name column 3."""
    if type(value) is str and re.fullmatch(r"0|[1-9][0-9]{0,7}", value):
        value = int(value)
    is_number = type(value) in (int, float) and 0 <= value < MAX_FEATURES and value % 1 == 0
    return int(value) if is_number else None
