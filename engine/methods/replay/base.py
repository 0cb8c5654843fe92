"""The base classes of the experience replay methods, and their re-weighting of stored nodes."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator
from torch import Tensor

from engine.data.graph import Floats, Ids
from engine.errors import EngineError
from engine.methods.bare import Bare, Batch, Term
from engine.methods.base import bytes_of_node
from engine.methods.context import Context
from engine.methods.gradient import KERNEL_SCALES, ONE_HEAD, with_old_margin
from engine.methods.replay import memory
from engine.methods.replay.budget import Budget, ByteBudget, Proportional, buffer_size
from engine.methods.replay.selection import Doubles, best_by_class
from engine.nn.threads import thread_limit
from engine.options.needs import Needs
from engine.scenario.extent import Extent
from engine.scenario.protocol import Protocol
from engine.scenario.task import Labelled, Task

_KERNEL_ROWS = 32
_REWEIGHTING = Needs.true("reweight")
Reweight = Annotated[
    bool, Field(description="Weight replayed nodes by kernel mean matching (SEA-ER, Eq. 6).")
]
OldMargin = Annotated[
    float,
    Field(
        ge=0,
        description="In training, lower the old classes' logits by this × log(nodes of a new class "
        "/ stored nodes of an old one).",
    ),
    ONE_HEAD,
]


class Replay(Bare):
    """The base class of methods that store some nodes of each task and train on them again.

    A subclass defines `select`, and may override `store`. After each task, the selected nodes are
    appended to `memory["buffers"]`. The loss is the mean loss of the new nodes, plus the mean loss
    of each old task's buffer: Eq. 4 of the SEA-ER paper. With `reweight`, each stored node's loss
    is multiplied by its weight β from kernel mean matching (Eq. 5 and 6).

    A few stored nodes are soon fitted, and then no longer defend their classes against a whole new
    task. So old classes must win by a margin in training, which grows as their buffers shrink.
    """

    class Options(Bare.Options):
        budget: Budget = 0.05
        neighbours: bool = Field(True, description="Replay stored nodes with their neighbours.")
        old_margin: OldMargin = 1.0
        reweight: Reweight = False
        beta_min: Annotated[float, _REWEIGHTING] = Field(
            0.5, ge=0, le=1, description="Lowest weight that matching gives a node."
        )
        beta_max: Annotated[float, _REWEIGHTING] = Field(
            2.0, ge=1, description="Highest weight that matching gives a node."
        )
        unit_mean: Annotated[bool, _REWEIGHTING] = Field(
            True,
            description="Then scale the weights to a mean of 1, so that a strong shift does not "
            "weaken replay.",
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
    _margin = 0.0
    """What the loss subtracts from the old classes' logits in the present task."""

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

    def node_losses(self, logits: Tensor, labels: Tensor, task: Task) -> Tensor:
        return super().node_losses(with_old_margin(logits, self._margin, task), labels, task)

    def replayed(self, task: Task, context: Context) -> list[Term]:
        """Return one term named "replay" for each old task's buffer: its weighted mean loss."""
        stored = self.memory.get("buffers", [])
        buffers = [memory.recall(entry, task.graph) for entry in stored]
        self._margin = self.options.old_margin * _log_imbalance(buffers, task)
        weights = [self.mean_weights(buffer.labels) for buffer in buffers]
        if self.options.reweight and stored and not memory.is_copy(stored[0]):
            beta = self.matched_weights(Labelled.join(buffers).nodes, task, context)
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

    def matched_weights(self, nodes: Ids, task: Task, context: Context) -> Doubles:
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
        if options.unit_mean and beta.any():
            beta /= beta.mean()
        context.log(
            f"Task {task.index + 1} replays {len(nodes)} nodes with weights from "
            f"{beta.min():.2f} to {beta.max():.2f}, mean {beta.mean():.2f}"
            + (f", matched in {count} blocks." if count > 1 else "."),
            detail=True,
        )
        return beta


class ReplayByClass(Replay):
    """Replay that selects within each class, and can do so before it trains on the task.

    Its options give the ways in which the CGLB and CaT benchmarks train such methods.
    """

    class Options(Replay.Options):
        train_on: Literal["task+old", "task+memory", "memory"] = Field(
            "task+old",
            description="The task and the old tasks' buffers; the task and all buffers, its own "
            "included; or those buffers alone. The last two select before training.",
        )
        proportional_budget: Proportional = False

    options: Options

    @classmethod
    def refusal(cls, options: Any, protocol: Protocol) -> str | None:
        if options.reweight and options.train_on != "task+old":
            return "reweight applies to old tasks' buffers only, so it needs train_on=task+old"
        return super().refusal(options, protocol)

    def best(self, scores: ArrayLike, task: Task, count: int) -> Ids:
        """Return the positions of the `count` training nodes with each class's best `scores`."""
        proportional = self.options.proportional_budget
        return best_by_class(scores, task.train.labels, count, proportional=proportional)

    def batches(self, task: Task, context: Context) -> Iterable[Batch]:
        if self.options.train_on != "task+old":
            super().consolidate(task, context)
        return super().batches(task, context)

    def terms(self, task: Task, context: Context) -> list[Term]:
        new, *replayed = super().terms(task, context)
        if self.options.train_on == "task+old" or not replayed:
            return [new, *replayed]
        stored = self.one_mean(replayed)
        return stored if self.options.train_on == "memory" else [new, *stored]

    def consolidate(self, task: Task, context: Context) -> None:
        if self.options.train_on == "task+old":
            super().consolidate(task, context)


def _log_imbalance(buffers: list[Labelled], task: Task) -> float:
    """Return log(training nodes of a class of `task` / stored nodes of another), and at least 0."""
    stored = sum(np.isin(buffer.labels, task.classes, invert=True).sum() for buffer in buffers)
    if not stored:
        return 0.0
    new, old = len(task.train) / len(task.classes), stored / (task.seen - len(task.classes))
    return math.log(max(new / old, 1))


def kernel(left: Floats, right: Floats) -> Doubles:
    """Return the matrix of Σ_α exp(−α‖x − y‖), [n, m], for `left` [n, d] and `right` [m, d]."""
    centre = left.mean(0, dtype=np.float64)
    a, b = left - centre, right - centre
    total, twice = np.zeros((len(a), len(b))), 2 * a @ b.T
    of_a, of_b = (a * a).sum(1)[:, None], (b * b).sum(1)
    # A few rows at a time stay in the cache.
    for rows in (slice(start, start + _KERNEL_ROWS) for start in range(0, len(a), _KERNEL_ROWS)):
        distances = np.sqrt((of_a[rows] + of_b - twice[rows]).clip(min=0))
        for scale in KERNEL_SCALES:
            total[rows] += np.exp(-scale * distances)
    return total


def match_means(
    now: Floats,
    before: Floats,
    bounds: tuple[float, float],
    solver: str = "scipy",
    sum_tolerance: float | None = None,
) -> Doubles:
    """Return the weights β [nodes] that best match the embeddings `now` to those `before`.

    Both are [nodes, width]. β minimises ½βᵀKβ − κᵀβ within `bounds`, where K is `kernel(now, now)`
    and κ holds the row sums of `kernel(now, before)`. With `sum_tolerance`, which needs the cvxpy
    solver, the mean of β also stays within that distance of 1.
    """
    if np.array_equal(now, before):
        return np.ones(len(now))
    gram, target = kernel(now, now), kernel(now, before).sum(1)
    # Solve for δ = β − 1: the objective then starts at 0, so relative tolerances are tight.
    linear = target - gram.sum(1)
    low, high = bounds[0] - 1, bounds[1] - 1
    if solver == "scipy":
        shift = _solve_with_scipy(gram, linear, low, high)
    else:
        shift = _solve_with_cvxpy(gram, linear, low, high, sum_tolerance)
    return np.clip(1 + shift, *bounds)


def _solve_with_scipy(gram: Doubles, linear: Doubles, low: float, high: float) -> Doubles:
    from scipy.linalg.blas import dsymv
    from scipy.optimize import Bounds, minimize

    def objective(shift: Doubles) -> tuple[float, Doubles]:
        product = dsymv(1.0, gram.T, shift)  # It reads only half of the matrix.
        return float(shift @ (product / 2 - linear)), product - linear

    start = np.zeros(len(linear))
    # SciPy's own BLAS may have loaded just now, after the runner set its limit.
    with thread_limit(1):
        return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=Bounds(low, high)).x


def _solve_with_cvxpy(
    gram: Doubles, linear: Doubles, low: float, high: float, sum_tolerance: float | None
) -> Doubles:
    import cvxpy

    cp: Any = cvxpy
    shift = cp.Variable(len(linear))
    constraints = [shift >= low, shift <= high]
    if sum_tolerance is not None:
        constraints.append(cp.abs(cp.sum(shift)) <= sum_tolerance * len(linear))
    objective = cp.quad_form(shift, cp.psd_wrap(gram)) / 2 - linear @ shift
    cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.CLARABEL)
    return shift.value
