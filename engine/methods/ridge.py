"""Ridge: a closed-form method that stores running sums in place of nodes."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import normalize, one_hot, pad

from engine.data.graph import Graph, Ids
from engine.methods.context import Context
from engine.methods.fixed_rows import (
    COSINE_SCALE,
    CPU,
    NARROW,
    NARROWEST,
    WIDEST,
    WIDTH_BYTES,
    FixedRows,
    Rows,
    class_sum_bytes,
)
from engine.nn.dense import product
from engine.options.needs import Needs
from engine.scenario.extent import Extent
from engine.scenario.task import MemoryBudget, Task

_STRIP = 256
_PROBES = 32
_MIN_PENALTY = 1e-7
"""The penalty is at least this times the number of rows. A smaller one is lost in float32."""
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


@dataclass(frozen=True)
class Fit:
    """The solution of a ridge regression."""

    weights: Tensor
    """The coefficients, [width, classes]."""
    penalty: float
    """The λ that was used, which may be larger than the one requested."""
    freedom: float
    """The effective degrees of freedom for each class: the trace of the hat matrix."""
    noise: float
    """The residual variance of a row, summed over classes and corrected for `freedom`."""


class Sums:
    """The running sums ZᵀΩZ and ZᵀΩY, for rows Z, one-hot labels Y and row weights Ω.

    ZᵀΩZ is symmetric, so only its upper part is stored, as horizontal strips that begin at the
    diagonal. That halves both the state and the work.
    """

    def __init__(self, width: int, classes: int, kept: dict[str, Any], device: torch.device):
        """Continue from `kept`, an earlier `state()` or {}. Its tensors may be changed in place.

        If it is wider than `width`, the sums of its rows' last entries are dropped.
        """
        shapes = [(min(_STRIP, rest), rest) for rest in range(width, 0, -_STRIP)]
        strips = kept.get("gram") or [torch.zeros(shape) for shape in shapes]
        self.gram: list[Tensor] = [
            strip[:rows, :columns].contiguous().to(device)
            for strip, (rows, columns) in zip(strips, shapes, strict=False)
        ]
        by_class = kept.get("class_sums", torch.zeros(width, 0))[:width].to(device)
        self.class_sums = pad(by_class, (0, classes - by_class.shape[1]))
        self.rows: int = kept.get("rows", 0)
        self.mass: float = kept.get("mass", 0.0)
        """The sum of the rows' weights."""

    @staticmethod
    def working_bytes(width: int) -> tuple[int, int]:
        """Return the bytes of the strips with their checkpoint, and the extra bytes of a solve."""
        return 4 * width * (width + _STRIP), 2 * width * (width + 4 * _STRIP)

    @staticmethod
    def state_bytes(width: int, classes: int) -> int:
        """Return the bytes of `state()` and of the weights that solve it."""
        gram = sum(min(_STRIP, rest) * rest for rest in range(width, 0, -_STRIP))
        return 4 * gram + 2 * class_sum_bytes(width, classes) + 16

    def state(self) -> dict[str, Any]:
        """Return the sums as a dict of CPU tensors and numbers, for the method's `memory`."""
        tensors = {"gram": [s.cpu() for s in self.gram], "class_sums": self.class_sums.cpu()}
        return tensors | {"rows": self.rows, "mass": self.mass}

    def add(self, rows: Tensor, labels: Tensor, weights: Tensor) -> None:
        """Add `rows` [n, width] with their `labels` [n] and `weights` [n]."""
        roots = weights.sqrt()[:, None]
        scaled = rows * roots
        self.penalise(scaled)
        self.class_sums += product(scaled.T, one_hot(labels, self.class_sums.shape[1]) * roots)
        self.rows += len(rows)
        self.mass += float(weights.double().sum())

    def penalise(self, rows: Tensor) -> None:
        """Add ‖rows·W‖² to the loss, for the coefficients W and `rows` [n, width or fewer]."""
        _add_gram(self.gram, rows.T.contiguous(), 1)

    def solve(self, penalty: float) -> Fit:
        """Solve (ZᵀΩZ + λI) W = ZᵀΩY, where λ is `penalty` times the mean row weight.

        The penalty is raised if it is too small for the system to be solved in float32.
        """
        width, classes = self.class_sums.shape
        if not self.rows:
            return Fit(torch.zeros_like(self.class_sums), penalty, 0.0, 1.0)
        mean_weight = self.mass / self.rows
        penalty = max(penalty, _MIN_PENALTY * self.rows)
        while (factor := _Cholesky.of(self.gram, penalty * mean_weight)) is None:
            penalty *= 10
        ridge = penalty * mean_weight

        # Hutchinson's estimate of the trace of the inverse costs a few more right-hand sides.
        signs = 2 * np.random.RandomState(0).randint(2, size=(width, _PROBES)) - 1
        sides = torch.cat([self.class_sums, torch.from_numpy(signs).to(self.class_sums)], 1)
        halfway = factor.forward(sides)
        weights = factor.backward(halfway[:, :classes])
        squares = halfway.double().square().sum(0)
        freedom = min(max(width - ridge * float(squares[classes:].mean()), 1), self.rows)
        error = self.mass - float(squares[:classes].sum()) - ridge * float(weights.square().sum())
        noise = max(error / mean_weight, 0) / max(self.rows - freedom, 1)
        return Fit(weights.contiguous(), penalty, freedom, noise)


def _add_gram(strips: list[Tensor], columns: Tensor, sign: int) -> None:
    """Add ±columns·columnsᵀ to a matrix's `strips`. `columns` may lack the last rows."""
    for strip, start in zip(strips, range(0, len(columns), _STRIP), strict=False):
        rest = columns[start:]
        strip[: len(rest), : len(rest)].add_(product(rest[:_STRIP], rest.T), alpha=sign)


@dataclass(frozen=True)
class _Cholesky:
    """The factor L of a matrix LLᵀ, by strips. Nearly all of its work is in fast `product`s."""

    corners: list[Tensor]
    """Each strip's triangle on the diagonal."""
    panels: list[Tensor]
    """The part of L below each corner."""

    @classmethod
    def of(cls, gram: list[Tensor], ridge: float) -> "_Cholesky | None":
        """Factorise the strips `gram` + ridge·I. Return None if that is numerically singular."""
        left, corners, panels, failures = [strip.clone() for strip in gram], [], [], []
        while left:
            size = len(strip := left.pop(0))
            strip.diagonal().add_(ridge)
            corner, failed = torch.linalg.cholesky_ex(strip[:, :size])
            panel = solve_triangular(
                corner.T, strip[:, size:].T, upper=True, left=False
            ).contiguous()
            _add_gram(left, panel, -1)
            corners.append(corner)
            panels.append(panel)
            failures.append(failed)
        return None if torch.stack(failures).any() else cls(corners, panels)

    def forward(self, sides: Tensor) -> Tensor:
        """Return L⁻¹·sides."""
        solved = sides.clone()
        for index, (corner, panel) in enumerate(zip(self.corners, self.panels, strict=True)):
            own, later = solved[index * _STRIP :].tensor_split([_STRIP])
            later -= product(panel, own.copy_(solve_triangular(corner, own, upper=False)))
        return solved

    def backward(self, sides: Tensor) -> Tensor:
        """Return L⁻ᵀ·sides."""
        solved = sides.clone()
        for index in reversed(range(len(self.corners))):
            own, later = solved[index * _STRIP :].tensor_split([_STRIP])
            own -= product(later.T, self.panels[index]).T
            own.copy_(solve_triangular(self.corners[index].T, own, upper=True))
        return solved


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
        sketch: Annotated[int, Needs.positive("hops")] = Field(
            256,
            ge=0,
            le=4096,
            description="Random directions that estimate a wide row's length in prediction. Twice "
            "as many old nodes then measure drift. 0 is exact.",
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
            for chunk in rows.split(max(rank, _STRIP)):
                directions = main_directions(torch.cat([directions, chunk]), rank)
        self.memory["directions"] = directions.cpu()

    def _add_labels(self, sums: Sums, task: Task, balance: float) -> None:
        """Add the training rows to `sums`, each weighted by its class size ** -balance."""
        labels = torch.tensor(task.train.labels, device=self.device)
        weights = labels.bincount()[labels].float() ** -balance
        for rows, part in self.training_rows(task, len(sums.class_sums)):
            sums.add(rows, labels[part], weights[part])

    def _add_drift(self, sums: Sums, task: Task, context: Context) -> None:
        """Penalise the directions in which new edges moved a sample of the old nodes' rows.

        The old rows were summed on an older graph, so the sums are out of date in those directions.
        """
        before, options = task.previous_graph, self.options
        if before is None or before is task.graph or not (options.drift and before.size):
            return
        count = min(before.size, _DRIFT_SAMPLE, 2 * self.rows.sketch or _DRIFT_SAMPLE)
        nodes = context.rng("drift").choice(before.size, count, False)
        old, new = (self.rows.of_sample(g, nodes) for g in (before, task.graph))
        moved = (new - old)[:, : min(len(sums.class_sums), self.rows.moving)]
        sums.penalise(moved * math.sqrt(options.drift * sums.mass / len(nodes)))

    def _fit(self, sums: Sums) -> Fit:
        if self.options.penalty != "auto":
            return sums.solve(self.options.penalty)
        # One step of MacKay's (1992) evidence update: noise over the weights' variance.
        pilot = sums.solve(_PILOT_PENALTY)
        size = float(pilot.weights.square().sum())
        return sums.solve(_PENALTY_FACTOR * pilot.noise * pilot.freedom / size) if size else pilot
