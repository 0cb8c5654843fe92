"""Whether a run fits in memory, and which options would make it fit."""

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
from engine.evaluation.views import expected_links
from engine.methods.base import Method
from engine.scenario.extent import Extent
from engine.scenario.plan import Plan

GIB = 2**30
LIMIT_VARIABLE = "NGIL_MEMORY"
_LIBRARIES = 350 * 2**20
_A_LINK = 16
_WORTH_A_CHANGE = 0.95


@dataclass(frozen=True)
class Footprint:
    """Estimated bytes at the peak."""

    graphs: int
    work: int
    """The method's own, which lie on its device."""

    @classmethod
    def of(cls, method: type[Method], config: RunConfig, dataset: Dataset, plan: Plan) -> Self:
        protocol = config.protocol
        extent = Extent.of(dataset, protocol, plan, method.needs_history)
        nodes, entries = extent.whole
        # The edges' values, the graph in order of arrival, and those of this task and the last.
        # The data set's own arrays are mapped from disk, and give way when memory is short.
        graphs = _LIBRARIES + 4 * 4 * entries + nodes * (extent.row_bytes * 5 // 4 + 100)
        links = _A_LINK * expected_links(dataset.graph, protocol, plan)
        work = method.working_bytes(method.settle(config.options, extent), extent)
        return cls(graphs + links, work)

    def shortage(self, device: torch.device) -> tuple[int, int, str] | None:
        """The bytes that are needed, those that there are, and where, if they are too few."""
        places = [(self.graphs + self.work, memory_limit(), "this machine")]
        if device.type == "cuda":
            on_gpu = torch.cuda.get_device_properties(device).total_memory
            places = [(self.graphs, memory_limit(), "this machine"), (self.work, on_gpu, "the GPU")]
        return next((place for place in places if place[0] > place[1]), None)


def refuse_what_cannot_fit(
    method: type[Method], config: RunConfig, dataset: Dataset, plan: Plan, device: torch.device
) -> None:
    def estimate(changes: dict[str, Any]) -> Footprint:
        values = config.flat() | changes
        protocol, options = config.protocol.pick(values), method.Options.pick(values)
        return Footprint.of(
            method, replace(config, protocol=protocol, options=options), dataset, plan
        )

    if not (shortage := Footprint.of(method, config, dataset, plan).shortage(device)):
        return
    needed, there, where = shortage
    changes = _changes_that_fit(config.flat(), estimate, device)
    settings = " ".join(f"--set {key}={value}" for key, value in changes.items())
    advice = f"It would fit with {settings}" if changes else "No option makes it fit"
    raise UsageError(
        f"This run needs about {needed / GIB:.1f} GiB of memory, and {where} has "
        f"{there / GIB:.1f} GiB. {advice}. {LIMIT_VARIABLE}, in GiB, states another limit for "
        "the machine."
    )


def _changes_that_fit(
    values: dict[str, Any], estimate: Callable[[dict[str, Any]], Footprint], device: torch.device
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
    """Those that change the experiment least come first."""
    yield from [("view_walks", 100), ("batch_size", 1024), ("fanout", 10), ("batch_size", 128)]
    yield from [("backbone", "gcn"), ("layers", 2)]
    for key in ("hidden", "width"):
        width = values.get(key)
        while isinstance(width, int) and (width := width // 2) >= 16:
            yield key, width


def memory_limit() -> int:
    """The machine's memory, or the less that a container or a cluster's job is granted."""
    if stated := os.environ.get(LIMIT_VARIABLE):
        with suppress(ValueError, OverflowError):
            if (limit := int(float(stated) * GIB)) > 0:
                return limit
        raise UsageError(f"{LIMIT_VARIABLE} is {stated!r}. Give GiB, as in 16.")
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cgroup_limits(membership: Path, root: Path) -> Iterator[int]:
    """Those of the process's version 2 control group, and of each above it."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            if line.startswith("0::/"):
                group = Path(line.removeprefix("0::/"))
                for folder in (group, *group.parents):
                    with suppress(OSError, ValueError):
                        yield int((root / folder / "memory.max").read_text())
