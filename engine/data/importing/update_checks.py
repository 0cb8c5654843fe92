"""Find what in an update is more likely a mistake than meant. A `Caution` makes it ask first."""

import shlex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from engine.data.feature_checks import Caution
from engine.data.graph import Dataset
from engine.data.importing.edges import normalised_id
from engine.data.importing.request import Request
from engine.data.importing.schema import LEEWAY, LEEWAY_OF_NEW_CLASSES, checked_cells
from engine.data.importing.sources import Source
from engine.data.importing.table import name_key
from engine.data.preparation.cells import Mask, Texts, as_mask, is_missing, matches, positions
from engine.errors import DataError, preview, quoted

_MOST_MISSING, _MOST_REMOVED, _MOST_CORRECTED = 0.1, 0.5, 0.1


def refuse_unusual_cells(
    before: Dataset, now: Dataset, is_new: Mask, sources: list[Source], request: Request
) -> None:
    """Refuse cells that are unlike their column's usual ones. Accepted ones become usual."""
    usual, fill = request.first.usual, request.fill
    plain = {s.table.name(c): s.table.columns[c] for s in sources for c in s.of_kind("plain")}

    def check(name: str, cells: Texts, leeway: float) -> None:
        # In a column without gaps, what looks like one is a true value that equals --fill.
        if fill is not None and name in plain and not is_missing(plain[name]).any():
            cells = cells.filter(~is_missing(cells))
        if name in usual and len(cells) and (change := usual[name].change_in(cells, leeway)):
            if name_key(name) not in map(name_key, request.use("accept")):
                raise DataError(
                    f"In {sources[-1].table.path}, the column {quoted(name)} {change}. Correct it, "
                    f"or add --accept {shlex.quote(name)} to take it as it is."
                )
            usual[name] = usual[name].widened(cells)

    if len(new := np.flatnonzero(is_new)):
        are_of_new_classes = np.mean(now.labels[new] >= len(before.class_names)) > 0.5
        for name, (cells, _) in checked_cells(now, new, fill).items():
            check(name, cells, LEEWAY_OF_NEW_CLASSES if are_of_new_classes else LEEWAY)
    if len(old := np.flatnonzero(~is_new)):
        was = checked_cells(before, old, fill)
        for name, (cells, _) in checked_cells(now, old, fill).items():
            is_changed = as_mask(pc.not_equal(cells, was[name][0]))
            # A few cells that were emptied, among many rows, do not make an empty column.
            is_changed &= ~is_missing(cells) | (is_changed.mean() > 0.5)
            check(name, cells.filter(is_changed), LEEWAY)


def notes_on_ids(known: Texts, listed: Texts, removed: Texts) -> list[str]:
    """Compare the ids of an update's nodes with the graph's. Refuse them if most are misspelt."""
    is_new = positions(listed, known) < 0
    absent = known.filter(positions(known, listed) < 0)
    notes: list[str] = []
    if is_new.any():
        spelling = {normalised_id(each): each for each in absent.to_pylist()}
        new = listed.filter(is_new).to_pylist()
        if alike := [each for each in new if normalised_id(each) in spelling]:
            pair = f"{quoted(alike[0])} and {quoted(spelling[normalised_id(alike[0])])}"
            text = f"New ids that resemble the graph's own: {len(alike):,}, such as {pair}."
            if len(new) > 2 and 2 * len(alike) > len(new):
                raise DataError(f"{text} A spreadsheet may have altered them. Spell them alike.")
            notes.append(Caution(f"{text} They are taken as other nodes."))
    staying = absent.filter(positions(absent, removed) < 0)
    if len(staying) and 2 * len(absent) < len(known):
        notes.append(
            f"The rows have most of the graph's nodes, but not {preview(staying.to_pylist(), 3)}. "
            "These stay, unless you add --remove-missing."
        )
    return notes


def notes_on_removals(nodes: int, removed: int, missing: int) -> list[str]:
    """Warn if many of a graph's `nodes` are `removed`. The `missing` ones were not named."""
    text = f"This removes {removed:,} of the {nodes:,} nodes."
    if missing > _MOST_MISSING * nodes:
        return [Caution(f"{text} --remove-missing is for a file that has all nodes that stay.")]
    return [Caution(text)] if removed > _MOST_REMOVED * nodes else []


def notes_on_reuse(before: Dataset, now: Dataset, is_old: Mask, corrected: Mask) -> list[str]:
    """Warn if the rows that have a known id seem to be other nodes than those that had it.

    There are three signs: most rows have mostly other features, many labels are `corrected`, and
    the ids count from 0 or 1. It takes the first and another or, without features, the other two.
    """
    if len(old := np.flatnonzero(is_old)) < 2:
        return []
    was, is_now = (sp.csr_array(each.graph.features)[old] for each in (before, now))
    changed, filled = (was != is_now).sum(axis=1), ((was != 0) + (is_now != 0)).sum(axis=1)
    is_rewritten = np.mean(2 * changed > filled) > 0.5
    is_relabelled = corrected[old].mean() > _MOST_CORRECTED
    ids = now.ids_of(old)
    if before.graph.features.shape[1]:
        is_reused = is_rewritten and (is_relabelled or _count_from_the_start(ids))
    else:
        is_reused = is_relabelled and _count_from_the_start(ids)
    text = (
        f"{len(old):,} rows have the ids of old nodes, such as {preview(ids[:3])}, but seem to be "
        "other nodes, and would replace them. If they are new, give them ids of their own."
    )
    return [Caution(text)] if is_reused else []


def _count_from_the_start(ids: list[str]) -> bool:
    """Return whether `ids` are like 0, 1, 2 or p1, p2, p3, in any order and with some gaps."""
    if not matches(texts := pa.array(ids), r"\D*\d{1,18}").all():
        return False
    numbers = pc.cast(pc.replace_substring_regex(texts, r"^\D+", ""), pa.int64())
    return pc.max(numbers).as_py() < 2 * len(ids)
