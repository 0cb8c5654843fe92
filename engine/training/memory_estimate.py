"""Estimate whether a run fits in memory, and find the options that would make it fit."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from engine.config.run import RunConfig
from engine.data.graph import Dataset
from engine.errors import UsageError
from engine.evaluation.views import view_cost
from engine.methods.base import Method
from engine.options import environment
from engine.scenario.extent import Extent
from engine.scenario.plan import Plan
from engine.training.devices import GIB

_LIBRARIES = 350 * 2**20
_A_LINK = 16
_WORTH_A_CHANGE = 0.95


@dataclass(frozen=True)
class MemoryEstimate:
    """The estimated bytes at a run's peak: for the graphs, and for the method's work."""

    graphs: int
    work: int
    """The method's own bytes, which are on its device."""

    @classmethod
    def of(cls, method: type[Method], config: RunConfig, dataset: Dataset, plan: Plan) -> Self:
        """Estimate a run from the sizes of its graph and tasks, without building anything."""
        protocol = config.protocol
        extent = Extent.of(dataset, protocol, plan, method.needs_history)
        nodes, entries = extent.whole
        # Four copies: the edges' values, the graph in order of arrival, and two tasks' graphs.
        # The data set's own arrays are mapped from disk, so the system can drop their pages.
        graphs = _LIBRARIES + 4 * 4 * entries + nodes * (extent.row_bytes * 5 // 4 + 100)
        links = _A_LINK * view_cost(dataset.graph, protocol, plan).links
        work = method.working_bytes(method.settle(config.options, extent), extent)
        return cls(graphs + links, work)

    def shortage(self, device: torch.device) -> tuple[int, int, str] | None:
        """Return the bytes needed, the bytes available and where, or None if the run fits."""
        places = [(self.graphs + self.work, memory_limit(), "this machine")]
        if device.type == "cuda":
            on_gpu = torch.cuda.get_device_properties(device).total_memory
            places = [(self.graphs, memory_limit(), "this machine"), (self.work, on_gpu, "the GPU")]
        return next((place for place in places if place[0] > place[1]), None)


def check_memory(
    method: type[Method], config: RunConfig, dataset: Dataset, plan: Plan, device: torch.device
) -> MemoryEstimate:
    """Return the run's estimate, or raise a `UsageError` with options that would make it fit."""

    def estimate(changes: dict[str, Any]) -> MemoryEstimate:
        protocol = config.protocol.pick(dict(config.protocol) | changes)
        options = method.Options.pick(dict(config.options) | changes)
        return MemoryEstimate.of(
            method, replace(config, protocol=protocol, options=options), dataset, plan
        )

    as_asked = MemoryEstimate.of(method, config, dataset, plan)
    if not (shortage := as_asked.shortage(device)):
        return as_asked
    needed, there, where = shortage
    changes = _changes_that_fit(config.flat(), estimate, device)
    settings = " ".join(f"--set {key}={value}" for key, value in changes.items())
    advice = f"It would fit with {settings}" if changes else "No option makes it fit"
    raise UsageError(
        f"This run needs about {needed / GIB:.1f} GiB of memory, and {where} has "
        f"{there / GIB:.1f} GiB. {advice}. {environment.MEMORY}, in GiB, states another limit for "
        "the machine."
    )


def _changes_that_fit(
    values: dict[str, Any],
    estimate: Callable[[dict[str, Any]], MemoryEstimate],
    device: torch.device,
) -> dict[str, Any]:
    best, changes = estimate({}), dict[str, Any]()
    for key, value in _savings(values):
        with suppress(UsageError):
            tried = estimate(changes | {key: value})
            fits = not tried.shortage(device)
            if fits or tried.graphs + tried.work < _WORTH_A_CHANGE * (best.graphs + best.work):
                best, changes[key] = tried, value
            if fits:
                return changes
    return {}


def _savings(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield option values that save memory, first those that change the experiment least."""
    yield from [("view_walks", 100), ("batch_size", 1024), ("fanout", 10), ("batch_size", 128)]
    yield from [("backbone", "gcn"), ("layers", 2)]
    for key in ("hidden", "width"):
        width = values.get(key)
        while isinstance(width, int) and (width := width // 2) >= 16:
            yield key, width


def memory_limit() -> int:
    """Return the bytes that a run may use: `NGIL_MEMORY`, or what the system allows."""
    if stated := environment.variable(environment.MEMORY):
        with suppress(ValueError, OverflowError):
            if (limit := int(float(stated) * GIB)) > 0:
                return limit
        raise UsageError(f"{environment.MEMORY} is {stated!r}. Give GiB, as in 16.")
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cgroup_limits(membership: Path, root: Path) -> Iterator[int]:
    """Yield the memory limit of this process's cgroup (version 1 or 2) and of its parents."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                for group in (Path(path.lstrip("/")), *Path(path.lstrip("/")).parents):
                    with suppress(OSError, ValueError):
                        yield int((root / controllers / group / name).read_text())
