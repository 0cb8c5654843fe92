"""Read tables of edges, and look their ends up among the nodes."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from engine.data.graph import Ids, Times
from engine.data.importing.numbers import has_word_above_numbers
from engine.data.importing.request import Request
from engine.data.importing.table import Table, is_position, name_key, name_keys
from engine.data.importing.times import joined_times, read_times
from engine.data.preparation.cells import (
    Texts,
    is_empty,
    is_missing,
    matches,
    positions,
    positions_of_many,
    without_point_zero,
)
from engine.errors import DataError, UsageError, preview, quoted

Ends = NDArray[np.int32]
Pair = tuple[int, int]

_END_WORDS = {
    *(("source", "target"), ("source", "destination"), ("src", "dst"), ("src", "dest")),
    *(("src", "tgt"), ("from", "to"), ("head", "tail"), ("citing", "cited"), ("u", "v")),
    *(("node1", "node2"), ("id1", "id2"), ("nodea", "nodeb"), ("start", "end")),
    *(("origin", "destination"), ("origin", "dest"), ("sender", "receiver"), ("parent", "child")),
    *(("sender", "recipient"), ("follower", "followee"), ("caller", "callee")),
}
_MEASURES = {"date", "time", "year", "at", "valid", "lat", "lon", "lng", "port"}
_SAME_KIND = "friend|follow|manager|parent|cite|ref|neighbo|reply|contact|related|link|other"
_GROUPED = r"[0-9]{1,3}([,. '][0-9]{3})+"
_MAX_HEADER_ROWS = 5
_UNKNOWN_ADVICE = "or pass --unknown drop to skip such edges, or --unknown add to keep them"


def is_edge_header(request: Request, ids: Texts, row: list[str]) -> bool:
    """Return whether `row` is the edge table's header. `ids` are those of the nodes."""
    if named := [c for c in (request.source, request.target) if c and not is_position(c)]:
        return set(map(name_key, named)) <= name_keys(row)
    # In a graph of words or letters, `from,to` and `u,v` are edges.
    return any(min(positions(pa.array([row[a], row[b]]), ids)) < 0 for a, b in _usual_ends(row))


def _words(name: str) -> list[str]:
    """Return the words of a column's name without its `id`, as `from` and `user` in fromUserId."""
    # Neo4j writes the ends as :START_ID(Part) and :END_ID(Part).
    name = re.sub(r"^.*:((?:START|END)_ID)(\(.*\))?$", r"\1", name)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip()
    return re.sub(r"(?<=.)(node ?id|node|id)$|(?<=^node) |(?<=^id) ", "", name).split()


def _usual_ends(names: list[str]) -> list[Pair]:
    """Return the likeliest pairs of columns whose names differ as `from` and `to` do."""
    words, ranked = [_words(name) for name in names], dict[tuple[bool, bool], list[Pair]]()
    for a, own in enumerate(words):
        for first, second in _END_WORDS:
            if first in own and _MEASURES.isdisjoint(own):
                other = [second if word == first else word for word in own]
                for b in (b for b, theirs in enumerate(words) if theirs == other):
                    # Beside another pair, start and end are times, and from_city is an attribute.
                    ranked.setdefault((len(own) > 1, first == "start"), []).append((a, b))
    return ranked[min(ranked)] if ranked else []


class Edges(NamedTuple):
    """Edges as indices into `ids` of shape [2, edges], and the times of `--edge-time`."""

    ends: Ends
    ids: Texts
    times: Times | None


def read_edges(tables: Sequence[Table], ids: Texts, request: Request) -> Edges:
    """Return the edges of all `tables` among the nodes `ids`.

    With `--unknown add`, the returned ids are `ids` followed by those that only the edges name.
    """
    parts, times = [np.zeros((2, 0), np.int32)], []
    if request.may_lack("edge_time", *tables):
        request = replace(request, edge_time=None)
    for each in tables:
        table, columns = edge_rows(each, ids, request)
        lacking = np.any([is_empty(table.columns[column]) for column in columns], axis=0)
        if lacking.any():
            found = f"{lacking.sum():,}, first on {table.where(int(lacking.argmax()))}"
            request.note(f"Rows of {table.path.name} that lack an end: {found}. They are dropped.")
            table = table.filter(~lacking)
        uses = dict(zip(columns, ("source", "target"), strict=True))
        ends, ids = _look_up(table, columns, ids, request)
        kept = (ends >= 0).all(axis=0)
        parts.append(ends if kept.all() else ends[:, kept])
        if wanted := request.use("edge_time"):
            uses[time := table.find(wanted, "--edge-time")] = "edge time"
            times.append(read_times(table, time, request)[kept])
        request.uses.note("edges", table, uses)
        if len(table.columns) > len(uses):
            request.note(
                f"{table.path.name}: edges go from {table.title(columns[0])} to "
                f"{table.title(columns[1])}. The other columns, weights too, are not used."
            )
    ends = parts[1] if len(parts) == 2 else np.hstack(parts)
    return Edges(ends, ids, joined_times(times, "--edge-time") if times else None)


def edge_rows(table: Table, ids: Texts, request: Request) -> tuple[Table, Pair]:
    """Return `table` with a row for each edge, and the columns of the ends. A missing end is "".

    `ids` are those of the nodes, if they are known. A cell that is one of them is never changed.
    """
    _refuse_matrix(table)
    columns = _end_columns(table, request)
    if table.names is None:
        # Leading rows that hold neither numbers nor node ids are a header.
        first = [table.columns[column][:_MAX_HEADER_ROWS] for column in columns]
        is_edge = np.any([(positions(c, ids) >= 0) | matches(c, r"-?[\d.]+") for c in first], 0)
        row = int(is_edge.argmax()) - 1
        if not (len(ids) and is_edge.any()):
            row = 0 if has_word_above_numbers(table.columns[columns[0]]) else -1
        table = table if row < 0 else table.below_header(row, request.notes)
    table = replace(table, columns=list(table.columns))
    for column in columns:
        table = _one_id_a_cell(table, column, columns, ids, request)
        table.columns[column] = _blank_if_missing(table, column, ids, request)
    if request.use("end_ids") == "separate":
        _prefix_other_kind(table, columns, request)
    elif request.end_ids is None:
        _refuse_two_kinds(table, columns)
    return table, columns


def _refuse_matrix(table: Table) -> None:
    """Refuse a table that is named like its rows, or all 0 and 1, or square with no diagonal."""
    size = min(len(table), len(table.columns)) - 1
    if size < 3 or _usual_ends(table.names or []):
        return
    is_square, header = abs(len(table) - len(table.columns)) <= 1, table.names or table.row(0)
    diagonal = pa.array([table.cell(-place, -place) for place in range(1, size + 1)])
    if (
        (is_square and header[-size:] == table.columns[0][-size:].to_pylist())
        or (is_square and matches(diagonal, r"0?(\.0*)?").all())
        or all(matches(column[1:], r"([01](\.0*)?)?").all() for column in table.columns[1:])
    ):
        raise DataError(
            f"{table.path} is an adjacency matrix, and an edge needs a row with its two ends. List "
            "the row and the column of each cell that is not 0, as pandas' stack() does."
        )


def _end_columns(table: Table, request: Request) -> Pair:
    time = table.find(request.edge_time, "--edge-time") if request.edge_time else None
    ends: Sequence[int] = [column for column in range(len(table.columns)) if column != time]
    if (source := request.use("source")) and (target := request.use("target")):
        ends = table.find(source, "--source"), table.find(target, "--target")
    elif request.source or request.target:
        raise UsageError("Give both --source and --target, or neither.")
    elif len(usual := _usual_ends(table.names or [])) == 1:
        [ends] = usual
    if len(ends) != 2:
        first_row = f", {table.where(0)}: {preview(table.row(0), 12)}"
        shown = f": its columns are {preview(table.names, 12)}" if table.names else first_row
        raise DataError(
            f"{table.path}{shown}. It is unclear which of these {len(table.columns)} columns hold "
            "the ends of an edge. Name them, as in --source 1 --target 2."
        )
    if len({*ends, time}) < 3:
        raise UsageError(f"In {table.path}, --source, --target and --edge-time need a column each.")
    return ends[0], ends[1]


def _one_id_a_cell(table: Table, column: int, ends: Pair, ids: Texts, request: Request) -> Table:
    """Return `table` with a row for each id, if `column` lists several as in `a;b` or `[a, b]`."""
    texts = table.columns[column]
    if not (is_list := matches(texts, r"(?s)\[.*\]|.*[;|,\s].*")).any():
        return table
    is_list &= positions(texts, ids) < 0
    inner = pc.replace_substring_regex(texts.filter(is_list), r"^[\[({](.*)[\])}]$", r"\1")
    mark = next((mark for mark in ";|,\n" if pc.any(pc.match_substring(inner, mark)).as_py()), " ")
    lists = pc.split_pattern(pc.utf8_trim_whitespace(inner), mark)
    parts = pc.utf8_trim(lists.flatten(), " \t\n'\"")
    known = pa.concat_arrays([ids, pa.array([""]), *(table.columns[end] for end in ends)])
    # Names have spaces and commas too, and 1,234 is one number.
    least = 0 if mark in ";|" else len(parts) / 2
    if mark != request.detected.get("links") and (
        np.count_nonzero(positions(parts, known) >= 0) <= least or matches(inner, _GROUPED).all()
    ):
        return table
    request.detected["links"] = mark
    request.note(f"{table.path.name}: each id that {table.title(column)} lists makes an edge.")
    counts = np.ones(len(table), np.int64)
    counts[is_list] = pc.list_value_length(lists)
    rows = np.arange(len(table)).repeat(counts)
    columns = [each.take(rows) for each in table.columns]
    columns[column] = pc.replace_with_mask(columns[column], is_list[rows], parts)
    return replace(table, columns=columns, locations=table.locations[rows])


def _blank_if_missing(table: Table, column: int, ids: Texts, request: Request) -> Texts:
    """Return `column` without the marks of a missing value, such as NULL, that are no node's id."""
    texts = table.columns[column]
    if not (missing := is_missing(texts) | matches(texts, r"#[A-Z/0]+[!?]")).any():
        return texts
    missing &= positions(texts, ids) < 0
    words = missing & matches(texts, r"\pL+")
    if not len(ids) and words.any() and not matches(texts, r"[\d.]+")[~missing].all():
        if request.use("unknown") is None:
            problem = "may be an id, or a missing end"
            table.refuse(words, column, f"{problem}. Give --nodes, {_UNKNOWN_ADVICE}")
        missing &= ~words if request.unknown == "add" else True
    return pc.if_else(missing, "", texts)


def _refuse_two_kinds(table: Table, columns: Pair) -> None:
    """Refuse ends whose names suggest two kinds of node, if one number stands at both."""
    names = [" ".join(_words(table.name(column))) for column in columns]
    first, second = (set(re.findall(r"[^\W\d]{2,}", name)) for name in names)
    if not (first and second) or first & second or _usual_ends([*map(table.name, columns)]):
        return
    sources, targets = (table.columns[column] for column in columns)
    both = targets.filter(matches(targets, r"\d+(\.0)?") & (positions(targets, sources) >= 0))
    if len(both) and not re.search(_SAME_KIND, " ".join(names)):
        raise DataError(
            f"In {table.path}, {table.title(columns[0])} and {table.title(columns[1])} may be two "
            f"kinds of node, and both hold {both[0]}. Add --end-ids separate if those are two "
            "nodes, or --end-ids shared if they are one."
        )


def _prefix_other_kind(table: Table, columns: Pair, request: Request) -> None:
    """Write the ids as `item:3` at the end whose nodes the node table lacks."""
    keys = [name_key(table.name(column)) for column in columns]
    is_reversed = keys[1] == name_key(request.uses.named("nodes", "id") or "")
    end = int(request.detected.setdefault("other_end", "0" if is_reversed else "1"))
    kind = request.detected.setdefault("other_kind", table.name(columns[end]))
    column = columns[keys.index(name_key(kind)) if name_key(kind) in keys else end]
    request.note(f"{table.path.name}: the ids in {table.title(column)} get the prefix {kind}:")
    texts = table.columns[column]
    named = pc.binary_join_element_wise(kind, without_point_zero(texts), ":")
    table.columns[column] = pc.if_else(is_empty(texts), "", named)


def _look_up(table: Table, columns: Pair, ids: Texts, request: Request) -> tuple[Ends, Texts]:
    """Return the edges, in which an end that is no node is -1, and the ids that they index."""
    texts = pa.chunked_array([table.columns[column] for column in columns])
    ends = np.concatenate([positions_of_many(table.columns[column], ids) for column in columns])
    if (lost := np.flatnonzero(ends < 0)).size:
        ends[lost] = positions(without_point_zero(texts.take(lost)), without_point_zero(ids))
    if not (lost := np.flatnonzero(ends < 0)).size:
        return ends.reshape(2, -1), ids

    lost = lost[np.argsort(lost % len(table), kind="stable")]
    rows, missing_ids = lost % len(table), texts.take(lost).combine_chunks()
    distinct = pc.unique(missing_ids)
    unknown = request.use("unknown") or ("add" if request.end_ids == "separate" else None)
    if unknown is None:
        _refuse_mismatch(table, rows, missing_ids, ids, ends)
    result = f"Their edges ({len(np.unique(rows)):,}) are dropped; --unknown add keeps them"
    if unknown == "add":
        ends[lost] = len(ids) + positions(missing_ids, distinct)
        ids, result = pa.concat_arrays([ids, distinct]), "Added as unlabelled nodes"
    request.note(
        f"Unknown ids in {table.path.name}: {len(distinct):,}, first {quoted(distinct[0].as_py())} "
        f"on {table.where(rows[0])}. {result}."
    )
    return ends.reshape(2, -1), ids


def _refuse_mismatch(table: Table, rows: Ids, missing_ids: Texts, ids: Texts, ends: Ends) -> None:
    """Raise an error if the unknown ids look like a mistake rather than omitted nodes."""
    distinct = pc.unique(missing_ids).to_pylist()
    known = {normalised_id(text): text for text in ids.to_pylist()}
    text = next((each for each in distinct if normalised_id(each) in known), distinct[0])
    unused = {(str(len(ids)),): "0", ("0",): str(len(ids))}.get(tuple(distinct), "")
    if (near := known.get(normalised_id(text))) is not None:
        cause = f"but {quoted(near)} is. Spell them alike"
    elif 2 * len(np.unique(rows)) > len(table):
        begin = preview(ids[:3].to_pylist())
        cause = f"and most edges name such ids. The nodes' ids begin {begin}. Check --id"
    elif (node := pc.index(ids, unused).as_py()) >= 0 and not (ends == node).any():
        cause = f"and node {unused} has no edge. Let both files count from 0, or both from 1"
    else:
        return
    problem = f"the id {quoted(text)} is not among the nodes, {cause}, {_UNKNOWN_ADVICE}"
    raise table.error_at(rows[pc.index(missing_ids, text).as_py()], problem)


def normalised_id(text: str) -> str:
    """Return an id without what spreadsheets alter: case, leading zeros, quotes, digit grouping."""
    text = unicodedata.normalize("NFKC", text).casefold().strip("'\"“”‘’\ufeff\u200b")
    if re.fullmatch(f"{_GROUPED}|[0-9]+", text):
        return re.sub(r"\D", "", text).lstrip("0")
    return re.sub(r"^([0-9]+)[.,]0+$", lambda number: number[1].lstrip("0"), text)
