"""The versions in an imported graph's folder.

The folder holds its oldest version as a stored graph, and each later one as `update-N.zip`: a
stored graph of the nodes that changed, with the other arrays of its `Change`. Each manifest has the
`log` entries of the versions that it stands for.
"""

import re
import zipfile
from collections.abc import Collection
from dataclasses import fields, replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from engine.data import prepared
from engine.data.folders import replacing, scratch_folder
from engine.data.graph import Dataset
from engine.data.versions.history import Change, History
from engine.data.versions.rows import without_empty_classes
from engine.errors import UsageError

Entry = dict[str, Any]
"""One version in the log. docs/versions.md lists its keys."""
_ARRAYS = [each.name for each in fields(Change) if each.name != "rows"]


def new_entry(version: int, dataset: Dataset, **facts: Any) -> Entry:
    """Return the log entry of `dataset`, which is about to be stored as `version`."""
    sizes = dataset.graph.size, dataset.graph.edge_count, len(dataset.class_names)
    return _entry(version, datetime.now(UTC), sizes) | facts


def _entry(version: int, created: datetime, sizes: tuple[int, int, int]) -> Entry:
    return {
        "version": version,
        "created_at": created.isoformat(timespec="seconds"),
        **dict(zip(("nodes", "edges", "classes"), sizes, strict=True)),
        "files": [],
        "changes": {},
        "options": None,
        "pruned": False,
    }


def _updates(folder: Path) -> dict[int, Path]:
    found = (re.fullmatch(r"update-([0-9]+)\.zip", path.name) for path in folder.iterdir())
    return dict(sorted((int(each[1]), folder / each[0]) for each in found if each))


def _base_log(folder: Path) -> list[Entry]:
    stored = prepared.read_contents(folder)
    if "log" in stored:
        return stored["log"]
    # 0.1.0 wrote no log.
    created = datetime.fromtimestamp((folder / "manifest.json").stat().st_mtime, UTC)
    sizes = stored["shape"][0], len(stored["edge_indices"]) // 2, len(stored["class_names"])
    return [_entry(1, created, sizes)]


def read_log(folder: Path) -> list[Entry]:
    """Return the entry of each version, the first one first. Pruned versions are among them."""
    entries = _base_log(folder)
    for path in _updates(folder).values():
        with zipfile.ZipFile(path) as archive:
            entries += prepared.read_contents(zipfile.Path(archive))["log"]
    if [entry["version"] for entry in entries] != list(range(1, len(entries) + 1)):
        raise ValueError("the file of an update is missing")
    return entries


def _read_change(path: Path) -> Change:
    with zipfile.ZipFile(path) as archive:
        stored = prepared.read_contents(zipfile.Path(archive))
        arrays = {name: stored[f"change_{name}"] for name in _ARRAYS}
        return Change(rows=prepared.dataset_in(stored), **arrays)


def read_history(folder: Path, version: int | None, name: str) -> tuple[History, list[Entry]]:
    """Return `version`, or else the newest, with the log up to it. Messages call it `name`."""

    def read() -> tuple[History, list[Entry]]:
        log = read_log(folder)
        wanted = len(log) if version is None else version
        if wanted not in (kept := [entry["version"] for entry in log if not entry["pruned"]]):
            fate = "was pruned" if 1 <= wanted < len(log) else "does not exist"
            raise UsageError(
                f"Version {wanted} of {name} {fate}. Choose from: {', '.join(map(str, kept))}."
            )
        stored = prepared.read_contents(folder)
        slots = np.array(stored["slots"]) if "slots" in stored["parts"] else None
        history = History.of(replace(prepared.dataset_in(stored), version=kept[0]), slots)
        changes = [_read_change(path) for n, path in _updates(folder).items() if n <= wanted]
        return history.after(*changes) if changes else history, log[:wanted]

    return prepared.unchanged_while(folder, read)


def whole(history: History, version: int) -> Dataset:
    """Return all of `history`, which is `version` of its graph, as a data set."""
    if version == 1:
        return history.base
    dataset = history.base if version == history.base.version else history.part(history.slots)
    return replace(without_empty_classes(dataset), version=version)


def load(folder: Path, version: int | None, name: str) -> Dataset:
    """Return the data set of `read_history`."""
    history, log = read_history(folder, version, name)
    return whole(history, len(log))


def add_version(folder: Path, change: Change, entry: Entry) -> None:
    """Store `change` as the next version, completely or not at all. The caller holds the lock."""
    with scratch_folder(folder) as scratch:
        path = _write_change(scratch, change, [entry])
        path.rename(folder / path.name)


def _write_change(folder: Path, change: Change, log: list[Entry]) -> Path:
    path = folder / f"update-{log[-1]['version']}.zip"
    arrays = {f"change_{name}": getattr(change, name) for name in _ARRAYS}
    nodes = replace(change.rows, preparation=None, feature_names=None)
    with (
        prepared.synced(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        prepared.write(nodes, lambda name: archive.open(name, "w", force_zip64=True), log, arrays)
    return path


def keep_only(folder: Path, versions: Collection[int], name: str) -> None:
    """Rewrite `folder` with only `versions`, the newest among them. The caller holds the lock."""
    log = [entry | {"pruned": entry["version"] not in versions} for entry in read_log(folder)]
    kept, updates = sorted(versions), _updates(folder)
    first = read_history(folder, kept[0], name)[0]
    # Classes without a node stay listed, so that a later version orders its classes as before.
    base = first.base if kept[0] == first.base.version else first.part(first.slots)
    with replacing(folder) as new:
        prepared.write_folder(base, new, log[: kept[0]], {"slots": first.slots})
        for before, version in pairwise(kept):
            changes = [_read_change(path) for n, path in updates.items() if before < n <= version]
            _write_change(new, Change.in_turn(changes), log[before:version])
