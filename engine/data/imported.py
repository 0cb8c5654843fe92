"""Storage of imported graphs. They are deleted or overwritten only when the user asks."""

import re
from pathlib import Path

from engine.data import prepared
from engine.data.folders import cannot_write, data_dir, locked, recover_all, scratch_folder
from engine.data.graph import Dataset
from engine.errors import DataError, UsageError, unknown

_NAME = re.compile(r"\w[\w.+-]{0,59}(?<!\.npz)", re.IGNORECASE)


def imported_folder(name: str) -> Path:
    """Return the folder of the imported graph `name`, whether or not it exists."""
    return data_dir() / "imported" / name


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
    return UsageError(f"{name} is imported already. Choose another name, or add --replace.")


def save_imported(name: str, dataset: Dataset, replace: bool = False) -> None:
    """Store `dataset` under `name`. An existing graph is overwritten only with `replace`."""
    check_name(name, replace=True)
    folder = imported_folder(name)
    try:
        with locked(folder, lambda _: None):
            if folder.exists() and not replace:
                raise _taken(name)
            prepared.save(dataset, folder)
    except OSError as error:
        raise cannot_write(folder, error) from None


def remove_imported(name: str) -> None:
    """Delete the graph `name`. Its folder is renamed first, so no half-deleted graph is seen."""
    if name not in imported_names():
        others = "Only imported graphs can be removed. `ngil datasets` lists them"
        raise UsageError(unknown("imported graph", name, imported_names(), others))
    folder = imported_folder(name)
    try:
        with locked(folder, lambda _: None), scratch_folder(folder) as scratch:
            folder.rename(scratch / name)
    except OSError as error:
        raise cannot_write(folder, error) from None


def load_imported(name: str) -> Dataset:
    """Return the imported graph `name`, or raise `DataError` if it cannot be read."""
    try:
        return prepared.load(imported_folder(name))
    except prepared.UNREADABLE as error:
        raise DataError(
            f"Cannot read the imported graph in {imported_folder(name)}: {error}. Its files are "
            f"unchanged. Restore it, or import it again with `ngil data import {name} --replace`."
        ) from None
