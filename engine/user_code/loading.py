"""Read and run a plugin: from its file for a new run, and from its stored text for a stored one."""

import hashlib
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from engine.user_code import data_files, modules
from engine.user_code.stored import Plugin, PluginError, by_role, files_of

_MOST_BYTES = 2**20

users_files: set[str] = set()
"""The files whose frames begin a traceback that is shown to the user."""
_given: ContextVar[Mapping[Path, str]] = ContextVar("given", default={})  # noqa: B039
_readable: ContextVar[Collection[Path] | None] = ContextVar("readable", default=None)


@contextmanager
def as_given(texts: Mapping[str, str]) -> Iterator[None]:
    """Inside this block, the plugins at these paths have these texts, and are not read."""
    token = _given.set({**_given.get(), **{_resolved(name): t for name, t in texts.items()}})
    try:
        yield
    finally:
        _given.reset(token)


@contextmanager
def as_stored(
    config: Mapping[str, Any], stored: str | None, anew: Collection[str] = ()
) -> Iterator[None]:
    """Inside this block, a run's plugins have their `stored` texts. Only those `anew` are read.

    A config may have come in a bundle, so no other file that it leads to is run.
    """
    token = _readable.set(set(map(_resolved, anew)))
    try:
        with as_given(stored_texts(config, stored, anew)):
            yield
    finally:
        _readable.reset(token)


def stored_texts(
    config: Mapping[str, Any], stored: str | None, anew: Collection[str]
) -> dict[str, str]:
    """Return the `stored` text of each of a run's plugins by its path, except for those `anew`."""
    texts, readable = by_role(stored), set(map(_resolved, anew))
    # A disabled text has no roles. It stands for each of them, and refuses to run.
    return {
        name: texts.get(role, stored)
        for role, name in files_of(config).items()
        if stored is not None and _resolved(name) not in readable
    }


def text_of(name: str) -> str:
    """Return the text that a run stores of the plugin at the path `name`."""
    if (path := _resolved(name)) in _given.get():
        return _given.get()[path]
    if (readable := _readable.get()) is not None and path not in readable:
        raise PluginError(f"{path} is not among the plugins that the run stored, and is not run.")
    return with_inputs(path, _read(path))


def with_inputs(path: Path, source: str) -> str:
    """Return the text to store for `source`, the file `path`, with its modules and data files."""
    found = modules.imported_by(path, source, _read)
    return Plugin(source, found, data_files.pins_for(path.parent, [source, *found.values()])).text()


def load(name: str) -> tuple[ModuleType, str]:
    """Return the plugin at the path `name` as a module, and its text."""
    path, text = str(_resolved(name)), text_of(name)
    modules.remember(text, path)
    module, read = _run(path, text)
    # The module is run once, and may have kept the paths of the data files that it asked for.
    for each in read:
        vars(module)[data_files.PINS].checked(each)
    return module, text


def function_in(name: str, signature: str) -> Callable[..., Any]:
    """Return the function of a plugin that `signature` shows. Its errors become `PluginError`s."""
    function = getattr(load(name)[0], signature.partition("(")[0], None)
    if not callable(function):
        raise PluginError(f"{name} must define the function `{signature}`.")

    def call(*arguments: Any) -> Any:
        with explaining_failure(f"{signature} in {name} failed"):
            return function(*arguments)

    return call


def own_traceback(error: BaseException) -> str | None:
    """Return the traceback from its first frame in a plugin, or None if it has no such frame."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename not in users_files:
        entry = entry.tb_next
    return entry and "".join(traceback.format_exception(type(error), error, entry)).rstrip()


@contextmanager
def explaining_failure(what: str, *, is_own_file: bool = True) -> Iterator[None]:
    """Raise any error as a `PluginError` that says `what`, and where in the user's code it was."""
    try:
        yield
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        lines = traceback.format_exception_only if is_own_file else traceback.format_exception
        raise PluginError(
            f"{what}:\n{own_traceback(error) or ''.join(lines(error)).rstrip()}"
        ) from None


def _resolved(name: str) -> Path:
    return Path(os.path.expanduser(name)).resolve()


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise PluginError(f"{path} is over 1 MiB, the limit for a plugin's file.")
        return decode_source(content)
    except OSError as error:
        raise PluginError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (SyntaxError, UnicodeDecodeError):
        raise PluginError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


@cache
def _run(path: str, text: str) -> tuple[ModuleType, list[str]]:
    # Use a unique module name, so that a file called engine.py or random.py hides no module.
    digest = hashlib.sha256(f"{path}\n{text}".encode()).hexdigest()[:12]
    module = sys.modules[f"ngil_plugin_{digest}"] = ModuleType(f"ngil_plugin_{digest}")
    folder, plugin = Path(path).parent, Plugin.from_text(text)
    users_files.update([path, *(str(folder / name) for name in plugin.modules)])
    pins = vars(module)[data_files.PINS] = data_files.Pins(folder, plugin.data, set())
    if plugin.modules:
        modules.Importer(module, folder, plugin.modules)
    with explaining_failure(f"Cannot load {path}"):
        modules.run(text, path, module)
    return module, sorted(pins.asked)
