"""Make a plugin of a class from a notebook or a script, so that a run can store it as text.

The text has the class's definition, and those of the global names that it uses. It is no pickle:
any process can read it and run it, as it would a file.
"""

import ast
import dis
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from engine.user_code.data_files import data_file
from engine.user_code.loading import as_given, load, with_inputs
from engine.user_code.stored import FROM_A_CLASS, PluginError

_MOST_VALUES = 10_000


def plugin_of(kind: type) -> tuple[str, str]:
    """Return a path for the class `kind`, at which no file is written, and its text to store."""
    scope = vars(sys.modules[kind.__module__])
    if scope.get(kind.__name__) is not kind:
        raise PluginError(
            f"{kind.__qualname__} cannot be stored. Define it outside any function, and pass its "
            "newest definition."
        )
    path = Path(scope.get("__file__", "")).parent.resolve() / f"{kind.__name__}.py"
    writer = _Writer(scope, kind.__name__)
    writer.add(kind.__name__)
    text = with_inputs(path, FROM_A_CLASS + writer.text())
    with as_given({str(path): text}):
        stored = vars(load(str(path))[0])
    for name in writer.defined:
        if _described(scope[name]) != _described(stored[name]):
            raise PluginError(
                f"{name} is not as its definition would make it now, so it cannot be stored. Put "
                "any later change into that definition, and run it again."
            )
    return str(path), text


class _Writer:
    """Collects the statements that give some names of `scope` their values, in a working order."""

    def __init__(self, scope: dict[str, Any], user: str) -> None:
        self._scope, self._user, self._seen = scope, user, set[str]()
        # IPython keeps each cell that was run in `_ih`.
        cells = [*map(_without_magic, scope.get("_ih", ())), _file_text(scope.get("__file__", ""))]
        self._statements = list(_statements(cells))
        self._parts: list[str] = []
        self.defined: list[str] = []
        """The names whose statements are the user's own."""

    def add(self, name: str) -> None:
        """Add the statement for `name`, with all that it needs."""
        if name in self._seen or name not in self._scope or name.startswith("__"):
            return
        self._seen.add(name)
        value = self._scope[name]
        pinning = self._pinning(name, {name})
        if text := self._import(name, value) or (not pinning and _literal(name, value)):
            self._parts.insert(0, text)
            return
        text = pinning or self._definition(name, value)
        code = compile(text, name, "exec")
        for needed in _loaded(code, "LOAD_NAME"):
            self.add(needed)
        self._parts.append(text)
        self.defined.append(name)
        # A function looks its globals up only when it is called.
        for needed in _loaded(code, "LOAD_GLOBAL"):
            self.add(needed)

    def text(self) -> str:
        """Return the statements so far, after the imports of the submodules that they name."""
        text = "\n\n".join(self._parts)
        imports = (node for _, node in self._statements if isinstance(node, ast.Import))
        dotted = {alias.name for node in imports for alias in node.names if "." in alias.name}
        return "".join(f"import {n}\n" for n in sorted(dotted) if f"{n}." in text) + text + "\n"

    def _import(self, name: str, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            return ast.unparse(ast.Import([_alias(value.__name__, name)]))
        for node in (each for _, each in self._statements if isinstance(each, ast.ImportFrom)):
            bound = {alias.asname or alias.name: alias.name for alias in node.names}
            with suppress(ImportError, KeyError):
                original = name if "*" in bound else bound[name]
                relative = "." * node.level + (node.module or "")
                module = resolve_name(relative, self._scope.get("__package__"))
                if vars(sys.modules[module])[original] is value:
                    return ast.unparse(ast.ImportFrom(module, [_alias(original, name)], 0))
        return None

    def _pinning(self, name: str, seen: set[str]) -> str | None:
        """Return the statement of a path that comes from `data_file`. Its value pins nothing."""
        is_path = isinstance(self._scope.get(name), PurePath)
        for cell, node in self._statements if is_path else ():
            if name in _bound_by(node):
                used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - seen
                is_pinned = any(
                    self._scope.get(each) is data_file or self._pinning(each, seen | used)
                    for each in used
                )
                return _source_of(node, cell) if is_pinned else None
        return None

    def _definition(self, name: str, value: Any) -> str:
        if callable(value) and not (isinstance(value, torch.nn.Module) and value.state_dict()):
            # What `%run` defined is in no cell, but its functions know their file.
            own = [_file_text(each.__code__.co_filename) for each in _functions(value)][:1]
            for cell, node in (*_statements(own), *self._statements):
                if name in _bound_by(node):
                    return _source_of(node, cell)
            raise PluginError(f"The source of {name} is not found. Write it in a file or a cell.")
        raise PluginError(
            f"{self._user} uses the global {name}, a {type(value).__name__}, which cannot be "
            'stored with it. Make it inside the method, or read it from data_file("NAME").'
        )


def _alias(original: str, name: str) -> ast.alias:
    return ast.alias(original, None if name == original else name)


def _source_of(node: ast.stmt, cell: str) -> str:
    """Return a statement as it was written, or without its comments if it must be moved."""
    if node.col_offset or isinstance(node, ast.Assign):
        return ast.unparse(node)
    first = [*getattr(node, "decorator_list", ()), node][0]
    return "\n".join(cell.split("\n")[first.lineno - 1 : node.end_lineno])


def _without_magic(cell: str) -> str:
    """Return the code of a cell that begins with a magic such as `%%time`, or else the cell."""
    found = re.fullmatch(r"get_ipython\(\)\.run_cell_magic(\(.*\))\s*", cell)
    return ast.literal_eval(found[1])[2] if found else cell


def _file_text(path: str) -> str:
    return "".join(linecache.getlines(path))


def _statements(cells: list[str]) -> Iterator[tuple[str, ast.stmt]]:
    """Yield the statements of `cells` that are in no function or class, the latest first."""
    for cell in reversed(cells):
        with suppress(SyntaxError, ValueError):
            waiting: list[ast.AST] = [ast.parse(cell)]
            while waiting:
                if isinstance(node := waiting.pop(), ast.stmt):
                    yield cell, node
                if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.expr):
                    waiting += ast.iter_child_nodes(node)


def _bound_by(node: ast.stmt) -> list[str]:
    match node:
        case ast.ClassDef(name) | ast.FunctionDef(name) | ast.Assign([ast.Name(name)]):
            return [name]
    return []


def _loaded(code: CodeType, instruction: str) -> Iterator[str]:
    """Yield the names that `code`, and the code inside it, load with `instruction`."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == instruction)
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _loaded(inner, instruction)


def _literal(name: str, value: Any) -> str | None:
    """Return statements that give `name` this value, if it is small and plain."""
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        is_learnt = getattr(value, "requires_grad", False)
        if (
            is_learnt
            or np.prod(value.shape) > _MOST_VALUES
            or not _is_plain(listed := value.tolist())
        ):
            return None
        if isinstance(value, torch.Tensor):
            return f"import torch\n{name} = torch.tensor({listed}, dtype={value.dtype})"
        return f"import numpy\n{name} = numpy.array({listed!r}, '{value.dtype}')[()]"
    if isinstance(value, torch.device | torch.dtype):
        return f"import torch\n{name} = torch.{repr(value).removeprefix('torch.')}"
    if isinstance(value, PurePath):
        return f"import pathlib\n{name} = pathlib.Path({str(value)!r})"
    if type(value) is float and not np.isfinite(value):
        return f"{name} = float('{value}')"
    if isinstance(value, set):
        return None  # Its order differs from one process to the next.
    return f"{name} = {value!r}" if _is_plain(value) else None


def _is_plain(value: Any) -> bool:
    with suppress(ValueError, SyntaxError, TypeError, RuntimeError):
        read = ast.literal_eval(text := repr(value))
        return type(read) is type(value) and read == value and len(text) < 100 * _MOST_VALUES
    return False


def _functions(value: Any) -> Iterator[FunctionType]:
    """Yield `value` if it is a function, or a class's own functions, without their decorators."""
    for member in vars(value).values() if isinstance(value, type) else [value]:
        function = getattr(member, "fget", member)
        if inspect.isroutine(function) and isinstance(f := inspect.unwrap(function), FunctionType):
            yield f


def _described(value: Any) -> Any:
    """Return what tells two definitions apart, without the module that they were made in."""
    if isinstance(value, type):
        # Pydantic fills in a model's attributes late, and keeps its defaults in its fields.
        members = getattr(value, "model_fields", None) or vars(value)
        public = {k: v for k, v in members.items() if k in ("__init__", "__call__") or k[0] != "_"}
        is_own = [base for base in value.__bases__ if base.__module__ == value.__module__]
        nested = {
            k: v for k, v in public.items() if not isinstance(v, type) or "." in v.__qualname__
        }
        return [*map(_described, is_own)], {k: _described(v) for k, v in nested.items()}
    if function := next(_functions(value), None):
        code = function.__code__
        constants = [
            each for each in code.co_consts if not isinstance(each, CodeType | str | frozenset)
        ]
        return code.co_names, code.co_varnames, repr(constants), _described(function.__defaults__)
    return re.sub(
        r" at 0x\w+|(__main__|ngil_plugin_\w+)\.", "", repr(getattr(value, "default", value))
    )
