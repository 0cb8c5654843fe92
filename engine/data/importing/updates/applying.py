"""Store an update as a graph's next version, or apply it in memory to label its nodes."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from engine.data.feature_checks import Caution
from engine.data.folders import Notify
from engine.data.graph import Dataset
from engine.data.imported import changing, history_of, require_imported
from engine.data.importing.labels import alike_labels
from engine.data.importing.updates.changes import read_update
from engine.data.importing.updates.layout import Layout
from engine.data.info import describe_dataset
from engine.data.versions import folder as versions
from engine.data.versions.history import History, places


def update_graph(
    name: str, options: Mapping[str, Any], notify: Notify, *, dry_run: bool = False
) -> dict[str, Any]:
    """Make the next version of the imported graph `name`, unless the files change nothing.

    `options` are the flags of `ngil data update`. Returns what that prints with `--json`.
    """
    require_imported(name, "updated")
    # The files are read under the lock, so a second update starts from the result of the first.
    with nullcontext() if dry_run else changing(name, notify) as folder:
        history, log = history_of(name)
        update = read_update(history, layout_in(log), options)
        version = len(log) + bool(update.counts)
        dataset = versions.whole(history.after(update.change), version)
        had = history.rows_of(np.zeros(0, np.int64)).class_names
        classes = [each for each in dataset.class_names if each not in had]
        changes = update.counts | ({"new_classes": classes} if classes else {})
        if folder and changes:
            entry = versions.new_entry(version, dataset, files=update.files, changes=changes)
            versions.add_version(folder, update.change, entry)
    alike = [] if alike_labels(had) == (now := alike_labels(dataset.class_names)) else now
    notes = [*update.notes, *map(Caution, alike)]
    return {
        "name": name,
        **describe_dataset(dataset),
        "changes": changes,
        "stored": bool(folder and changes),
        "notes": notes,
        "warnings": [note for note in notes if isinstance(note, Caution)],
    }


def layout_in(log: list[versions.Entry]) -> Layout:
    """Return the layout that the first import recorded, or an empty one."""
    return Layout(**(log[0]["options"] or {})) if log else Layout()


def with_new_nodes(
    history: History, layout: Layout, files: Mapping[str, Any], hops: int | None, notes: list[str]
) -> tuple[Dataset, list[str]]:
    """Return the graph within `hops` of the nodes in `files`, or all of it, and those nodes' ids.

    Nothing is stored.
    """
    update = read_update(history, layout, files, is_kept=False)
    notes += update.notes
    if old := np.count_nonzero(update.listed < history.next_slot):
        notes.append(f"Rows of nodes that the graph has: {old:,}, labelled with their new values.")
    history = history.after(update.change)
    slots = history.slots if hops is None else history.around(update.listed, hops)
    part = history.part(slots)
    return part, part.ids_of(places(slots, update.listed))
