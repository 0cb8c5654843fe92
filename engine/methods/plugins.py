"""A user's own methods: from a file, or from an installed package's entry point."""

import hashlib
import inspect
import json
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import decode_source
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from engine.data.paths import typed_path
from engine.errors import UsageError
from engine.methods import plugin_modules
from engine.methods.base import Method
from engine.methods.catalog import installed

_MOST_BYTES = 2**20

_stored: ContextVar[tuple[str, str] | None] = ContextVar("stored", default=None)
_sources: dict[type, str] = {}
_users_files: set[str] = set()


class PluginError(UsageError):
    """A user's method cannot be loaded."""


def load_installed(name: str) -> type[Method]:
    """Return the method that an installed package registers under `name`."""
    with _explaining_failure(f"{name} ({installed()[name]})"):
        method = resolve_name(installed()[name])
        _check(method, name)
        # An entry point may be another name for a built-in method, whose source is not stored.
        if method not in _sources and not method.__module__.startswith("engine."):
            module = sys.modules[method.__module__]
            _users_files.add(inspect.getfile(module))
            _sources[method] = inspect.getsource(module)
    return method


def load_file(name: str) -> type[Method]:
    """Return the method that the file defines. Inside `as_stored`, use the stored text instead."""
    path, stored = typed_path(name).resolve(), _stored.get()
    if stored and stored[0] == name:
        source = stored[1]
    else:
        source = plugin_modules.with_modules(path, _read(path), _read)
    plugin_modules.remember(source, str(path))
    return _load_source(str(path), source)


@contextmanager
def as_stored(name: str, source: str | None) -> Iterator[None]:
    """Inside this block, load the file `name` from the text `source` and not from the disk."""
    token = _stored.set(None if source is None else (name, source))
    try:
        yield
    finally:
        _stored.reset(token)


def source_of(method: type[Method]) -> str | None:
    """Return a plugin's text with that of its modules, or None for a built-in method."""
    return _sources.get(method)


def own_traceback(error: BaseException) -> str | None:
    """Return the traceback from its first frame in a plugin, or None if it has no such frame."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename not in _users_files:
        entry = entry.tb_next
    return entry and "".join(traceback.format_exception(type(error), error, entry)).rstrip()


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise PluginError(f"{path} is over 1 MiB, the limit for a method's file.")
        return decode_source(content)
    except OSError as error:
        raise PluginError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (SyntaxError, UnicodeDecodeError):
        raise PluginError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


@cache
def _load_source(path: str, source: str) -> type[Method]:
    # Use a unique module name, so that a file called engine.py or random.py hides no module.
    digest = hashlib.sha256(f"{path}\n{source}".encode()).hexdigest()[:12]
    module = sys.modules[f"ngil_plugin_{digest}"] = ModuleType(f"ngil_plugin_{digest}")
    folder, (_, modules) = Path(path).parent, plugin_modules.split(source)
    _users_files.update([path, *(str(folder / name) for name in modules)])
    if modules:
        plugin_modules.Importer(module, folder, modules)
    with _explaining_failure(path):
        plugin_modules.run(source, path, module)
        defined = {
            value
            for value in vars(module).values()
            if isinstance(value, type)
            and issubclass(value, Method)
            and value.__module__ == module.__name__
        }
        last = [c for c in defined if not any(c in other.__mro__[1:] for other in defined)]
        if len(last) != 1:
            found = ", ".join(sorted(c.__name__ for c in last)) or "none"
            raise PluginError(
                f"{path} must define one method, and it has {found}. Define one class that "
                "inherits from one of ngil's, as in `class Mine(Bare)`."
            )
        _check(last[0], path)
    _sources[last[0]] = source
    return last[0]


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        whole = traceback.format_exception(error)
        short = traceback.format_exception_only(error)
        text = own_traceback(error) or "".join(short if name in _users_files else whole).rstrip()
        raise PluginError(f"Cannot load {name}:\n{text}") from None


def _check(method: Any, name: str) -> None:
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise PluginError(f"{name} is not a method. Point it at a subclass of one of ngil's.")
    title = f"In {name}, {method.__name__}"
    if inspect.isabstract(method):
        raise PluginError(f"{title} must define {', '.join(sorted(method.__abstractmethods__))}.")
    for parent in method.__mro__[1:]:
        if issubclass(parent, Method) and not issubclass(method.Options, parent.Options):
            raise PluginError(f"{title}.Options must inherit from {parent.__name__}.Options.")
    method.Options.model_rebuild()
    for key, field in method.Options.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        if not _survives_json(default):
            raise PluginError(
                f"{title} has the option {key} = {default!r}, which a config cannot hold. Use "
                "finite numbers, text, booleans, None, or lists of those."
            )


def _survives_json(value: Any) -> bool:
    try:
        return json.loads(json.dumps(value, allow_nan=False)) == value
    except (TypeError, ValueError):
        return False
