"""The data files that a plugin declares. A run keeps their hashes, and checks them as it reads."""

import ast
import hashlib
import inspect
import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from engine.user_code.stored import PluginError

PINS = "__ngil_data__"
"""The name under which a plugin's modules hold its `Pins`."""
_MOST_FILES = 10_000


class Pins(NamedTuple):
    """A plugin's folder, the hashes of its data files by name, and the names `asked` for so far."""

    folder: Path
    hashes: Mapping[str, str]
    asked: set[str]

    def checked(self, name: str) -> Path:
        """Return the path of the data file `name`, unless it is not the one that was pinned."""
        if name not in self.hashes:
            raise PluginError(
                f'{name} is not pinned. Write the name out, as in data_file("prior.npy"). To '
                'choose among files, pin their folder, as in data_file("priors") / name.'
            )
        if _digest(path := _path(self.folder, name)) != self.hashes[name]:
            raise PluginError(
                f"{path} has changed since this run was asked for. Put it back, or train on the "
                "present one with `ngil rerun`."
            )
        self.asked.add(name)
        return path


def data_file(name: str) -> Path:
    """Return the path of a file or a folder that a plugin reads, and pin it with the plugin.

    `name` is written out in the call, and starts from the plugin's folder.
    """
    scope = inspect.stack(0)[1].frame.f_globals
    if PINS not in scope:
        return _path(Path(scope.get("__file__", "")).parent, name).absolute()
    return scope[PINS].checked(name)


def pins_for(folder: Path, sources: Iterable[str]) -> dict[str, str]:
    """Return the hash of each file that `sources`, of a plugin in `folder`, give to `data_file`."""
    return {name: _digest(_path(folder, name)) for text in sources for name in _declared(text)}


def files_in(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the files under it."""
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    if len(files) > _MOST_FILES:
        raise PluginError(f"{path} holds over {_MOST_FILES:,} files, the limit for data_file.")
    return files


def _path(folder: Path, name: str) -> Path:
    return folder / os.path.expanduser(name)


@cache
def _declared(source: str) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(source))) if __name__ in source else []
    except (SyntaxError, ValueError, RecursionError):
        return []  # Running the text reports the fault, with its line.
    aliases = (n.asname for n in nodes if isinstance(n, ast.alias) and n.name == "data_file")
    names, found = {"data_file", *aliases}, []
    for node in nodes:
        match node:
            case ast.Call(ast.Name(called) | ast.Attribute(attr=called), [ast.Constant(str(name))]):
                found += [name] if called in names else []
    return found


def _digest(path: Path) -> str:
    try:
        each = [(str(f.relative_to(path)), _of_file(f, _stamp(f))) for f in files_in(path)]
    except OSError as error:
        raise PluginError(f"Cannot read {path}: {error.strerror}. Put it there.") from None
    return hashlib.sha256(repr(each).encode()).hexdigest()[:32]


def _stamp(file: Path) -> object:
    stat = file.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@cache
def _of_file(file: Path, stamp: object) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
