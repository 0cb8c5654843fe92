"""Decide which columns of an import become features, and fit their preparation."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data import feature_checks as checks
from engine.data.graph import UNLABELLED, Dataset, Features, Graph, Ids, canonical, dense
from engine.data.importing.column_kinds import choose_kinds, is_code
from engine.data.importing.request import Request
from engine.data.importing.schema import FEATURE, LISTS, UNUSED
from engine.data.importing.sources import Source
from engine.data.importing.table import NamedMatrix, name_key
from engine.data.importing.transforming import read_cells, read_plain
from engine.data.preparation.amounts import amounts
from engine.data.preparation.cells import Mask, Texts, is_missing, positions, preview
from engine.data.preparation.steps import (
    Preparation,
    Step,
    category_numbers,
    fit_category,
    fit_number,
    fit_text,
)
from engine.errors import DataError

_BINS, _BESIDE_TEXT, _COMPARED_ROWS = 8, 0.7, 100
_GIVES_AWAY = "it gives away the class; --columns includes it"
_UNRELATED = "it says nothing of the class; --columns includes it"


class _Column(NamedTuple):
    """A column that is to be prepared, with a cell for each node."""

    name: str
    kind: str
    cells: Texts

    def values(self, rows: Ids | None = None) -> np.ndarray:
        """Return the numbers in `rows`, or else a number for each distinct cell. A gap is NaN."""
        cells = self.cells if rows is None else self.cells.take(rows)
        if self.kind == "number":
            return amounts(cells)
        return np.where((numbers := category_numbers(cells)) < 0, np.nan, numbers)

    def sampled(self, labels: Ids) -> tuple[Features, Ids]:
        """Return the column's features and the labels in some labelled rows, without copies."""
        rows = checks.sample(labels != UNLABELLED)
        if self.kind != "text":
            bins = _BINS if self.kind == "number" else None
            return checks.one_hot(self.values(rows), bins), labels[rows]
        cells = self.cells.take(rows)
        rows = rows[positions(cells, cells) == np.arange(len(rows))]
        cells = self.cells.take(rows)
        return fit_text(self.name, cells, None).apply(cells), labels[rows]


def fit(sources: list[Source], labels: Ids, request: Request) -> Preparation | None:
    """Set the `kinds` of `sources`, note each column's use, and return how some are prepared."""
    columns, origins = list[_Column](), dict[str, tuple[Source, int]]()
    places, asked, seen = dict[str, int](), set[str](), set[str]()

    def leave_out(source: Source, column: int, why: str) -> None:
        del source.kinds[column]
        request.uses.change(source.role, [column], UNUSED, why)

    for source in sources:
        named, table = choose_kinds(source, sources, request, seen), source.table
        has_row = (source.rows >= 0) & (sources[-1].rows >= 0)
        block, plain = read_plain(source, replace(request, notes=[])), source.of_kind("plain")
        leaks = _leaks(block, labels, has_row, sources[-1]) if request.columns is None else {}
        for place, why in leaks.items():
            if source.matrix is None:
                leave_out(source, plain[place], why)
            else:
                request.notes.append(f"Feature {block.title(place)} is left out: {why}.")
        block, plain = block.without([*leaks]), source.of_kind("plain")
        if source.matrix is not None:
            source.matrix = block
        for place in checks.too_large(block.matrix) if plain else ():
            source.kinds[plain[place]], places[table.name(plain[place])] = "number", place
        request.uses.change(source.role, source.of_kind("plain"), FEATURE)
        request.uses.change(source.role, source.of_kind("list"), LISTS)
        for place, cells in read_cells(source, request).items():
            column = _Column(table.name(place), source.kinds[place], cells)
            if column.name in origins:
                problem = f"Two columns are named {column.name!r}, the second in {table.path}"
                raise DataError(f"{problem}. Rename one, or leave it out with --ignore.")
            # What --prepare did not choose is kept whatever it says of the labels.
            if place in named or request.columns is not None or not request.prepare:
                asked.add(column.name)
            leak = column.name not in asked and _leak_in(column, labels, has_row, sources[-1])
            if leak or (column.kind == "number" and is_missing(cells).all()):
                leave_out(source, place, leak or "it is empty")
            else:
                columns.append(column)
                origins[column.name] = source, place
        seen |= {name_key(table.name(column)) for column in source.kinds}
    spare = {c.name: c.kind for c in _unrelated(columns, labels, asked)}
    steps = _weighted([_step(each, request) for each in columns if each.name not in spare])
    uses = dict.fromkeys(spare, UNUSED) | {step.column: step.summary() for step in steps}
    for name, (source, place) in origins.items():
        request.uses.change(source.role, [place], uses[name], _UNRELATED if name in spare else "")
    scaled = [places[name] for name in origins] if origins.keys() == places.keys() else []
    return Preparation(steps=steps, spare=spare, places=scaled) if steps else None


def with_related_columns(dataset: Dataset, request: Request) -> Dataset:
    """Return `dataset` with the columns that were left out, and now tell its classes apart."""
    if not (dataset.preparation or {}).get("spare"):
        return dataset
    old, columns = Preparation(**dataset.preparation or {}), list[_Column]()
    for name, kind in old.kinds.items():
        cells = dataset.cells[name].combine_chunks()
        # The cells of a column that gave no feature were not checked.
        cells = pc.if_else(np.isnan(amounts(cells)), "", cells) if kind == "number" else cells
        columns.append(_Column(name, kind, cells))
    spare = {each.name: each.kind for each in _unrelated(columns, dataset.labels, old.columns)}
    if not (back := [each for each in columns if each.name in old.spare.keys() - spare]):
        return dataset
    request.notes.append(
        f"The columns {preview([each.name for each in back])} said nothing of the earlier classes, "
        "and are features from now on. A new run uses them, and `ngil continue` does not."
    )
    steps = _weighted([*old.steps, *(_step(each, request) for each in back)])
    new = old.model_copy(update={"steps": steps, "spare": spare})
    cells = pa.table({each.name: each.cells for each in columns})
    features = canonical(new.apply(dataset.graph.features[:, : new.given], cells))
    names = new.names((dataset.feature_names or [])[: new.given])
    dataset = replace(dataset, feature_names=names, preparation=new.model_dump(), cells=cells)
    return replace(dataset, graph=Graph(dataset.graph.adjacency, features))


def _leaks(block: NamedMatrix, labels: Ids, has_row: Mask, own: Source) -> dict[int, str]:
    """Return the columns of `block` that must not be features, each with the reason."""
    if block.listed or not block.width:
        return {}
    codes = [place for place, name in enumerate(block.names or ()) if is_code(name)]
    found = dict.fromkeys(checks.giving_away(block.matrix, labels, has_row, codes), _GIVES_AWAY)
    for column, role in own.roles.items():
        rows = checks.sample(has_row & ((labels != UNLABELLED) | (role != "labels")))
        values = amounts(own.table.columns[column].take(rows := rows[:_COMPARED_ROWS]))
        is_equal = dense(block.matrix[rows]) == values.astype(np.float32)[:, None]
        if checks.is_unlikely(values, block.width):
            why = f"it equals the {role}; --columns includes it"
            found |= dict.fromkeys(np.flatnonzero(is_equal.all(axis=0)).tolist(), why)
    return found


def _leak_in(column: _Column, labels: Ids, has_row: Mask, own: Source) -> str | None:
    if column.kind == "text":
        others = checks.sample(has_row & (labels == UNLABELLED))
        is_suspect = len(others) and labels.max() >= 0 and checks.is_unknown(column.values(others))
        leaks = is_suspect and checks.is_nearly_perfect(*column.sampled(labels), columns=1)
        return _GIVES_AWAY if leaks else None
    values = column.values()[:, None].astype(np.float32)
    if column.kind == "category":
        return _GIVES_AWAY if checks.giving_away(values, labels, has_row, [0]) else None
    return _leaks(NamedMatrix(values, [column.name]), labels, has_row, own).get(0)


def _unrelated(columns: list[_Column], labels: Ids, asked: Collection[str]) -> list[_Column]:
    """Return the columns that would only drown one that tells the classes apart."""
    if len(columns) < 2 or all(each.name in asked for each in columns) or labels.max() < 1:
        return []
    relations = [checks.relation(*each.sampled(labels)) for each in columns]
    rows = checks.sample(labels != UNLABELLED)
    values = np.column_stack([each.values(rows) for each in columns])
    found = (columns[place] for place in checks.unrelated(relations, values, labels[rows]))
    return [each for each in found if each.name not in asked]


def _step(column: _Column, request: Request) -> Step:
    name, kind, cells = column
    if kind == "text":
        return fit_text(name, cells, request.use("encoder"))
    if kind == "category":
        return fit_category(name, cells)
    return fit_number(name, cells, request.use("fill") if is_missing(cells).any() else request.fill)


def _weighted(steps: list[Step]) -> list[Step]:
    """A text's length of 1 is spread over all its words, so the other steps share a smaller one."""
    others = [step.column for step in steps if step.kind in ("number", "category")]
    weight = _BESIDE_TEXT / len(others) ** 0.5 if 0 < len(others) < len(steps) else 1
    return [s.model_copy(update={"weight": weight}) if s.column in others else s for s in steps]
