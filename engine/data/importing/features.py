"""Read features from the columns of a table, from JSON lists, or from an npy or npz matrix."""

import io
import json
import re
from collections import Counter
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from engine.data.graph import Features, Ids
from engine.data.importing import files
from engine.data.importing.column_uses import FEATURE, UNUSED
from engine.data.importing.formats import GRAPHML_NODE, read_table
from engine.data.importing.leaks import copied_columns, equal_columns, recoded_labels
from engine.data.importing.nodes import ID_NAMES, NodeTable, without_repeats
from engine.data.importing.numbers import is_numeric, read_numbers
from engine.data.importing.request import Request
from engine.data.importing.table import (
    Mask,
    Table,
    Texts,
    is_missing,
    is_position,
    name_key,
    positions,
    preview,
    quoted,
    trimmed,
)
from engine.data.npz import MAX_FEATURES, read_matrix
from engine.errors import DataError, UsageError

_NAMES_OF_IDS = r"(?i:(.*[\W_])?(id|index)|unnamed: \d+|__index_level_\d+__|)|.*[a-z](Id|ID)"
_PART = "(train(ing)?|val(id(ation)?)?|test)"
_KEYS_OF_SPLITS = rf"(is{_PART}|{_PART}(mask|set|split)|mask{_PART}|split|k?fold)\d*"
_LARGE = 1000


class NamedMatrix(NamedTuple):
    """A [rows, features] matrix, and its column names if known.

    `listed` says that the input listed each node's nonzero features, as JSON lists do.
    """

    matrix: Features
    names: list[str] | None
    listed: bool = False
    numbers: Ids | None = None
    """Each column's number in its file, counted from 1, if columns were left out."""

    def title(self, column: int) -> str:
        """Return how messages refer to `column`: by its name, or else by its number in the file."""
        number = column + 1 if self.numbers is None else self.numbers[column]
        return f"column {quoted(self.names[column]) if self.names else number}"

    def select(self, columns: Ids) -> "NamedMatrix":
        """Return the matrix with only `columns`, in that order."""
        names = self.names and [self.names[column] for column in columns]
        numbers = columns + 1 if self.numbers is None else self.numbers[columns]
        return NamedMatrix(self.matrix[:, columns], names, self.listed, numbers)


def read_features(
    nodes: NodeTable, ids: Texts, labels: Ids, request: Request, notes: list[str]
) -> NamedMatrix:
    """Return the features of `ids`, from `--features` or else from the node table's columns.

    `ids` are those of `nodes`, followed by any from `--unknown add`. `labels` has the class of each
    row of `nodes`. Copies of the ids, labels and times are left out.
    """
    if request.features:
        block, present = _from_file(request.features, nodes, ids, request, notes)
    else:
        roles = {column: role for role, column in reversed(nodes.roles.items())}
        block = _from_columns(nodes.table, roles, request, notes)
        block = block._replace(matrix=_padded(block.matrix, len(ids)))
        present = np.ones(len(nodes.table), bool)
    if block.listed:
        return block
    source, numbers = "features" if request.features else "nodes", block.numbers
    places = [] if numbers is None else (numbers - 1).tolist()
    request.uses.change(source, dict.fromkeys(places, FEATURE))
    copies = dict(equal_columns(block.matrix, nodes, labels, present))
    is_kept = request.columns is not None
    for column, role in copies.items():
        action = "kept, as --columns names it" if is_kept else "left out (--columns includes it)"
        notes.append(f"Feature {block.title(column)} equals the {role}, and is {action}.")
    # Such a column may be a true feature that separates a few classes, so the user decides.
    for column in sorted(set(recoded_labels(block.matrix, labels, present)) - set(copies)):
        notes.append(
            f"Feature {block.title(column)} gives away the class: it has one value for each. If "
            "it is made from the labels, leave it out with --ignore."
        )
    if is_kept or not copies:
        return block
    request.uses.change(source, {places[column]: UNUSED for column in copies if places})
    return block.select(np.delete(np.arange(block.matrix.shape[1]), list(copies)))


def _from_columns(
    table: Table, roles: dict[int, str], request: Request, notes: list[str]
) -> NamedMatrix:
    """Return features from the columns in `--columns` or, by default, all numeric columns.

    `roles` maps the columns that hold the ids, labels or times to one of those three words.
    """
    chosen = _chosen_columns(table, request)
    if request.columns is None:
        chosen = _numeric_columns(table, [c for c in chosen if c not in roles], request, notes)
    elif clash := [c for c in chosen if roles.get(c, "times") != "times"]:
        raise UsageError(
            f"In {table.path}, {table.title(clash[0])} holds the {roles[clash[0]]}. "
            "Take it out of --columns."
        )

    matrix, filled = np.empty((len(table), len(chosen)), np.float32, order="F"), 0
    advice = "Correct it, or leave the column out with --ignore"
    for place, values in enumerate(read_numbers(table, chosen, request, advice)):
        if request.fill is not None:
            filled += int((gaps := np.isnan(values)).sum())
            values = np.where(gaps, request.fill, values)
        if (wrong := ~(np.abs(values) <= np.finfo(np.float32).max)).any():
            row, column = int(wrong.argmax()), chosen[place]
            fix = "Add --fill 0 to fill such gaps" if np.isnan(values[row]) else "Scale it"
            raise table.error_at(
                row,
                f"{quoted(table.cell(row, column))} in {table.title(column)} is missing, NaN or "
                f"too large. {fix}, or skip the column with --ignore",
            )
        matrix[:, place] = values
    if filled:
        notes.append(f"Missing feature values: {filled:,}, filled with {request.use('fill'):g}.")
    names = [table.names[column] for column in chosen] if table.names else None
    return NamedMatrix(matrix, names, numbers=np.array(chosen, np.int64) + 1)


def _chosen_columns(table: Table, request: Request) -> list[int]:
    """Return the columns in `--columns`, or else all, without those in `--ignore`."""
    ignored = {table.find(column, "--ignore") for column in request.ignore}
    named = [table.find(column, "--columns") for column in request.columns or ()]
    chosen = range(len(table.columns)) if request.columns is None else named
    return [column for column in chosen if column not in ignored]


def _numeric_columns(
    table: Table, free: list[int], request: Request, notes: list[str]
) -> list[int]:
    chosen: list[int] = []
    left_out: dict[str, list[str]] = {}
    for column in free:
        name, texts = table.names[column] if table.names else str(column + 1), table.columns[column]
        if not is_numeric(texts):
            reason = "hold no numbers"
        elif re.fullmatch(rf"({_NAMES_OF_IDS})(:(int|long|ID))?", name):
            reason = "look like ids (--columns includes them)"
        elif re.fullmatch(_KEYS_OF_SPLITS, name_key(name)):
            reason = "look like a split into training and test nodes (--columns includes them)"
        # In GraphML it is usual for an attribute to belong to one kind of node.
        elif table.unit == GRAPHML_NODE and request.fill is None and is_missing(texts).any():
            reason = "some nodes lack (--fill 0 includes them)"
        else:
            chosen.append(column)
            continue
        left_out.setdefault(reason, []).append(name)
    for reason, names in left_out.items():
        notes.append(f"Not features: the columns that {reason}: {preview(names)}.")
    return chosen


def _from_file(
    path: Path, nodes: NodeTable, ids: Texts, request: Request, notes: list[str]
) -> tuple[NamedMatrix, Mask]:
    """Return a row of features for each of `ids`, and which of `nodes` the file has."""
    content, listed_nodes = files.read_bytes(path), len(nodes.table)
    if content.startswith((b"\x93NUMPY", b"PK")):
        matrix = read_matrix(path, io.BytesIO(content))
        block = NamedMatrix(_by_position(path, matrix, ids, listed_nodes, request), None)
        return _selected(path, block, nodes, request, notes), np.ones(listed_nodes, bool)
    if ".json" in path.suffixes or re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", content):
        keys, block = _read_json(path, files.decode(path, content, request.use("encoding")))
        block = _selected(path, block, nodes, request, notes)
    else:
        keys, block = _read_table(path, content, nodes, ids, request, notes)

    rows = positions(ids, keys)
    if 2 * np.count_nonzero(rows[:listed_nodes] < 0) > listed_nodes:
        raise DataError(
            f"{path} has no entry for most nodes. Its ids begin {preview(keys[:3].to_pylist())}, "
            f"and the nodes' {preview(ids[:3].to_pylist())}. Use the same ids, or check --id."
        )
    if (absent := np.flatnonzero(rows < 0)).size:
        first = quoted(ids[absent[0]].as_py())
        notes.append(
            f"Nodes not in {path.name}: {absent.size:,}, first {first}. Their features are 0."
        )
    if spare := len(keys) - (len(ids) - absent.size):
        notes.append(f"Unknown ids in {path.name}: {spare:,}, skipped.")
    matrix = _padded(block.matrix, len(keys) + 1)[rows]
    return block._replace(matrix=matrix), rows[:listed_nodes] >= 0


def _selected(
    path: Path, block: NamedMatrix, nodes: NodeTable, request: Request, notes: list[str]
) -> NamedMatrix:
    """Apply `--columns` and `--ignore` to the features of a matrix or JSON file."""
    elsewhere = {name_key(name) for name in nodes.table.names or []}
    elsewhere -= {name_key(name) for name in block.names or []}
    ignore = [
        name for name in request.ignore if is_position(name) or name_key(name) not in elsewhere
    ]
    if idle := [name for name in request.ignore if name not in ignore]:
        notes.append(f"--ignore had no effect on {preview(idle)}: the features are in {path.name}.")
    if request.columns is None and not ignore:
        return block
    if block.listed and not block.names:
        raise UsageError(
            f"--columns and --ignore cannot choose among the feature numbers in {path}. Drop the "
            "option, or remove the unwanted numbers from the file."
        )
    names = block.names or [str(column + 1) for column in range(block.matrix.shape[1])]
    header = Table(path, names, [None] * len(names), np.zeros(0, np.int64))
    return block.select(
        np.array(_chosen_columns(header, replace(request, ignore=ignore)), np.int64)
    )


def _padded(matrix: Features, rows: int) -> Features:
    """Return `matrix` with rows of zeros appended, so that it has `rows` rows."""
    if rows == matrix.shape[0]:
        return matrix
    shape = rows - matrix.shape[0], matrix.shape[1]
    if sp.issparse(matrix):
        return sp.vstack([matrix, sp.csr_array(shape, dtype=np.float32)], "csr")
    return np.vstack([matrix, np.zeros(shape, np.float32)])


def note_scale(matrix: Features, notes: list[str]) -> None:
    """Add a note to `notes` if the features are large enough to hinder training."""
    if min(matrix.shape) and (largest := max(matrix.max(), -matrix.min())) > _LARGE:
        notes.append(
            f"Features reach {largest:g}, and are not scaled. Most methods learn best near 1."
        )


def _by_position(
    path: Path, matrix: Features, ids: Texts, listed_nodes: int, request: Request
) -> Features:
    count = matrix.shape[0]
    by_id = positions(ids, pa.array(np.arange(count)).cast(pa.string()))
    choice, numbered = request.use("feature_rows"), (by_id >= 0).all()
    if choice is None and numbered and count == listed_nodes and (np.diff(by_id) < 0).any():
        raise DataError(
            f"The rows of {path} may follow the node table, or the ids 0 to {count - 1:,}, which "
            "it lists in another order. Add --feature-rows table or --feature-rows id."
        )
    if choice == "id" and numbered:
        return matrix[by_id]
    if choice == "id":
        unknown_id = quoted(ids[int(by_id.argmin())].as_py())
        raise DataError(f"{path} has rows 0 to {count - 1:,}, and none for the id {unknown_id}.")
    if count != listed_nodes:
        raise DataError(
            f"{path} has {count:,} rows, and the node table has {listed_nodes:,} nodes. Save one "
            "row per node in table order, or add --feature-rows id if an id is a row's number."
        )
    return _padded(matrix, len(ids))


def _read_table(
    path: Path, content: bytes, nodes: NodeTable, ids: Texts, request: Request, notes: list[str]
) -> tuple[Texts, NamedMatrix]:
    """Return the ids and the features in a table."""
    own = [key] if (key := nodes.key(nodes.id)) else []
    id_names = [*(own if request.id else []), *ID_NAMES]

    def is_header(cells: list[str]) -> bool:
        return cells == nodes.table.names or any(name_key(cell) in id_names for cell in cells)

    table = read_table(path, content, request, is_header, notes)
    keys = [name_key(name) for name in table.names or []]
    named = [keys.index(name) for name in (*id_names, *own) if name in keys]
    # Without a known name, the ids are first, or where the node table has them.
    unnamed = [nodes.id, 0] if len(table.columns) == len(nodes.table.columns) else [0]
    id_ = named[0] if named else max(unnamed, key=lambda c: _count_among(ids, table.columns[c]))
    if table.names is None and len(table) > 1 and positions(table.columns[id_][:1], ids)[0] < 0:
        notes.append(f"{path.name}: took {table.where(0)} as the header.")
        table = table.below_header(0)
    table = without_repeats(table, id_, notes)
    request.uses.note("features", table, {id_: "id"})
    roles = copied_columns(table, id_, nodes, request)
    for column, role in roles.items():
        if column != id_ and request.columns is None:
            notes.append(f"Not a feature: {table.title(column)} of {path.name}, the {role}.")
    return table.columns[id_], _from_columns(table, roles | {id_: "ids"}, request, notes)


def _count_among(ids: Texts, column: Texts) -> int:
    return int(np.count_nonzero(positions(ids, column) >= 0))


def _read_json(path: Path, text: str) -> tuple[Texts, NamedMatrix]:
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
