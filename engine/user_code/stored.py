"""The one text in which a run keeps all its plugins, and the digest of a plugin's code.

A plugin's modules, and the hashes of its data files, follow its own text as comments. A run's text
is that of its method, after a line that holds its other plugins. So whatever stores, disables or
sends that text covers them all.
"""

import ast
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, Self

from engine.errors import UsageError

# These texts are a stored format, and must not change.
_MODULES = "\n# ngil: the modules beside this file: "
_DATA = "\n# ngil: the data files that it reads: "
_OTHERS = "# ngil: the other plugins of this run: "
FROM_A_CLASS = "# ngil: this text was made from a class, and has no file.\n"

FILE_KEYS = ("method", "dataset", "setting")
"""The options whose value may be the path of a plugin."""


class PluginError(UsageError):
    """A user's file cannot be loaded, or does not give what it should."""


class Plugin(NamedTuple):
    """A user's file, with all that its behaviour depends on."""

    source: str
    modules: Mapping[str, str] = {}
    """Each module's text, by its path from the plugin's folder, as in `nets/gcn.py`."""
    data: Mapping[str, str] = {}
    """The hash of each declared data file or folder, by its name."""

    def text(self) -> str:
        """Return the text that is stored."""
        parts = (_DATA, self.data), (_MODULES, self.modules)
        return self.source + "".join(
            mark + json.dumps(part, sort_keys=True) for mark, part in parts if part
        )

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Invert `text`."""
        source, modules = _last_part(text, _MODULES)
        if not all(map(_is_module_path, modules)):
            return cls(text)
        source, data = _last_part(source, _DATA)
        return cls(source, modules, data)


def _last_part(text: str, mark: str) -> tuple[str, dict[str, str]]:
    before, found, last = text.rpartition(mark)
    return (before, part) if found and (part := _mapping(last)) else (text, {})


def _mapping(text: str) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        found = json.loads(text)
        if isinstance(found, dict) and all(isinstance(each, str) for each in found.values()):
            return found
    return {}


def _is_module_path(name: str) -> bool:
    return name.endswith(".py") and all(part.isidentifier() for part in name[:-3].split("/"))


def is_plugin(value: object) -> bool:
    """Return whether an option's value is the path of a Python file."""
    return isinstance(value, str) and value.endswith(".py")


def files_of(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the paths of a config's plugins by role: a key, or an ancestor's data set."""
    named = {key: config.get(key) for key in FILE_KEYS}
    named |= {f"earlier {n}": name for n, name in enumerate(config.get("earlier_data", ()))}
    return {role: str(path) for role, path in named.items() if is_plugin(path)}


def joined(texts: Mapping[str, str | None]) -> str | None:
    """Return a run's text, given that of each role, or None if it has no plugin."""
    others = {role: text for role, text in texts.items() if role != "method" and text is not None}
    if not others:
        return texts.get("method")
    return f"{_OTHERS}{json.dumps(others, sort_keys=True)}\n{texts.get('method') or ''}"


def by_role(stored: str | None) -> dict[str, str]:
    """Invert `joined`."""
    others, method = dict[str, str](), stored or ""
    if method.startswith(_OTHERS):
        line, _, method = method.partition("\n")
        others = _mapping(line.removeprefix(_OTHERS))
    return ({"method": method} if method else {}) | others


@lru_cache(maxsize=1024)
def code_digest(text: str) -> str:
    """Return a hash of a plugin's text that comments, docstrings and layout have no part in."""
    source, modules, data = Plugin.from_text(text)
    described = [_code(source), {name: _code(each) for name, each in modules.items()}, data]
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]


@lru_cache(maxsize=1024)
def method_digest(stored: str | None) -> str | None:
    """Return the `code_digest` of the method in a run's text, or None for a built-in one."""
    text = by_role(stored).get("method")
    return text and code_digest(text)


def _code(source: str) -> Any:
    try:
        return _outline(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return source


def _outline(node: Any) -> Any:
    """Return a syntax tree as lists. Empty fields are left out, as each Python adds some."""
    if isinstance(node, list):
        return [_outline(each) for each in node if not _does_nothing(each)]
    if not isinstance(node, ast.AST):
        return None if node is None else repr(node)
    fields = {name: _outline(value) for name, value in ast.iter_fields(node)}
    return [type(node).__name__, {name: value for name, value in fields.items() if value}]


def _does_nothing(node: Any) -> bool:
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant or isinstance(node, ast.Pass)
