"""Refuse a run whose method does not keep within `memory_budget`."""

from engine.config.run import RunConfig
from engine.errors import MemoryBudgetError
from engine.methods.base import Method
from engine.scenario.extent import Extent


def check_least_memory(method: type[Method], config: RunConfig, extent: Extent) -> None:
    """Raise a `MemoryBudgetError` if it is clear before training that the method cannot fit."""
    if (budget := config.protocol.memory_budget) is None:
        return
    if (needed := method.least_memory(config.options, config.protocol, extent)) > budget:
        raise _exceeded(method, config, f"needs at least {needed:,} bytes on this graph")


def check_kept_memory(method: type[Method], config: RunConfig, kept: int, task: int) -> None:
    """Raise a `MemoryBudgetError` if the `kept` bytes after `task` are more than the budget."""
    if (budget := config.protocol.memory_budget) is not None and kept > budget:
        raise _exceeded(method, config, f"holds {kept:,} bytes after task {task + 1}")


def _exceeded(method: type[Method], config: RunConfig, problem: str) -> MemoryBudgetError:
    return MemoryBudgetError(
        f"{config.run.method} {problem}, and memory_budget is {config.protocol.memory_budget:,}. "
        f"It stores {method.stores}. Raise memory_budget, or choose another method."
    )
