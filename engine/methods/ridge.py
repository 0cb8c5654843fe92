"""Ridge: a closed-form method that stores running sums in place of nodes."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, field_validator
from torch import Tensor
from torch.nn.functional import normalize

from engine.data.graph import Graph, Ids
from engine.methods.context import Context
from engine.methods.fixed_rows import (
    COSINE_SCALE,
    NARROWEST,
    WIDEST,
    WIDTH_BYTES,
    FixedRows,
    class_sum_bytes,
)
from engine.methods.ridge_solver import STRIP, Fit, Sums
from engine.nn.dense import CPU, keep_freed_memory
from engine.nn.rows import NARROW, Rows
from engine.options.needs import Needs
from engine.scenario.extent import Extent
from engine.scenario.task import MemoryBudget, Task

_DRIFT_SAMPLE = 1024
_PILOT_PENALTY = 1.0
_PENALTY_FACTOR = 2.0
"""λ is this multiple of the estimate, which wrongly assumes that the rows are independent."""
_LOGIT_SCALE = 8.0
"""Scales scores to logits. On seven graphs, factors of 5 to 11 gave the best validation loss."""

_ENOUGH_WIDTH = 2048
"""With this many entries, hashing costs less than giving up the exact Gram matrix does."""

_BUDGET = Needs("a memory_budget", lambda _, protocol: protocol.memory_budget is not None)
_NEW_EDGES = Needs("graph=evolving and hops above 0", lambda o, p: p.graph == "evolving" and o.hops)
_WHOLE_TASKS = Needs("stream_batch to be unset", lambda _, protocol: not protocol.stream_batch)


def main_directions(rows: Tensor, rank: int) -> Tensor:
    """Return `rank` orthogonal rows B, longest last, for which BᵀB is nearest to rowsᵀ·rows."""
    vectors = torch.linalg.eigh(rows @ rows.T).eigenvectors
    return vectors[:, max(len(rows) - rank, 0) :].T @ rows


def whitened_means(class_sums: Tensor, directions: Tensor, penalty: float) -> Tensor:
    """Return G⁻¹s / √(sᵀG⁻¹s) for each class's sum s, [width, classes].

    G is ZᵀZ + λI along the `main_directions`, and as large as along the weakest of them elsewhere.
    Without directions, the result is each class's mean at unit length.
    """
    sizes = directions.square().sum(1, keepdim=True)
    shrinking = 1 - (sizes[:1] + penalty) / (sizes + penalty)
    units = normalize(directions)
    solved = class_sums - units.T @ (shrinking * (units @ class_sums))
    return solved / (solved * class_sums).sum(0).clamp(min=1e-24).sqrt()


def draw_in_proportion(
    sizes: NDArray[np.float64], count: int, rng: np.random.Generator
) -> tuple[Ids, NDArray[np.float64]]:
    """Draw up to `count` positions without replacement, and return them with their chances.

    This is priority sampling (Duffield et al. 2007). A sum over the drawn positions, each divided
    by its chance, estimates the sum over all with a size above 0 without bias.
    """
    priorities = np.append(sizes / (1 - rng.random(len(sizes))), 0)
    *first, next_one = np.argsort(-priorities, kind="stable")[: count + 1]
    drawn = np.array([place for place in first if priorities[place]], np.int64)
    return drawn, sizes[drawn] / np.maximum(sizes[drawn], priorities[next_one])


class Ridge(FixedRows):
    """Solves one least-squares fit from running sums, as if it had kept every training row.

    A fixed map turns each node into a row of Z. Each task adds its training nodes to ZᵀΩZ and ZᵀΩY,
    for one-hot labels Y and row weights Ω, and then solves (ZᵀΩZ + λI) W = ZᵀΩY.
    """

    class Options(FixedRows.Options):
        hops: int = Field(4, ge=0, le=16, description="Propagation steps; 0 ignores the edges.")
        width: int = Field(
            4096,
            ge=NARROWEST,
            le=WIDEST,
            description="Most entries in a node's row. The state is about 2·width² bytes.",
        )
        penalty: float | Literal["auto"] = Field(
            2.0, description="The L2 penalty λ, or auto to estimate it from the running sums."
        )
        expansion: int = Field(
            1024,
            ge=0,
            description=f"Random Fourier features, added if there are at most {NARROW} features.",
        )
        class_balance: Annotated[float, _WHOLE_TASKS] = Field(
            0.5,
            ge=0,
            le=1,
            description="With 0 each training node weighs the same, and with 1 each class.",
        )
        drift: Annotated[float, _NEW_EDGES, _WHOLE_TASKS] = Field(
            4.0,
            ge=0,
            le=1000,
            description="Penalty on the change that new edges cause in old nodes' outputs.",
        )
        drift_nodes: Annotated[int, Needs.positive("sketch"), Needs.positive("drift")] = Field(
            128,
            ge=0,
            le=_DRIFT_SAMPLE,
            description="Where rows are sketched, the old nodes that measure drift, drawn by how "
            "far they moved. 0 draws twice `sketch` of them, all with the same chance.",
        )
        sketch: Annotated[int, Needs.positive("hops")] = Field(
            256,
            ge=0,
            le=4096,
            description="Random directions that estimate a wide row's length in prediction. "
            "0 is exact.",
        )
        low_rank: Annotated[bool, _BUDGET] = Field(
            True,
            description="Under a small memory_budget, keep wide rows and only the Gram matrix's "
            "main directions. false narrows the rows until the whole matrix fits.",
        )

        @field_validator("penalty", mode="before")
        @classmethod
        def _check_penalty(cls, penalty: Any) -> Any:
            if penalty == "auto" or (type(penalty) in (int, float) and 0 < penalty <= 1e12):
                return penalty
            raise ValueError("it must be auto, or a number above 0 and up to 1e12")

    options: Options
    stores = "the Gram matrix of its training rows, and their sum for each class"
    readings = (
        "It follows no one paper. docs/ridge.md has its design and the published closed-form "
        "learners on graphs, and docs/results.md its scores.",
        "Old tasks' scores still fall as more classes compete, as they would in joint training.",
        "Its sums contain each class's mean row, which is a prototype, and it gives no privacy "
        "guarantee.",
        "Online, each step adds its rows with equal weights, and the system is solved only when "
        "the model predicts.",
    )
    _solved: Tensor | None = None
    """In an online run, the coefficients for the present sums, once they have been asked for."""

    @classmethod
    def rows_of(cls, options: Any, features: int, width: int, device: torch.device) -> Rows:
        return Rows(features, options.hops, width, options.expansion, device, options.sketch)

    @classmethod
    def least_bytes(cls, options: Any, width: int, classes: int) -> int:
        return (class_sum_bytes if options.low_rank else Sums.state_bytes)(width, classes)

    @classmethod
    def working_bytes(cls, options: Any, extent: Extent) -> int:
        rows = cls.rows_of(options, extent.features, options.width, CPU)
        held, solving = Sums.working_bytes(rows.width)
        return held + max(solving, rows.working_bytes(extent))

    def learn(self, task: Task, context: Context) -> None:
        if "directions" in self.memory or self._needs_low_rank(task.memory_budget):
            self._learn_low_rank(task, context)
            return
        keep_freed_memory()
        width = self.choose_width(task, context, Sums.state_bytes)
        sums = Sums(width, task.seen, self.memory, self.device)
        if task.is_step:
            self._add_labels(sums, task, balance=0.0)
            self.memory, self._solved = self.memory | sums.state(), None
            return
        stages = context.steps(3)
        next(stages)
        self._add_drift(sums, task, context)
        next(stages)
        self._add_labels(sums, task, self.options.class_balance)
        next(stages)
        fit = self._fit(sums)
        self.memory |= sums.state() | {"weights": fit.weights.cpu()}
        context.log(
            f"Task {task.index + 1}: λ = {fit.penalty:.3g}, from {sums.rows:,} rows.", detail=True
        )
        next(stages, None)

    def predict(self, graph: Graph, nodes: Ids) -> Tensor:
        if "directions" in self.memory:
            penalty = _PILOT_PENALTY if self.options.penalty == "auto" else self.options.penalty
            means = whitened_means(self.memory["class_sums"], self.memory["directions"], penalty)
            return self.times(graph, nodes, COSINE_SCALE * means)
        if (weights := self.memory.get("weights", self._solved)) is None:
            width, classes = self.memory["class_sums"].shape
            sums = Sums(width, classes, self.memory, self.device)
            weights = self._solved = self._fit(sums).weights
        return self.times(graph, nodes, _LOGIT_SCALE * weights)

    def _needs_low_rank(self, budget: MemoryBudget | None) -> bool:
        """Return whether, before the first task, only too narrow a Gram matrix would fit."""
        if self.memory or not (budget and self.options.low_rank):
            return False
        enough = min(self.rows.width, _ENOUGH_WIDTH, 2 * (self.features + budget.classes))
        return Sums.state_bytes(enough, budget.classes) + WIDTH_BYTES > budget.bytes

    def _learn_low_rank(self, task: Task, context: Context) -> None:
        """Add to the class sums, and keep as many main directions of the rows as also fit."""
        is_first, budget = not self.memory, task.memory_budget
        width = self.choose_width(task, context, class_sum_bytes, self.rows.linear)
        directions = self.memory.get("directions", torch.zeros(0, width))[:, :width].to(self.device)
        rank = len(directions)
        if budget:
            rank = min(width, (budget.bytes - WIDTH_BYTES) // (4 * width) - budget.classes)
        if is_first:
            context.log(
                f"To fit memory_budget, only {rank:,} directions of the Gram matrix are kept, and "
                "expansion, class_balance, drift and penalty=auto have no effect."
            )
        for rows, part in self.training_rows(task, width):
            self.add_class_sums(rows, task.train.labels[part], task.seen)
            for chunk in rows.split(max(rank, STRIP)):
                directions = main_directions(torch.cat([directions, chunk]), rank)
        self.memory["directions"] = directions.cpu()

    def _add_labels(self, sums: Sums, task: Task, balance: float) -> None:
        """Add the training rows to `sums`, each weighted by its class size ** -balance."""
        labels = torch.tensor(task.train.labels, device=self.device)
        weights = labels.bincount()[labels].float() ** -balance
        for rows, part in self.training_rows(task, sums.width):
            sums.add(rows, labels[part], weights[part])

    def _add_drift(self, sums: Sums, task: Task, context: Context) -> None:
        """Penalise the directions in which new edges moved a sample of the old nodes' rows.

        The old rows were summed on an older graph, so the sums are out of date in those directions.
        """
        before, options = task.previous_graph, self.options
        if before is None or before is task.graph or not (options.drift and before.size):
            return
        rng = context.rng("drift")
        if self.rows.sketch and options.drift_nodes:
            distances = self.rows.squared_moves(before, task.graph)
            nodes, chances = draw_in_proportion(distances, options.drift_nodes, rng)
        else:
            count = min(before.size, _DRIFT_SAMPLE, 2 * self.rows.sketch or _DRIFT_SAMPLE)
            nodes, chances = rng.choice(before.size, count, False), np.array([count / before.size])
        if len(nodes):
            rows_of = self.rows.of_few if self.rows.sketch else self.last_hidden_layer
            old, new = (rows_of(g, nodes) for g in (before, task.graph))
            moved = (new - old)[:, : min(sums.width, self.rows.moving)]
            scales = np.sqrt(options.drift * sums.mass / (before.size * chances))
            sums.penalise(moved * torch.from_numpy(scales[:, None]).to(moved))

    def _fit(self, sums: Sums) -> Fit:
        if (penalty := self.options.penalty) == "auto":
            found = sums.evident_penalty(_PILOT_PENALTY)
            penalty = _PILOT_PENALTY if found is None else _PENALTY_FACTOR * found
        return sums.solve(penalty, self.memory.get("weights"))
