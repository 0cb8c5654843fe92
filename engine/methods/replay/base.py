"""The base class of the experience replay methods."""

import math
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from engine.data.graph import Ids
from engine.errors import EngineError
from engine.methods.bare import Bare, Term
from engine.methods.context import Context
from engine.methods.parts.state_size import bytes_of_node
from engine.methods.replay import memory
from engine.methods.replay.budget import Budget as Budget
from engine.methods.replay.budget import buffer_size
from engine.methods.replay.byte_budget import ByteBudget
from engine.methods.replay.reweighting import Doubles, match_means
from engine.options.needs import Needs
from engine.scenario.extent import Extent
from engine.scenario.protocol import Protocol
from engine.scenario.task import Labelled, Task

_REWEIGHTING = Needs.true("reweight")


Reweight = Annotated[
    bool, Field(description="Weight replayed nodes by kernel mean matching (SEA-ER, Eq. 6).")
]


class Replay(Bare):
    """The base class of methods that store some nodes of each task and train on them again.

    A subclass defines `select`, and may override `store`. After each task, the selected nodes are
    appended to `memory["buffers"]`. The loss is the mean loss of the new nodes, plus the mean loss
    of each old task's buffer: Eq. 4 of the SEA-ER paper. With `reweight`, each stored node's loss
    is multiplied by its weight β from kernel mean matching (Eq. 5 and 6).
    """

    class Options(Bare.Options):
        budget: Budget = 0.05
        neighbours: bool = Field(True, description="Replay stored nodes with their neighbours.")
        reweight: Reweight = False
        beta_min: Annotated[float, _REWEIGHTING] = Field(
            0.1, ge=0, le=1, description="Lowest weight of a replayed node."
        )
        beta_max: Annotated[float, _REWEIGHTING] = Field(
            10.0, ge=1, description="Highest weight of a replayed node."
        )
        solver: Annotated[Literal["scipy", "cvxpy"], _REWEIGHTING] = Field(
            "scipy", description="Re-weighting's solver."
        )
        sum_tolerance: Annotated[float | None, _REWEIGHTING] = Field(
            None,
            ge=0,
            description="The most that the mean weight may differ from 1. Needs solver=cvxpy.",
        )
        match_block: Annotated[int, _REWEIGHTING] = Field(
            1024,
            ge=0,
            description="Re-weight in random blocks of at most this many nodes; 0 uses one block.",
        )

        @model_validator(mode="after")
        def _sum_needs_cvxpy(self) -> Self:
            if self.sum_tolerance is not None and self.solver != "cvxpy":
                raise ValueError("sum_tolerance needs the cvxpy solver. Add --set solver=cvxpy")
            return self

    options: Options
    stores = "node ids and labels, and copies of their subgraphs if old nodes leave the graph"
    needs_tasks: ClassVar[str] = "it selects its buffer from the nodes of a whole task"

    @classmethod
    def least_memory(cls, options: Any, protocol: Protocol, extent: Extent) -> int:
        is_copy = not (protocol.keeps_old_nodes and options.neighbours)
        return extent.tasks * bytes_of_node(extent, is_copy=is_copy)

    @abstractmethod
    def select(self, task: Task, count: int, context: Context) -> Ids:
        """Return the positions in `task.train` of the `count` nodes to store, [count].

        It is called after training on `task`, with `count` from 1 to `len(task.train)`.
        """

    def consolidate(self, task: Task, context: Context) -> None:
        """Select nodes of `task` within the budget, and append them to the buffers."""
        train = task.train
        if task.memory_budget:
            budget = ByteBudget(self.memory, task, lambda nodes: self.store(nodes, task, context))
            shuffled = train.take(context.rng("room").permutation(len(train)))
            # The selected nodes may take less room than random ones, so select more than fit.
            count = min(len(train), 2 * budget.count(shuffled, budget.room) + len(task.classes))
            budget.add(self._selected(task, count, context))
        elif count := buffer_size(self.options.budget, train):
            stored = self.store(self._selected(task, count, context), task, context)
            self.memory.setdefault("buffers", []).append(stored)
        else:
            return
        if self.options.reweight and task.index == 0 and memory.is_copy(self.memory["buffers"][0]):
            context.log("Re-weighting is inactive: new edges do not affect the stored copies.")

    def _selected(self, task: Task, count: int, context: Context) -> Labelled:
        positions = self.select(task, count, context)
        try:
            return task.train.take(positions)
        except IndexError:
            raise EngineError(
                f"{type(self).__name__}.select must return positions in task.train, which are "
                "whole numbers below len(task.train), and not node ids."
            ) from None

    def store(self, chosen: Labelled, task: Task, context: Context) -> memory.Stored:
        """Return the buffer entry for `chosen`: their ids if they stay in the graph, else a copy.

        With `neighbours=false`, it is always a copy of their features, without edges.
        """
        if task.keeps_old_nodes and self.options.neighbours:
            return memory.by_id(chosen)
        return memory.by_copy(chosen, self.options.hops if self.options.neighbours else 0)

    def terms(self, task: Task, context: Context) -> list[Term]:
        return super().terms(task, context) + self.replayed(task, context)

    def replayed(self, task: Task, context: Context) -> list[Term]:
        """Return one term named "replay" for each old task's buffer: its weighted mean loss."""
        stored = self.memory.get("buffers", [])
        buffers = [memory.recall(entry, task.graph) for entry in stored]
        weights = [self.mean_weights(buffer.labels) for buffer in buffers]
        if self.options.reweight and stored and not memory.is_copy(stored[0]):
            beta = self.importance(Labelled.join(buffers).nodes, task, context)
            parts = np.split(beta.astype(np.float32), np.cumsum([len(b) for b in buffers])[:-1])
            weights = [mean * part for mean, part in zip(weights, parts, strict=True)]
        return [Term("replay", *pair) for pair in zip(buffers, weights, strict=True)]

    def one_mean(self, terms: list[Term], weight: float = 1.0) -> list[Term]:
        """Return `terms` with weights that give `weight` × one mean loss over all their nodes.

        Each of `terms` is a mean of its own. Any weights β within it are kept.
        """
        if not terms:
            return []
        weights = weight * self.mean_weights(np.concatenate([t.nodes.labels for t in terms]))
        parts = np.split(weights, np.cumsum([len(term.nodes) for term in terms])[:-1])
        return [
            term._replace(weights=part * (term.weights / self.mean_weights(term.nodes.labels)))
            for term, part in zip(terms, parts, strict=True)
        ]

    def importance(self, nodes: Ids, task: Task, context: Context) -> Doubles:
        """Return the weight β of each stored node (SEA-ER, Eq. 6), [nodes].

        It matches the nodes' embeddings on the current graph to those on the previous graph, both
        computed with the current model.
        """
        assert task.previous_graph is not None
        options = self.options
        now, before = (self.represent(graph, nodes) for graph in (task.graph, task.previous_graph))
        # The kernel matrix is quadratic in size, so large buffers are matched in random blocks.
        count = math.ceil(len(nodes) / (options.match_block or len(nodes)))
        beta, bounds = np.empty(len(nodes)), (options.beta_min, options.beta_max)
        for block in np.array_split(context.rng("match").permutation(len(nodes)), count):
            block.sort()
            beta[block] = match_means(
                now[block], before[block], bounds, options.solver, options.sum_tolerance
            )
        context.log(
            f"Task {task.index + 1} replays {len(nodes)} nodes with weights from "
            f"{beta.min():.2f} to {beta.max():.2f}, mean {beta.mean():.2f}"
            + (f", matched in {count} blocks." if count > 1 else ".")
        )
        return beta
