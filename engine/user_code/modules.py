"""The modules that a plugin imports from its own folder.

They are stored with the plugin, and are imported from that text and never from the disk.
"""

import ast
import builtins
import linecache
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

import psutil

from engine.user_code.data_files import PINS
from engine.user_code.stored import PluginError
from engine.user_code.upgrade import upgraded

_MOST_MODULES = 200
_OWN_PACKAGES = ("engine", "store", "ngil_tui")


def imported_by(path: Path, source: str, read: Callable[[Path], str]) -> dict[str, str]:
    """Return the texts that `source`, of the file `path`, imports from its folder, by path."""
    modules: dict[str, str] = {}
    waiting = [(source, list[str]())]
    while waiting:
        for file in _imported_files(path.parent, *waiting.pop()):
            if (name := file.relative_to(path.parent).as_posix()) not in modules:
                modules[name] = read(file)
                waiting.append((modules[name], name.split("/")[:-1]))
        if len(modules) > _MOST_MODULES:
            raise PluginError(
                f"{path} imports over {_MOST_MODULES} modules from its folder, which is the "
                "limit. Install them as a package."
            )
    return modules


def _imported_files(folder: Path, source: str, package: list[str]) -> Iterator[Path]:
    """Yield the files under `folder` that `source`, a module of `package`, may import."""
    for level, parts in _imports(source):
        if level > len(package) + 1 or not (level or _is_beside(folder, parts[0])):
            continue
        place = folder.joinpath(*package[: len(package) + 1 - level]) if level else folder
        for part in parts:
            if not (file := _file_of(place := place / part)) and not place.is_dir():
                break
            yield from filter(None, [file])


def _file_of(module: Path) -> Path | None:
    return next(filter(Path.is_file, (module / "__init__.py", module.with_suffix(".py"))), None)


@cache
def _imports(source: str) -> list[tuple[int, list[str]]]:
    """Return the level and the dotted name of all that the import statements of `source` name."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return []  # Running the text reports the fault, with its line.
    found = []
    for node in nodes:
        if isinstance(node, ast.Import):
            found += [(0, alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = node.module.split(".") if node.module else []
            found += [(node.level, [*start, alias.name]) for alias in node.names]
    return found


def _is_beside(folder: Path, name: str) -> bool:
    """Return whether `import name` means a module in `folder`. An installed one comes first."""
    if name in _OWN_PACKAGES or not ((own := _file_of(folder / name)) or (folder / name).is_dir()):
        return False
    try:
        spec = find_spec(name)
    except ValueError:
        return False
    if spec and not spec.origin:
        return folder / name in (
            Path(each).resolve() for each in spec.submodule_search_locations or ()
        )
    return spec is None or Path(spec.origin or "").resolve() == own


class Importer(MetaPathFinder, Loader):
    """Imports `modules` as parts of the plugin's module `root`, so that they hide no other."""

    def __init__(self, root: ModuleType, folder: Path, modules: Mapping[str, str]) -> None:
        self._root, self._folder, self._modules = root.__name__, folder, modules
        self._tops = {name.split("/")[0].removesuffix(".py") for name in modules}
        self._builtins = vars(builtins) | {"__import__": self._import}
        vars(root).update(__builtins__=self._builtins, __package__=self._root, __path__=[])
        self._pins = vars(root)[PINS]
        sys.meta_path.insert(0, self)

    def _import(
        self, name: str, scope: Any = None, _: Any = None, parts: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or top not in self._tops or self._is_loaded(top) or not self._is_free(top):
            return builtins.__import__(name, scope, None, parts, level)
        module = builtins.__import__(f"{self._root}.{name}", fromlist=parts)
        return module if parts else sys.modules[f"{self._root}.{top}"]

    def _is_free(self, top: str) -> bool:
        """Return whether no other module has this name. `from . import random` may store one."""
        return top not in sys.stdlib_module_names and top not in _OWN_PACKAGES

    def _is_loaded(self, top: str) -> bool:
        """Return whether the user's script has imported these very texts, and so shares them."""
        loaded = getattr(sys.modules.get(top), "__file__", None)
        # The script's copy would read data files without checking them.
        if (
            self._pins.hashes
            or not loaded
            or Path(loaded).resolve() != _file_of(self._folder / top)
        ):
            return False
        began = psutil.Process().create_time()
        files = ((self._folder / name, text) for name, text in self._modules.items())
        return all(
            file.is_file() and file.stat().st_mtime < began and file.read_bytes() == text.encode()
            for file, text in files
        )

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Return how to load `name` if it is one of the modules, or a folder that holds some."""
        root, *parts = name.split(".")
        if root != self._root or not parts:
            return None
        path = str(PurePosixPath(*parts))
        file = next((f for f in (f"{path}/__init__.py", f"{path}.py") if f in self._modules), None)
        is_package = any(each.startswith(f"{path}/") for each in self._modules)
        return (
            ModuleSpec(name, self, origin=file, is_package=is_package)
            if file or is_package
            else None
        )

    def exec_module(self, module: ModuleType) -> None:
        """Run the stored text of `module`."""
        if module.__spec__ and (name := module.__spec__.origin):
            vars(module).update({"__builtins__": self._builtins, PINS: self._pins})
            run(self._modules[name], str(self._folder / name), module)


def run(source: str, path: str, module: ModuleType) -> None:
    """Run `source` in `module`, as if it were the file `path`."""
    module.__file__ = path
    remember(source, path)
    exec(compile(upgraded(ast.parse(source, path)), path, "exec"), vars(module))


def remember(source: str, path: str) -> None:
    """Make tracebacks quote `source` for `path`. linecache never rereads an entry with no time."""
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
