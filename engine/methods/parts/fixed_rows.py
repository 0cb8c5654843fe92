"""The base class of the methods that learn from a fixed row for each node, without gradients."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from engine.data.graph import Graph, Ids
from engine.methods.base import Method
from engine.methods.context import Context
from engine.methods.parts.ridge_rows import Rows
from engine.scenario.extent import Extent
from engine.scenario.protocol import Protocol
from engine.scenario.task import Task

NARROWEST, WIDEST = 8, 16_384
CPU = torch.device("cpu")
_WIDTH_BYTES = 8


class FixedRows(Method):
    """Keeps sums of its training nodes' `Rows`, which are narrowed to fit a memory budget.

    A subclass has the option `width`, and calls `choose_width` before it first uses `rows`.
    """

    @classmethod
    @abstractmethod
    def rows_of(cls, options: Any, features: int, width: int, device: torch.device) -> Rows:
        """Return the map from nodes to rows of at most `width` entries."""

    @classmethod
    @abstractmethod
    def state_bytes(cls, width: int, classes: int) -> int:
        """Return the most bytes that the sums take."""

    @classmethod
    def least_memory(cls, options: Any, protocol: Protocol, extent: Extent) -> int:
        width = cls.rows_of(options, extent.features, NARROWEST, CPU).width
        return cls.state_bytes(width, extent.classes) + _WIDTH_BYTES

    @cached_property
    def rows(self) -> Rows:
        """The map from nodes to rows. It is built late, as a checkpoint may hold its width."""
        width = self.memory.get("width", self.options.width)
        return self.rows_of(self.options, self.features, width, self.device)

    def reach(self) -> int | None:
        return self.rows.hops

    def last_hidden_layer(self, graph: Graph, nodes: Ids) -> Tensor:
        """Return the nodes' rows, which are fixed and not learnt."""
        return torch.cat([*self.rows.batches(graph, nodes)])

    def training_rows(self, task: Task) -> Iterator[tuple[Tensor, slice]]:
        """Yield the rows of the task's training nodes in chunks, each with its place among them."""
        where, start = (task.graph, task.train.nodes), 0
        are_few = task.is_step and len(task.train) < self.features
        for rows in [self.rows.of_few(*where)] if are_few else self.rows.batches(*where):
            yield rows, slice(start, start := start + len(rows))

    def choose_width(self, task: Task, context: Context) -> None:
        """Before the first task, narrow the rows until the sums of all classes fit the budget."""
        if self.memory or not (budget := task.memory_budget):
            return
        widths = range(NARROWEST, self.rows.width + 1)
        fitting = bisect_right(
            widths, budget.bytes - _WIDTH_BYTES, key=lambda w: self.state_bytes(w, budget.classes)
        )
        if fitting < len(widths):
            self.memory["width"] = widths[max(fitting - 1, 0)]
            del self.rows
            context.log(f"To fit memory_budget, a row has {self.rows.width:,} entries.")
