"""Choose a step for each column under `--prepare`, `--text` and `--categorical`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.importing import plain_columns as plain
from engine.data.importing.labels import alike_labels
from engine.data.importing.meanings import NodeRows
from engine.data.importing.numbers import parse_numbers, read_amounts, without_units
from engine.data.importing.request import Request
from engine.data.importing.table import Table, Texts, is_missing, preview
from engine.data.preparation import fitting
from engine.data.preparation.fitting import Kind
from engine.data.preparation.steps import Number, Step
from engine.errors import DataError, UsageError

_NAMED: dict[str, Kind] = {"text": "text", "categorical": "category"}
_WHY_LEFT_OUT = {
    "empty": "are empty",
    "id": "look like ids (--categorical or --text includes them)",
    "date": "hold dates (--time reads one)",
}


@dataclass
class Cells:
    """The columns that are kept for a preparation, by name, with a cell for each node."""

    columns: dict[str, Texts] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)

    def keep(
        self, source: NodeRows, kinds: dict[int, Kind], request: Request
    ) -> dict[int, np.ndarray]:
        """Keep the columns in `kinds`, and return the values of those that hold numbers."""
        table, rows = source.table, source.rows
        numeric = [column for column, kind in kinds.items() if kind == "number"]
        values = dict(
            zip(numeric, read_amounts(table, numeric, request, plain.ADVICE), strict=True)
        )
        for column in kinds:
            if (name := table.name(column)) in self.columns:
                raise DataError(
                    f"Two columns are named {name!r}, the second in {table.path}. Rename one, or "
                    "leave it out with --ignore."
                )
            cells = table.columns[column]
            if column in values:
                may_lack = request.prepare or request.fill is not None
                known = np.where(np.isnan(values[column]) & may_lack, 0, values[column])
                plain.refuse_gaps(table, column, known)
                cells = _with_decimal_point(cells, values[column])
            self.columns[name] = cells.take(pa.array(rows, mask=rows < 0)).fill_null("")
        return values

    def fit(
        self,
        role: str,
        source: NodeRows,
        kinds: dict[int, Kind],
        request: Request,
        notes: list[str],
    ) -> None:
        """Keep the columns in `kinds`, and fit a step to each that can give features."""
        table, values = source.table, self.keep(source, kinds, request)
        left_out: dict[str, list[str]] = {}
        for column, kind in kinds.items():
            name = table.name(column)
            step: Step | None = None
            if kind == "number":
                has_gaps = np.isnan(values[column]).any()
                fill = request.use("fill") if has_gaps else request.fill
                step = (
                    fitting.fit_number(name, values[column], fill)
                    if request.prepare
                    else _unscaled(name, fill, source)
                )
            elif kind == "category":
                step = fitting.fit_category(name, self.columns[name])
                notes += alike_labels(step.values, f"Values of {name!r}", "categories")
            elif kind == "text":
                step = fitting.fit_text(name, self.columns[name], request.use("encoder"))
            else:
                left_out.setdefault(_WHY_LEFT_OUT[kind], []).append(name)
            if step:
                self.steps.append(step)
                request.uses.change(role, {column: step.summary()})
        plain.note_left_out(left_out, notes)


def _unscaled(name: str, fill: float | None, source: NodeRows) -> Number:
    """Return the step that takes numbers as they are. A node without a row gets zero."""
    return Number(column=name, fill=0 if fill is None and source.rows.min() < 0 else fill)


def named_kinds(sources: Sequence[NodeRows], request: Request) -> list[dict[int, Kind]]:
    """Return each source's columns in `--text` and `--categorical`. The last is asked first."""
    kinds: list[dict[int, Kind]] = [{} for _ in sources]
    for flag, kind in _NAMED.items():
        for wanted in getattr(request, flag):
            at = max((n for n, each in enumerate(sources) if each.table.has(wanted)), default=0)
            table, roles, *_ = sources[at]
            [column] = plain.refuse_roles(
                table, [table.find(wanted, f"--{flag}")], roles, f"--{flag}"
            )
            ignored = [table.find(each, "--ignore") for each in request.ignore if table.has(each)]
            if kinds[at].setdefault(column, kind) != kind or column in ignored:
                raise UsageError(
                    f"Give {table.title(column)} to just one of --text, --categorical and --ignore."
                )
    return kinds


def chosen_kinds(
    table: Table, free: Iterable[int], request: Request, notes: list[str]
) -> dict[int, Kind]:
    """Return what `--prepare` takes each of the columns `free` to hold."""
    kinds, left_out = dict[int, Kind](), dict[str, list[str]]()
    for column in free:
        cells, is_asked = table.columns[column], request.columns is not None
        if not is_asked and (reason := plain.why_never(table, column)):
            left_out.setdefault(reason, []).append(table.name(column))
            continue
        kind = fitting.kind_of(cells)
        if kind != "empty" and not is_asked and plain.is_named_like_ids(table, column):
            # An id that many nodes share, such as brand_id, names a category.
            known = cells.filter(pa.array(~is_missing(cells)))
            kind = "category" if 2 * len(pc.unique(known)) <= len(known) else "id"
        kinds[column] = "category" if is_asked and kind in ("id", "date") else kind
    plain.note_left_out(left_out, notes)
    return kinds


def offer(table: Table, columns: Iterable[int], request: Request) -> list[str]:
    """Return a note on what `--prepare` would make of the unused `columns`."""
    kinds = chosen_kinds(table, columns, request, [])
    words = {"text": "text", "category": "categories", "number": "numbers"}
    found = {w: [table.name(c) for c in kinds if kinds[c] == kind] for kind, w in words.items()}
    parts = [f"{preview(names)} as {word}" for word, names in found.items() if names]
    return [f"--prepare would add {'; '.join(parts)}."] if parts else []


def _with_decimal_point(cells: Texts, values: np.ndarray) -> Texts:
    """Rewrite the cells that would not give `values` if their decimal mark were a point."""
    read, _ = parse_numbers(without_units(cells), "point")
    if not (differs := (read != values) & ~np.isnan(values)).any():
        return cells
    return pc.if_else(pa.array(differs), pa.array(values).cast(pa.string()), cells)
