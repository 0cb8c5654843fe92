"""The base of `ridge` and `prototypes`, which keep sums of fixed rows, and need no gradients."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from engine.data.graph import Graph, Ids
from engine.methods.base import Method
from engine.methods.context import Context
from engine.nn.dense import CPU
from engine.nn.rows import Rows
from engine.scenario.extent import Extent
from engine.scenario.protocol import Protocol
from engine.scenario.task import MemoryBudget, Task

NARROWEST, WIDEST = 8, 16_384
WIDTH_BYTES = 8
"""The bytes that a narrowed method needs to remember its width."""
COSINE_SCALE = 30.0
"""Scales cosines to logits. It changes the probabilities, and not the predicted class."""


def _fitting_width(budget: MemoryBudget, widest: int, size: Callable[[int, int], int]) -> int:
    """Return the largest width up to `widest` whose `size(width, classes)` fits `budget`."""
    room = budget.bytes - WIDTH_BYTES
    fitting = bisect_right(range(1, widest + 1), room, key=lambda w: size(w, budget.classes))
    return max(fitting, min(widest, NARROWEST))


def class_sum_bytes(width: int, classes: int) -> int:
    """Return the bytes of one row for each class."""
    return 4 * width * classes


class FixedRows(Method):
    """Keeps sums of its training nodes' `Rows`, which are narrowed to fit a memory budget.

    A subclass has the option `width`, calls `choose_width` at the start of each task, and keeps the
    sum of each class's rows in `memory["class_sums"]`, [width, classes].
    """

    @classmethod
    @abstractmethod
    def rows_of(cls, options: Any, features: int, width: int, device: torch.device) -> Rows:
        """Return the map from nodes to rows of at most `width` entries."""

    @classmethod
    def least_memory(cls, options: Any, protocol: Protocol, extent: Extent) -> int:
        width = cls.rows_of(options, extent.features, NARROWEST, CPU).width
        return cls.least_bytes(options, width, extent.classes) + WIDTH_BYTES

    @classmethod
    def least_bytes(cls, options: Any, width: int, classes: int) -> int:
        """Return the bytes that the sums of rows with `width` entries need."""
        return class_sum_bytes(width, classes)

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

    def training_rows(self, task: Task, width: int) -> Iterator[tuple[Tensor, slice]]:
        """Yield the training nodes' first `width` entries in chunks, each with its place."""
        where, start = (task.graph, task.train.nodes), 0
        is_cheap = task.is_step or sp.issparse(task.graph.features)
        are_few = is_cheap and 0 < 2 * len(task.train) < min(self.features, self.rows.width)
        for rows in [self.rows.of_few(*where)] if are_few else self.rows.batches(*where):
            yield rows[:, :width], slice(start, start := start + len(rows))

    def add_class_sums(self, rows: Tensor, labels: Ids, classes: int) -> None:
        """Add `rows` [n, width] to the sums of their `labels`, which are cut to that width."""
        width = rows.shape[1]
        sums = self.memory.get("class_sums", torch.zeros(width, 0))[:width]
        added = rows.T @ one_hot(torch.tensor(labels, device=self.device), classes).float()
        self.memory["class_sums"] = pad(sums, (0, classes - sums.shape[1])) + added.cpu()

    def times(self, graph: Graph, nodes: Ids, weights: Tensor) -> Tensor:
        """Return the rows of `nodes` times `weights`, which may lack the rows' last entries."""
        weights = pad(weights.to(self.device), (0, 0, 0, self.rows.width - len(weights)))
        return self.rows.times(graph, nodes, weights)

    def choose_width(
        self, task: Task, context: Context, size: Callable[[int, int], int], widest: int = WIDEST
    ) -> int:
        """Return how many entries of a row to sum, so that `size(width, classes)` fits the budget.

        Before the first task, the rows are hashed to that width. If a continued run brings more
        classes, their last entries are left out, since the sums cannot be hashed again.
        """
        has_sums = "class_sums" in self.memory
        width = len(self.memory["class_sums"]) if has_sums else self.rows.width
        budget = task.memory_budget
        if not budget or (fitting := _fitting_width(budget, min(width, widest), size)) == width:
            return width
        if not has_sums:
            self.memory["width"] = max(fitting, NARROWEST)
            del self.rows
            fitting = self.rows.width
        context.log(f"To fit memory_budget, a row has {fitting:,} entries.")
        return fitting
