"""Find what describes the nodes: their table, and a table, lists or a matrix in `--features`."""

import io
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from engine.data.arrays import packed
from engine.data.graph import Ids, Masks
from engine.data.importing.formats import files
from engine.data.importing.formats.tabular import is_workbook, read_table
from engine.data.importing.lists import is_long_form, read_json, read_long_form
from engine.data.importing.nodes import ID_NAMES, NodeTable, without_repeats
from engine.data.importing.numbers import has_word_above_numbers, read_amounts, read_numbers
from engine.data.importing.request import Request
from engine.data.importing.schema import UNUSED
from engine.data.importing.table import NamedMatrix, Table, is_position, name_key, name_keys
from engine.data.importing.times import read_times
from engine.data.npz import read_matrix
from engine.data.preparation.cells import Texts, counted, is_missing, matches, positions
from engine.errors import DataError, UsageError, preview, quoted

Kind = Literal["plain", "list", "number", "category", "text"]
"""How a column is read. The first two are features as they are, and the others are prepared."""
_MEANINGS = {"time": "times", "domain": "domains", "split": "split"}
_PARTS = ("(?i)train(ing)?", "(?i)val(id(ation)?)?|dev", "(?i)test(ing)?")
_TRUE, _FALSE = r"(?i)true|t|yes|y|1(\.0)?", r"(?i)false|f|no|n|0(\.0)?"


@dataclass(eq=False)
class Source:
    """The table of "nodes" or of "features", and each node's row in it or -1."""

    role: str
    table: Table
    rows: Ids
    roles: dict[int, str] = field(default_factory=dict)
    """The columns that hold the "ids", "labels", "times", "domains" or "split"."""
    matrix: NamedMatrix | None = None
    """Each node's features, if the file has them apart from any columns."""
    kinds: dict[int, Kind] = field(default_factory=dict)
    """The columns that give features. An import decides them, and an update finds them again."""

    def of_kind(self, *kinds: Kind) -> list[int]:
        """Return the columns that have one of `kinds`."""
        return [column for column, kind in self.kinds.items() if kind in kinds]

    def free(self) -> list[int]:
        """Return the columns that have no role and no kind."""
        taken = self.roles | self.kinds
        return [column for column in range(len(self.table.columns)) if column not in taken]

    def read_plain(self, request: Request) -> NamedMatrix:
        """Return the matrix, or else the plain numbers with `--fill` in their gaps."""
        if self.matrix is not None:
            return self.matrix
        table, plain = self.table, self.of_kind("plain")
        matrix, filled = np.empty((len(table), len(plain)), np.float32, order="F"), 0
        advice = request.for_import(" or --prepare, or skip the column with --ignore")
        for place, values in enumerate(read_numbers(table, plain, request, are_features=True)):
            filled += int((gaps := np.isnan(values)).sum())
            if request.fill is None:
                table.refuse(gaps, plain[place], f"is missing. Add --fill 0{advice}")
            matrix[:, place] = np.where(gaps, request.fill or 0, values)
        if filled:
            request.note(f"Missing feature values: {filled:,}, taken as {request.use('fill'):g}.")
        names = [table.names[column] for column in plain] if table.names else None
        return NamedMatrix(matrix, names, numbers=np.array(plain, np.int64) + 1).rows(self.rows)

    def read_cells(self, request: Request, spare: Collection[str] = ()) -> dict[int, Texts]:
        """Return the columns that are to be prepared, each with a cell for every node."""
        table, numbers = self.table, self.of_kind("number")
        cells = {c: table.columns[c] for c in sorted(self.of_kind("number", "category", "text"))}
        try:
            cells |= zip(numbers, read_amounts(table, numbers, request), strict=True)
        except DataError:
            # A `spare` column gives no feature and must not stop an update, so it stays as written.
            numbers = [column for column in numbers if table.name(column) not in spare]
            cells |= zip(numbers, read_amounts(table, numbers, request), strict=True)
        rows = pa.array(self.rows, mask=self.rows < 0)
        return {column: each.take(rows).fill_null("") for column, each in cells.items()}


def read_sources(
    nodes: NodeTable, ids: Texts, request: Request
) -> tuple[list[Source], dict[str, Any]]:
    """Return the features file if there is one, and the node table. `ids` begin with the table's.

    Also returns those of a data set's `time`, `domain` and `masks` that they have columns for.
    """
    rows = np.pad(np.arange(len(nodes.ids)), (0, len(ids) - len(nodes.ids)), constant_values=-1)
    roles = ({} if nodes.label is None else {nodes.label: "labels"}) | {nodes.id: "ids"}
    own = Source("nodes", nodes.table, rows, roles)
    sources = [_read_file(path, nodes, ids, request) for path in [request.features] if path] + [own]
    if nodes.matrix is not None and not request.features:
        block = NamedMatrix(nodes.matrix, None).rows(rows)
        own.matrix = _selected(own.table.path, block, own.table, request)
    has_table = sources[0] is not own and sources[0].matrix is None
    found = _read_meanings(own, request, [*_MEANINGS], is_last=not has_table)
    if has_table:
        _mark_copies(sources[0], own, request)
        lacking = [flag for flag in _MEANINGS if flag not in found]
        found |= _read_meanings(sources[0], request, lacking, is_last=True)
    return sources, {"masks" if flag == "split" else flag: each for flag, each in found.items()}


def _read_meanings(
    source: Source, request: Request, flags: list[str], is_last: bool
) -> dict[str, Any]:
    """Read the columns that `flags` name. Unless `source` is the last, it need not have them."""
    table, rows, found = source.table, source.rows, dict[str, Any]()
    for flag in flags:
        wanted, meaning = request.columns_in(flag), _MEANINGS[flag]
        is_there = is_last or all(map(table.has, wanted))
        if not (wanted and is_there) or request.may_lack(flag, table):
            continue
        columns = [table.find(each, f"--{flag}") for each in wanted]
        # A number means a column only in the table for which it was recorded.
        was_in_file = request.first.named(flag, "features")
        is_other = was_in_file and flag not in request.given and any(map(is_position, wanted))
        if (is_other and source.role == "nodes") or (not is_last and source.roles.keys() & columns):
            continue
        # Where ids are years or domains, they may serve as both.
        for column in (c for c in columns if source.roles.get(c, "ids") != "ids"):
            raise UsageError(
                f"In {table.path}, {table.title(column)} cannot hold both the {meaning} and the "
                f"{source.roles[column]}. Columns count from 1; check --label and --{flag}."
            )
        source.roles = dict.fromkeys(columns, meaning) | source.roles
        request.uses.change(source.role, [c for c in columns if source.roles[c] != "ids"], flag)
        if flag == "time":
            time = read_times(table, columns[0], request)
            gap = np.datetime64("NaT", "s") if time.dtype.kind == "M" else np.nan
            found[flag] = time[rows] if rows.min() >= 0 else np.append(time, gap)[rows]
        elif flag == "domain":
            found[flag] = np.array([*table.columns[columns[0]].to_pylist(), ""])[rows]
        else:
            found[flag] = np.pad(_masks(table, columns), ((0, 0), (0, 1)))[:, rows]
    return found


def _masks(table: Table, columns: list[int]) -> Masks:
    """Read one column that names each node's part, or a mask for each of the three parts."""
    if len(columns) not in (1, 3):
        raise UsageError("--split takes one column, or three: training, validation and test masks.")
    parts, is_one = [], len(columns) == 1
    for column in columns:
        cells = table.columns[column]
        found = [matches(cells, form) for form in (_PARTS if is_one else (_TRUE, _FALSE))]
        allowed = "train, validation or test" if is_one else "true or false"
        wrong = ~np.any(found, axis=0) & ~is_missing(cells)
        table.refuse(wrong, column, f"is not {allowed}. Correct or empty it")
        parts += found if is_one else found[:1]
    return packed(parts)


def _mark_copies(file: Source, own: Source, request: Request) -> None:
    """Give the role of a column of the node table to each column of `file` that repeats it."""
    keys = [_key(file.table, column) for column in range(len(file.table.columns))]
    both = (file.rows >= 0) & (own.rows >= 0)
    are_alike = file.roles and both.any() and len(keys) == len(own.table.columns)
    for column, role in own.roles.items():
        names = {_key(own.table, column)} - {""}
        names |= {"label"} if role == "labels" and not (request.label and names) else set()
        copies = [place for place, key in enumerate(keys) if key in names]
        if are_alike:
            ours, theirs = (s.table.columns[column].take(s.rows[both]) for s in (file, own))
            copies += [column] if ours.equals(theirs) else []
        copies = [each for each in copies if each not in file.roles]
        file.roles |= dict.fromkeys(copies, role)
        request.uses.change("features", copies, UNUSED, f"it holds the {role}")


def _key(table: Table, column: int) -> str:
    """Return the `name_key` of `column`, or "" if it has no name other than a number."""
    return "" if (key := name_key(table.name(column))).isdigit() else key


def _read_file(path: Path, nodes: NodeTable, ids: Texts, request: Request) -> Source:
    content, keys = files.read_bytes(path), None
    if content.startswith((b"\x93NUMPY", b"PK")) and not is_workbook(content):
        block = NamedMatrix(read_matrix(path, io.BytesIO(content)), None)
    elif ".json" in path.suffixes or re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", content):
        text = files.decode(path, content, request.encoding_of(path, content))
        keys, block = read_json(path, text)
    else:
        table, id_ = _read_table(path, content, nodes, ids, request)
        request.uses.note("features", table, {} if id_ is None else {id_: "id"})
        if id_ is None:
            count = len(table.with_row_numbers())
            return Source("features", table, _by_position(path, count, nodes, ids, request))
        if request.feature_rows != "long" and not is_long_form(table, id_):
            table = without_repeats(table, id_, request)
            rows = _by_id(path, table.columns[id_], nodes, ids, request)
            return Source("features", table, rows, {id_: "ids"})
        request.note(f"{path.name}: each row gives one feature of one node.")
        keys, block = read_long_form(table, id_, request)
    if keys is None:
        rows = _by_position(path, block.matrix.shape[0], nodes, ids, request)
    else:
        rows = _by_id(path, keys, nodes, ids, request)
    block = _selected(path, block, nodes.table, request).rows(rows)
    return Source("features", Table(path, None, [], rows[:0]), rows, matrix=block)


def _selected(path: Path, block: NamedMatrix, nodes: Table, request: Request) -> NamedMatrix:
    """Apply `--columns` and `--ignore` to the features of a matrix or JSON file."""
    elsewhere = name_keys(nodes.names or ()) - name_keys(block.names or ())
    ignore = [n for n in request.ignore if is_position(n) or name_key(n) not in elsewhere]
    idle = [name for name in request.ignore if name not in ignore]
    if idle and not (request.prepare or request.history):
        request.note(f"--ignore had no effect on {preview(idle)}: {path.name} has the features.")
    if not block.width or (request.columns is None and not ignore):
        return block
    if block.listed and not block.names:
        raise UsageError(
            f"--columns and --ignore cannot choose among the feature numbers in {path}. Drop the "
            "option, or remove the unwanted numbers from the file."
        )
    names = block.names or [str(column + 1) for column in range(block.width)]
    header = Table(path, names, [None] * len(names), np.zeros(0, np.int64))
    chosen = [header.find(each, "--columns") for each in request.columns_in("columns")]
    ignored = {header.find(each, "--ignore") for each in ignore}
    every = range(block.width) if request.columns is None else chosen
    return block.select([column for column in every if column not in ignored])


def _by_id(path: Path, keys: Texts, nodes: NodeTable, ids: Texts, request: Request) -> Ids:
    rows, listed_nodes = positions(ids, keys).astype(np.int64), len(nodes.table)
    if 2 * np.count_nonzero(rows[:listed_nodes] < 0) > listed_nodes:
        raise DataError(
            f"{path} has no entry for most nodes. Its ids begin {preview(keys[:3].to_pylist())}, "
            f"and the nodes' {preview(ids[:3].to_pylist())}. Use the same ids, or check --id. If "
            "its rows have no ids, add --feature-rows table."
        )
    if len(absent := ids.filter(rows < 0)):
        fate = "Their features stay as they are" if request.history else "Their features are 0"
        found = f"{len(absent):,}, first {quoted(absent[0].as_py())}"
        request.note(f"Nodes not in {path.name}: {found}. {fate}.")
    if spare := len(keys) - (len(ids) - len(absent)):
        request.note(f"Unknown ids in {path.name}: {spare:,}, skipped.")
    return rows


def _by_position(path: Path, count: int, nodes: NodeTable, ids: Texts, request: Request) -> Ids:
    by_id, listed_nodes = positions(ids, counted(count)), len(nodes.table)
    choice, numbered = request.use("feature_rows"), (by_id >= 0).all()
    if choice == "long":
        raise UsageError(f"{path} is a matrix, and --feature-rows long is for a table. Drop it.")
    if choice is None and numbered and count == listed_nodes and (np.diff(by_id) < 0).any():
        raise DataError(
            f"The rows of {path} may follow the node table, or the ids 0 to {count - 1:,}, which "
            "it lists in another order. Add --feature-rows table or --feature-rows id."
        )
    if choice == "id" and not numbered:
        unknown_id = quoted(ids[int(by_id.argmin())].as_py())
        raise DataError(f"{path} has rows 0 to {count - 1:,}, and none for the id {unknown_id}.")
    if choice == "id":
        return by_id.astype(np.int64)
    if count != listed_nodes:
        raise DataError(
            f"{path} has {count:,} rows, and the node table has {listed_nodes:,} nodes. Save one "
            "row per node in table order, or add --feature-rows id if an id is a row's number."
        )
    return np.pad(np.arange(count), (0, len(ids) - count), constant_values=-1)


def _read_table(
    path: Path, content: bytes, nodes: NodeTable, ids: Texts, request: Request
) -> tuple[Table, int | None]:
    """Return the table below its header, and its id column if it has one."""
    own = [key] if (key := _key(nodes.table, nodes.id)) else []
    id_names = [*(own if request.id else []), *ID_NAMES]
    asked = [n for flag in (*_MEANINGS, "text", "categorical") for n in request.columns_in(flag)]
    known = {*id_names, *(name_key(name) for name in asked if not is_position(name))}

    def is_header(cells: list[str]) -> bool:
        return cells == nodes.table.names or not known.isdisjoint(name_keys(cells))

    def count_ids(column: int) -> int:
        return int(np.count_nonzero(positions(ids, table.columns[column]) >= 0))

    may_lack_ids = request.feature_rows in ("table", "id") or nodes.table.is_numbered
    table = read_table(path, content, "features", request, is_header, 1 if may_lack_ids else 2)
    keys = [name_key(name) for name in table.names or []]
    named = [keys.index(name) for name in (*id_names, *own) if name in keys]
    # Without a known name, the ids are first, or where the node table has them.
    is_alike = len(table.columns) == len(nodes.table.columns) and not nodes.table.is_numbered
    id_ = named[0] if named else max([nodes.id, 0] if is_alike else [0], key=count_ids)
    is_long = request.feature_rows == "long" and request.use("feature_rows")
    if may_lack_ids and not (named or is_long or count_ids(id_) == len(nodes.table)):
        has_header = table.names is None and any(map(has_word_above_numbers, table.columns))
        return table.below_header(0, request.notes) if has_header else table, None
    if table.names is None and len(table) > 1 and positions(table.columns[id_][:1], ids)[0] < 0:
        table = table.below_header(0, request.notes)
    return table, id_
