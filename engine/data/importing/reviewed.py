"""Read a table of predictions after a person has reviewed it. The model's guesses are no labels."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.feature_checks import Caution
from engine.data.importing.cells import Mask, Texts, as_mask, is_missing, matches
from engine.data.importing.edges import normalised_id
from engine.data.importing.nodes import id_column
from engine.data.importing.request import Request
from engine.data.importing.table import Table, is_position, preview, quoted
from engine.errors import DataError, UsageError

GUESS, CHECKED = "ngil_guess", "checked"
"""The columns for a copy of the predicted label, and for a person's mark."""
_OF_PREDICTIONS = re.compile(
    rf"{GUESS}|{CHECKED}|(calibrated_)?confidence|true_label|task|split|unknown|p\(.*\)"
    r"|top_features|top_neighbours",
    re.DOTALL | re.IGNORECASE,
)
_TELLING = (
    {GUESS},
    {"calibrated_confidence"},
    {"label", "true_label", "confidence"},
    {"label", "true_label", "task", "split"},
)
_YES, _NO = r"(?i)x|y|yes|ok|true|1(\.0)?|✓", r"(?i)n|no|false|0(\.0)?"
_ESCAPED_FORMULA = re.compile(r"^'(?='*\s*[-+=@])")
_ESCAPED_CONTROL = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|r)")


def reviewed(
    table: Table, request: Request, ids: Sequence[str], classes: Sequence[str], notes: list[str]
) -> Table:
    """Return a table from `ngil predict` with only a person's labels, and any other as it is.

    Its other columns go, as a graph may have a `split` or a `task` of its own. Ids and labels get
    the spelling that they have in the graph's `ids` and `classes`.
    """
    if not _holds_predictions(names := table.names or []):
        return table
    columns, label = list(table.columns), None
    if request.label and table.has(request.label):
        label = table.find(request.label, "--label")
        if is_position(request.label) and names[label] != "label":
            raise UsageError(f"{table.path} holds predictions. Give --label a column's name.")
        # The guesses are in `label`, unless that was renamed. Any other column is a person's own.
        is_renamed = "label" not in names and names[label] != "true_label"
        if is_renamed or names[label] in ("label", GUESS):
            columns[label] = _confirmed(table, label, classes, notes)
        else:
            columns[label] = _restored(columns[label], classes)
    if request.id is None or table.has(request.id):
        id_ = id_column(table, request)
        columns[id_] = _restored(columns[id_], ids)
    kept = [c for c, name in enumerate(names) if c == label or not _OF_PREDICTIONS.fullmatch(name)]
    kept_names, kept_columns = [names[c] for c in kept], [columns[c] for c in kept]
    typed = frozenset(place for place, column in enumerate(kept) if column in table.typed)
    return replace(table, names=kept_names, columns=kept_columns, typed=typed, is_reviewed=True)


def _holds_predictions(names: list[str]) -> bool:
    """Return whether `names` are those that `ngil predict` writes, of which some may be deleted."""
    is_all_ours = all(name in ("id", "label") or _OF_PREDICTIONS.fullmatch(name) for name in names)
    is_guessed = is_all_ours and {"label", "confidence"} <= {*names}
    return is_guessed or any(telling <= {*names} for telling in _TELLING)


def _confirmed(table: Table, label: int, classes: Sequence[str], notes: list[str]) -> Texts:
    """Return the labels that were changed or marked as checked, and "" for the others."""
    if not (table.has(GUESS) or table.has(CHECKED)):
        raise DataError(
            f"{table.path} holds a model's guesses, and does not show which a person has changed. "
            f"Add a column named {CHECKED}, with an x in each row whose label is right. If it "
            "is not from `ngil predict`, rename its column of confidence."
        )
    labels = guesses = _restored(table.columns[label], classes)
    if table.has(GUESS):
        guesses = _restored(table.columns[table.find(GUESS, "--nodes")], classes)
    is_confirmed = as_mask(pc.not_equal(labels, guesses)) | _marks(table)
    if others := np.count_nonzero(~is_confirmed):
        notes.append(
            f"Rows of {table.path.name} that still hold a guess: {others:,}, not taken as labels. "
            f"An x in the column {CHECKED} confirms one."
        )
    labels = pc.if_else(pa.array(is_confirmed), labels, "")
    # A person may type a new class, but the model has guessed none.
    guessed = set(pc.unique(guesses).to_pylist()) if classes else set()
    new = sorted(set(pc.unique(labels).to_pylist()) - {*classes, ""})
    if altered := [each for each in new if each in guessed]:
        text = f"The graph has no class {preview(altered)}. A spreadsheet may have altered it"
        notes.append(Caution(f"{text}, which `ngil predict --output FILE.xlsx` prevents."))
    return labels


def _marks(table: Table) -> Mask:
    if not table.has(CHECKED):
        return np.zeros(len(table), bool)
    cells = table.columns[table.find(CHECKED, "--nodes")]
    is_checked = matches(cells, _YES)
    if (unclear := ~(is_checked | matches(cells, _NO) | is_missing(cells))).any():
        row = int(unclear.argmax())
        raise table.error_at(
            row, f"{CHECKED} is {quoted(cells[row].as_py())}. Write x, or leave it empty"
        )
    return is_checked


def _restored(cells: Texts, known: Sequence[str]) -> Texts:
    """Return `cells` without the escapes of CSV output, and spelt as the `known` text that fits.

    A spreadsheet saves 007 as 7, and true as TRUE.
    """
    exact, spellings = set(known), defaultdict(list)
    for text in known:
        spellings[normalised_id(text)].append(text)

    def original(cell: str) -> str:
        text = _ESCAPED_FORMULA.sub("", cell)
        if not text or text in exact:
            return text
        raw = _ESCAPED_CONTROL.sub(lambda found: found[0].encode().decode("unicode_escape"), text)
        fitting = spellings.get(normalised_id(raw), [])
        return fitting[0] if len(fitting) == 1 else text

    encoded = cells.dictionary_encode()
    originals = pa.array(map(original, encoded.dictionary.to_pylist()), pa.string())
    return originals.take(encoded.indices)
