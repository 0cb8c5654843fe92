"""Choose the feature columns of a table, and read those that are taken as they are."""

import re
from collections.abc import Sequence

import numpy as np

from engine.data.importing.formats.graphs import GRAPH_NODE
from engine.data.importing.lists import holds_lists
from engine.data.importing.matrix import NamedMatrix
from engine.data.importing.numbers import is_numeric, read_numbers
from engine.data.importing.request import Request
from engine.data.importing.table import Table, is_missing, name_key, preview, quoted
from engine.errors import UsageError

ADVICE = "Correct it, or leave the column out with --ignore"
_NAMES_OF_IDS = r"(?i:(.*[\W_])?(id|index)|unnamed: \d+|__index_level_\d+__|)|.*[a-z](Id|ID)"
_PART = "(train(ing)?|val(id(ation)?)?|test)"
_KEYS_OF_SPLITS = rf"(is{_PART}|{_PART}(masks?|set|split)|mask{_PART}|split|k?fold)\d*"
_LOOK_LIKE_IDS = "look like ids (--columns includes them)"


def chosen_columns(table: Table, roles: dict[int, str], request: Request) -> list[int]:
    """Return the columns in `--columns`, or else all without a role, less those in `--ignore`."""
    ignored = {table.find(column, "--ignore") for column in request.ignore}
    if request.columns is None:
        return [c for c in range(len(table.columns)) if c not in ignored and c not in roles]
    named = (table.find(column, "--columns") for column in request.columns)
    return refuse_roles(table, [c for c in named if c not in ignored], roles, "--columns")


def refuse_roles(table: Table, columns: list[int], roles: dict[int, str], flag: str) -> list[int]:
    """Return `columns`, unless one of them holds the ids, the labels or the split."""
    if clash := [c for c in columns if roles.get(c, "times") not in ("times", "domains")]:
        raise UsageError(
            f"In {table.path}, {table.title(clash[0])} holds the {roles[clash[0]]}. "
            f"Take it out of {flag}."
        )
    return columns


def is_named_like_ids(table: Table, column: int) -> bool:
    """Return whether `column` has a name such as `user_id`, or none in a table with a header."""
    name = table.names[column] if table.names else str(column + 1)
    return re.fullmatch(rf"({_NAMES_OF_IDS})(:(int|long|string|ID))?", name) is not None


def why_never(table: Table, column: int) -> str | None:
    """Return why `column` is no feature whatever it holds, if its name says so."""
    name = table.name(column)
    if re.fullmatch(_KEYS_OF_SPLITS, name_key(re.sub(r":(boolean|int|string)$", "", name))):
        return "look like a split (--split reads it, and --columns includes them)"
    return "are marked :IGNORE" if name.endswith(":IGNORE") else None


def usable_as_they_are(
    table: Table, free: Sequence[int], request: Request, notes: list[str]
) -> list[int]:
    """Return those of the columns `free` that hold numbers or lists, and are not ids or splits."""
    chosen, left_out = list[int](), dict[str, list[str]]()
    for column in free:
        cells = table.columns[column]
        if reason := why_never(table, column):
            pass
        elif not (is_numeric(cells) or holds_lists(cells)):
            reason = "hold no numbers"
        elif is_named_like_ids(table, column):
            reason = _LOOK_LIKE_IDS
        # In a graph file it is usual for an attribute to belong to one kind of node.
        elif table.unit == GRAPH_NODE and request.fill is None and is_missing(cells).any():
            reason = "some nodes lack (--fill 0 includes them)"
        else:
            chosen.append(column)
            continue
        left_out.setdefault(reason, []).append(
            table.names[column] if table.names else str(column + 1)
        )
    note_left_out(left_out, notes)
    return chosen


def note_left_out(left_out: dict[str, list[str]], notes: list[str]) -> None:
    """Add a note for each reason in `left_out`, with the names of its columns."""
    for reason, names in left_out.items():
        notes.append(f"Not features: the columns that {reason}: {preview(names)}.")


def read_plain(table: Table, chosen: list[int], request: Request, notes: list[str]) -> NamedMatrix:
    """Return the numbers in the columns `chosen`, with `--fill` in their gaps."""
    matrix, filled = np.empty((len(table), len(chosen)), np.float32, order="F"), 0
    for place, values in enumerate(read_numbers(table, chosen, request, ADVICE)):
        if request.fill is not None:
            filled += int((gaps := np.isnan(values)).sum())
            values = np.where(gaps, request.fill, values)
        refuse_gaps(table, chosen[place], values)
        matrix[:, place] = values
    if filled:
        notes.append(f"Missing feature values: {filled:,}, filled with {request.use('fill'):g}.")
    names = [table.names[column] for column in chosen] if table.names else None
    return NamedMatrix(matrix, names, numbers=np.array(chosen, np.int64) + 1)


def refuse_gaps(table: Table, column: int, values: np.ndarray) -> None:
    """Raise an error for the first of a column's `values` that is NaN or too large for float32."""
    if (wrong := ~(np.abs(values) <= np.finfo(np.float32).max)).any():
        row = int(wrong.argmax())
        is_gap = np.isnan(values[row])
        raise table.error_at(
            row,
            f"{quoted(table.cell(row, column))} in {table.title(column)} is missing, NaN or too "
            f"large. {'Add --fill 0 or --prepare to fill such gaps' if is_gap else 'Scale it'}, "
            "or skip the column with --ignore",
        )
