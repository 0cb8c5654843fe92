"""Catch the mistakes in an update's files that would otherwise change the graph in silence."""

import codecs
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from engine.data.feature_checks import Caution
from engine.data.importing.edges import normalised_id
from engine.data.importing.formats.files import read_bytes
from engine.data.importing.table import Texts, positions, preview, quoted
from engine.errors import DataError


def refuse_other_encoding(paths: Iterable[Path], encoding: str) -> None:
    """Refuse UTF-8 files that the first import's `encoding` would read as other letters."""
    if codecs.lookup(encoding).name.startswith("utf-8"):
        return
    for path in paths:
        with suppress(UnicodeDecodeError):
            if not read_bytes(path).decode().isascii():
                raise DataError(
                    f"{path} seems to be UTF-8, and the graph's first files were {encoding}. Say "
                    "which it is, as in --encoding utf-8-sig."
                )


def notes_on_ids(known: Texts, listed: Texts, removed: Texts) -> list[str]:
    """Compare the ids of an update's nodes with the graph's. Refuse them if most are misspelt."""
    is_new = positions(listed, known) < 0
    absent = known.filter(pa.array(positions(known, listed) < 0))
    notes: list[str] = []
    if is_new.any():
        spelling = {normalised_id(each): each for each in absent.to_pylist()}
        new = listed.filter(pa.array(is_new)).to_pylist()
        if alike := [each for each in new if normalised_id(each) in spelling]:
            pair = f"{quoted(alike[0])} and {quoted(spelling[normalised_id(alike[0])])}"
            text = f"New ids that resemble the graph's own: {len(alike):,}, such as {pair}."
            if 2 * len(alike) > len(new) > 2:
                raise DataError(f"{text} A spreadsheet may have altered them. Spell them alike.")
            notes.append(Caution(f"{text} They are taken as other nodes."))
    staying = absent.filter(pa.array(positions(absent, removed) < 0))
    if len(staying) and 2 * len(absent) < len(known):
        notes.append(
            f"The rows have most of the graph's nodes, but not {preview(staying.to_pylist(), 3)}. "
            "These stay, unless you add --remove-missing."
        )
    return notes
