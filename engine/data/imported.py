"""Storage of imported graphs. They are deleted or overwritten only when the user asks."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from engine.data import prepared
from engine.data.folders import Notify, cannot_write, data_dir, locked, recover_all, scratch_folder
from engine.data.graph import Dataset
from engine.data.options import split_version
from engine.data.versions import folder as versions
from engine.data.versions.history import History
from engine.errors import DataError, UsageError, unknown

_NAME = re.compile(r"\w[\w.+-]{0,59}(?<!\.npz)", re.IGNORECASE)


def imported_folder(name: str) -> Path:
    """Return the folder of the imported graph `name`, whether or not it exists."""
    return data_dir() / "imported" / split_version(name)[0]


def imported_names() -> list[str]:
    """Return the sorted names of all imported graphs."""
    recover_all(data_dir() / "imported")
    try:
        folders = [path for path in (data_dir() / "imported").iterdir() if path.is_dir()]
    except OSError:
        return []
    return sorted(folder.name for folder in folders if _NAME.fullmatch(folder.name))


def check_name(name: str, replace: bool) -> None:
    """Raise `UsageError` if `name` is invalid, or if it is taken and `replace` is false."""
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} is not a valid name. Use up to 60 letters, digits, dots, dashes and "
            "underscores, not ending in .npz."
        )
    if not replace and name in imported_names():
        raise _taken(name)


def _taken(name: str) -> UsageError:
    return UsageError(
        f"{name} is imported already. Choose another name, add --replace, or add to it with "
        "`ngil data update`."
    )


@contextmanager
def changing(name: str, notify: Notify = lambda _: None) -> Iterator[Path]:
    """Hold the lock of the graph `name`, and yield its folder. A failed write is a `DataError`."""
    folder = imported_folder(name)
    try:
        with locked(folder, notify):
            yield folder
    except OSError as error:
        raise cannot_write(folder, error) from None


def save_imported(name: str, dataset: Dataset, replace: bool = False, **facts: Any) -> None:
    """Store `dataset` as version 1 of `name`, with `facts` in its log entry.

    An existing graph is overwritten, with all its versions, only with `replace`.
    """
    check_name(name, replace=True)
    with changing(name) as folder:
        if folder.exists() and not replace:
            raise _taken(name)
        prepared.save(dataset, folder, [versions.new_entry(1, dataset, **facts)])


def require_imported(name: str, done: str) -> None:
    """Raise a `UsageError` unless `name` is an imported graph. `done` is what is asked of it."""
    graph, version = split_version(name)
    if graph not in imported_names():
        others = f"Only imported graphs can be {done}. `ngil datasets` lists them"
        raise UsageError(unknown("imported graph", graph, imported_names(), others))
    if version is not None:
        raise UsageError(f"One version cannot be {done}. Write {graph} for {name}.")


def remove_imported(name: str) -> None:
    """Delete the graph `name`. Its folder is renamed first, so no half-deleted graph is seen."""
    require_imported(name, "removed")
    with changing(name) as folder, scratch_folder(folder) as scratch:
        folder.rename(scratch / name)


def prune_versions(name: str, unneeded: Collection[int]) -> None:
    """Delete the versions `unneeded` of the graph `name`. The newest is always kept."""
    with changing(name) as folder:
        *older, newest = (entry["version"] for entry in log_of(name) if not entry["pruned"])
        if set(older) & set(unneeded):
            versions.keep_only(folder, {*older} - {*unneeded} | {newest}, name)


@contextmanager
def _reading(name: str) -> Iterator[Path]:
    try:
        yield (folder := imported_folder(name))
    except prepared.UNREADABLE as error:
        raise DataError(
            f"Cannot read the imported graph in {folder}: {error}. Its files are unchanged. "
            f"Restore it, or import it again with `ngil data import {folder.name} --replace`."
        ) from None


def log_of(name: str) -> list[versions.Entry]:
    """Return the log entry of each version of the imported graph `name`."""
    with _reading(name) as folder:
        return prepared.unchanged_while(folder, lambda: versions.read_log(folder))


def history_of(name: str) -> tuple[History, list[versions.Entry]]:
    """Return the imported graph `name`, which may have a version, and its log up to that."""
    graph, version = split_version(name)
    with _reading(name) as folder:
        return versions.read_history(folder, version, graph)


def load_imported(name: str) -> Dataset:
    """Return the imported graph `name`, or raise `DataError` if it cannot be read."""
    history, log = history_of(name)
    return versions.whole(history, len(log))
