"""Read a table of predictions after a person has reviewed it. The model's guesses are no labels."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.feature_checks import Caution
from engine.data.guesses import recall
from engine.data.importing.edges import normalised_id
from engine.data.importing.nodes import id_column
from engine.data.importing.request import Request
from engine.data.importing.table import Table, is_position, name_key
from engine.data.preparation.cells import Mask, Texts, as_mask, is_missing, matches, positions
from engine.errors import DataError, UsageError, preview

GUESS, CHECKED = "ngil_guess", "checked"
"""The columns for a copy of the predicted label, and for a person's mark."""
_OWN, _HEADER_BYTES = " (own)", 2**16
_OF_PREDICTIONS = re.compile(
    rf"{GUESS}|{CHECKED}|(calibrated_)?confidence|true_label|task|split|unknown|p\(.*\)"
    r"|top_features|top_neighbours",
    re.DOTALL | re.IGNORECASE,
)
_TELLING = (
    {GUESS},
    {"calibrated_confidence"},
    {"label", "confidence", CHECKED},
    {"label", "true_label", "confidence"},
    {"label", "true_label", "task", "split"},
)
_YES, _NO = r"(?i)x|y|yes|ok|true|1(\.0)?|✓|✔", r"(?i)n|no|false|0(\.0)?"
_ESCAPED_FORMULA = re.compile(r"^'(?='*\s*[-+=@])")
_ESCAPED_CONTROL = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|r)")


def heading_in_sheet(name: str) -> str:
    """Return what a row's own column is called in a sheet, where it must not pass for ngil's."""
    is_taken = name_key(name) in ("id", "label") or _OF_PREDICTIONS.fullmatch(name)
    return name + _OWN if is_taken or name.endswith(_OWN) else name


def holds_predictions(names: Sequence[str], request: Request) -> bool:
    """Return whether `names` are those that `ngil predict` writes, of which some may be deleted.

    In an update, a column that the graph never had is sign enough.
    """
    is_all_ours = all(name in ("id", "label") or _OF_PREDICTIONS.fullmatch(name) for name in names)
    signs = {"confidence"} if is_all_ours else set()
    if request.history and request.is_kept and "id" in names:
        signs |= {"confidence", CHECKED} - {each.column for each in request.first.columns}
    is_guessed = "label" in names and bool(signs & {*names})
    return is_guessed or any(telling <= {*names} for telling in _TELLING)


def as_written(content: bytes, request: Request) -> Request:
    """Return the request for a file. One from `ngil predict` has not the form of the graph's."""
    header = content[:_HEADER_BYTES].partition(b"\n")[0].decode("utf-8-sig", "replace")
    if request.history and holds_predictions(
        re.split(r'\s*"?[,;\t]"?\s*', header.strip('"\r ')), request
    ):
        request = replace(request, separator=None)
        with suppress(UnicodeDecodeError):
            content.decode()
            return replace(request, encoding="utf-8-sig")
    return request


def reviewed(table: Table, request: Request) -> Table:
    """Return a table from `ngil predict` with only a person's labels, and any other as it is.

    Its other columns go, as a graph may have a `split` or a `task` of its own. Ids and labels get
    the spelling that they have in the graph.
    """
    if not holds_predictions(names := table.names or [], request):
        return table
    notes, graph = request.notes, request.history
    ids, classes = (graph.ids, graph.class_names) if graph else ([], [])
    table, id_, label = replace(table, columns=list(table.columns), is_reviewed=True), None, None
    if request.id is None or table.has(request.id):
        id_ = id_column(table, request)
        table.columns[id_] = _restored(table.columns[id_], ids)
    if request.label and table.has(request.label):
        label = table.find(request.label, "--label")
        if is_position(request.label) and names[label] != "label":
            raise UsageError(f"{table.path} holds predictions. Give --label a column's name.")
        table.columns[label] = _restored(table.columns[label], classes)
        # The guesses are in `label`, unless that was renamed. Any other column is a person's own.
        is_renamed = "label" not in names and names[label] != "true_label"
        if is_renamed or names[label] in ("label", GUESS):
            table.columns[label] = _confirmed(table, id_ or 0, label, classes, notes)
    kept = [c for c, name in enumerate(names) if c == label or not _OF_PREDICTIONS.fullmatch(name)]
    if id_ is not None and {GUESS, "true_label"}.isdisjoint(names):
        is_old = positions(table.columns[id_], pa.array(ids, pa.string())) >= 0
        # A sheet shows the cells of known nodes only to be read. The graph's may be newer.
        if is_old.mean() >= 0.5:
            if lost := table.filter(~is_old).columns[id_].to_pylist():
                notes.append(Caution(f"The graph has no node {preview(lost)}, so it is left out."))
            table, kept = table.filter(is_old), [c for c in kept if c in (id_, label)]
    return replace(
        table,
        names=[names[column].removesuffix(_OWN) for column in kept],
        columns=[table.columns[column] for column in kept],
        typed=frozenset(place for place, column in enumerate(kept) if column in table.typed),
    )


def _confirmed(
    table: Table, id_: int, label: int, classes: Sequence[str], notes: list[str]
) -> Texts:
    """Return the labels that were changed or marked as checked, and "" for the others."""
    labels, is_checked = table.columns[label], _marks(table)
    is_known = is_changed = np.zeros(len(table), bool)
    if table.has(GUESS):
        guesses = _restored(table.columns[table.find(GUESS, "--nodes")], classes)
        is_known, is_changed = ~is_known, as_mask(pc.not_equal(labels, guesses))
    elif table.has("confidence"):
        columns = id_, table.find("confidence", "--nodes"), label
        is_known, is_changed = recall(*(table.columns[each].to_pylist() for each in columns))
    if not (is_known.any() or table.has(CHECKED)):
        raise DataError(
            f"{table.path} holds a model's guesses, and does not show which a person has changed. "
            f"Add a column named {CHECKED}, with an x in each row whose label is right. If it "
            "is not from `ngil predict`, rename its column of confidence."
        )
    if unclear := np.count_nonzero(~is_known & ~is_checked):
        text = (
            f"In {unclear:,} rows of {table.path.name} a correction cannot be told from a guess, "
            f"as their confidence is not one that ngil wrote here. They need an x in {CHECKED}."
        )
        notes.append(Caution(text))
    if others := np.count_nonzero(is_known & ~is_changed & ~is_checked):
        notes.append(
            f"Rows of {table.path.name} that still hold a guess: {others:,}, not taken as labels. "
            f"An x in the column {CHECKED} confirms one."
        )
    labels = pc.if_else(pa.array(is_changed | is_checked), labels, "")
    new = sorted(set(pc.unique(labels).to_pylist()) - {*classes, ""}) if classes else []
    # A person may type a new class, but a spreadsheet makes 2-Jan of 1-2, and BÃ¼ro of Büro.
    altered = [each for each in new if re.search(r"\d", each) or not each.isascii()]
    if altered and table.separator:
        text = f"The graph has no class {preview(altered)}. A spreadsheet may have altered it."
        notes.append(Caution(text))
    return labels


def _marks(table: Table) -> Mask:
    if not table.has(CHECKED):
        return np.zeros(len(table), bool)
    cells = table.columns[column := table.find(CHECKED, "--nodes")]
    is_checked = matches(cells, _YES)
    is_unclear = ~(is_checked | matches(cells, _NO) | is_missing(cells))
    table.refuse(is_unclear, column, "is no mark. Write x, or leave it empty")
    return is_checked


def _restored(cells: Texts, known: Sequence[str]) -> Texts:
    """Return `cells` without the escapes of CSV output, and spelt as the `known` text that fits.

    A spreadsheet saves 007 as 7, and true as TRUE.
    """
    encoded = cells.dictionary_encode()
    distinct = [_ESCAPED_FORMULA.sub("", cell) for cell in encoded.dictionary.to_pylist()]
    exact, spellings = set(known), defaultdict(list)
    for text in () if exact.issuperset(distinct) else known:
        spellings[normalised_id(text)].append(text)

    def original(text: str) -> str:
        if not text or text in exact:
            return text
        raw = _ESCAPED_CONTROL.sub(lambda found: found[0].encode().decode("unicode_escape"), text)
        fitting = spellings.get(normalised_id(raw), [])
        return fitting[0] if len(fitting) == 1 else text

    return pa.array(map(original, distinct), pa.string()).take(encoded.indices)
