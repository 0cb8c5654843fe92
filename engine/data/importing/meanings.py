"""The columns that give each node its time, its domain and its part of the split."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from engine.data.graph import Ids, Masks
from engine.data.importing.request import Request
from engine.data.importing.table import Table, is_missing, matches, quoted
from engine.data.importing.times import read_times
from engine.data.masks import packed
from engine.errors import UsageError

_FLAGS = {"times": "time", "domains": "domain", "split": "split"}
_PARTS = ("(?i)train(ing)?", "(?i)val(id(ation)?)?|dev", "(?i)test(ing)?")
_TRUE, _FALSE = r"(?i)true|t|yes|y|1(\.0)?", r"(?i)false|f|no|n|0(\.0)?"


class NodeRows(NamedTuple):
    """A table, and each node's row in it or -1."""

    table: Table
    roles: dict[int, str]
    """The columns that are not features."""
    meanings: dict[int, str]
    """Those of `roles` from which the times, domains or split are read."""
    rows: Ids


def wanted_meanings(request: Request) -> dict[str, list[str]]:
    """Return the columns that the request names for each meaning."""
    given = {meaning: getattr(request, flag) for meaning, flag in _FLAGS.items()}
    return {
        key: [each] if isinstance(each, str) else [*each] for key, each in given.items() if each
    }


def meaning_columns(
    role: str,
    table: Table,
    request: Request,
    taken: Mapping[Any, str],
    known: Sequence[str] = (),
) -> dict[int, str]:
    """Return the columns of the table of `role` that have a meaning, except the `known` meanings.

    `taken` has the columns of the ids and labels. What the node table lacks is left for the
    features file, if there is one.
    """
    found, may_wait = dict[int, str](), role == "nodes" and request.features
    for meaning, wanted in wanted_meanings(request).items():
        flag = f"--{_FLAGS[meaning]}"
        if meaning in known or (may_wait and not all(map(table.has, wanted))):
            continue
        for column in (table.find(each, flag) for each in wanted):
            if may_wait and column in taken:
                continue
            # Where ids are years or domains, they may serve as both.
            if (other := found.get(column) or taken.get(column, "ids")) != "ids":
                raise UsageError(
                    f"In {table.path}, {table.title(column)} cannot hold both the {meaning} and "
                    f"the {other}. Columns count from 1; check --label and {flag}."
                )
            found[column] = meaning
    request.uses.change(role, {column: _FLAGS[meaning] for column, meaning in found.items()})
    return found


def read_meanings(sources: Sequence[NodeRows], request: Request) -> dict[str, Any]:
    """Return those of a data set's `time`, `domain` and `masks` that `sources` have columns for."""
    found: dict[str, Any] = {}
    for table, _, roles, rows in sources:
        times, domains, split = ([c for c in roles if roles[c] == meaning] for meaning in _FLAGS)
        if times:
            time = read_times(table, times[0], request)
            gap = np.datetime64("NaT", "s") if time.dtype.kind == "M" else np.nan
            found.setdefault("time", time[rows] if rows.min() >= 0 else np.append(time, gap)[rows])
        if domains:
            names = np.array([*table.columns[domains[0]].to_pylist(), ""])
            found.setdefault("domain", names[rows])
        if split:
            found.setdefault("masks", np.pad(_masks(table, split), ((0, 0), (0, 1)))[:, rows])
    return found


def _masks(table: Table, columns: list[int]) -> Masks:
    """Read one column that names each node's part, or a mask for each of the three parts."""
    if len(columns) not in (1, 3):
        raise UsageError("--split takes one column, or three: training, validation and test masks.")
    parts = []
    for column in columns:
        cells = table.columns[column]
        forms = _PARTS if len(columns) == 1 else (_TRUE, _FALSE)
        found = [matches(cells, form) for form in forms]
        if (wrong := ~np.any(found, axis=0) & ~is_missing(cells)).any():
            row, allowed = int(wrong.argmax()), "train, validation or test"
            raise table.error_at(
                row,
                f"{quoted(table.cell(row, column))} in {table.title(column)} is not "
                f"{allowed if len(columns) == 1 else 'true or false'}. Correct or empty it",
            )
        parts += found if len(columns) == 1 else found[:1]
    return packed(parts)
