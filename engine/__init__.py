"""Data, scenarios, methods and training. The engine has no terminal and no database."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Runs store their plugin's text, and that text imports these modules by their paths in 0.1.0.
_MOVED = {
    "engine.catalog": "engine.methods.catalog",
    "engine.checkpoint": "engine.training.checkpoint",
    "engine.grid": "engine.config.grid",
    "engine.metrics": "engine.evaluation.metrics",
    "engine.plugins": "engine.methods.plugins",
    "engine.runner": "engine.training.runner",
    **{
        f"engine.methods.{name}": f"engine.methods.parts.{name}"
        for name in ("batching", "distillation", "own_classes", "shift", "ridge_rows", "ridge_sums")
    },
}


class _MovedModules:
    """An import hook that redirects a module's old path to its new one."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make a placeholder, which `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])


sys.meta_path.append(_MovedModules())
