"""Ridge: a closed-form method that stores running sums in place of nodes."""

import math
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor

from engine.data.graph import Graph, Ids
from engine.methods.context import Context
from engine.methods.parts.fixed_rows import CPU, NARROWEST, WIDEST, FixedRows
from engine.methods.parts.ridge_rows import NARROW, Rows
from engine.methods.parts.ridge_sums import Fit, Sums
from engine.options.needs import Needs
from engine.scenario.extent import Extent
from engine.scenario.task import Task

_DRIFT_SAMPLE = 1024
_PILOT_PENALTY = 1.0
_PENALTY_FACTOR = 2.0
"""λ is this multiple of the estimate, which wrongly assumes that the rows are independent."""
_LOGIT_SCALE = 8.0
"""Scales scores to logits. On seven graphs, factors of 5 to 11 gave the best validation loss."""

_NEW_EDGES = Needs("graph=evolving and hops above 0", lambda o, p: p.graph == "evolving" and o.hops)
_WHOLE_TASKS = Needs("stream_batch to be unset", lambda _, protocol: not protocol.stream_batch)


class Ridge(FixedRows):
    """Solves one least-squares fit from running sums, so it does not forget.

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

        @field_validator("penalty", mode="before")
        @classmethod
        def _check_penalty(cls, penalty: Any) -> Any:
            if penalty == "auto" or (type(penalty) in (int, float) and 0 < penalty <= 1e12):
                return penalty
            raise ValueError("it must be auto, or a number above 0 and up to 1e12")

    options: Options
    stores = "the Gram matrix of its training rows, and their sum for each class"
    readings = (
        "It is not from a paper, and builds on analytic continual learning and SGC. docs/ridge.md "
        "has its design and scores.",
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
    def state_bytes(cls, width: int, classes: int) -> int:
        return Sums.state_bytes(width, classes) + 4 * width * classes

    @classmethod
    def working_bytes(cls, options: Any, extent: Extent) -> int:
        rows = cls.rows_of(options, extent.features, options.width, CPU)
        held, solving = Sums.working_bytes(rows.width)
        return held + max(solving, rows.working_bytes(extent))

    def learn(self, task: Task, context: Context) -> None:
        self.choose_width(task, context)
        sums = Sums(self.rows.width, task.seen, self.memory, self.device)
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
        context.log(f"Task {task.index + 1}: λ = {fit.penalty:.3g}, from {sums.rows:,} rows.")
        next(stages, None)

    def predict(self, graph: Graph, nodes: Ids) -> Tensor:
        if (weights := self.memory.get("weights", self._solved)) is None:
            width, classes = self.memory["class_sums"].shape
            sums = Sums(width, classes, self.memory, self.device)
            weights = self._solved = self._fit(sums).weights
        return self.rows.times(graph, nodes, _LOGIT_SCALE * weights.to(self.device))

    def _add_labels(self, sums: Sums, task: Task, balance: float) -> None:
        """Add the training rows to `sums`, each weighted by its class size ** -balance."""
        labels = torch.tensor(task.train.labels, device=self.device)
        weights = labels.bincount()[labels].float() ** -balance
        for rows, part in self.training_rows(task):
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
        sums.penalise((new - old) * math.sqrt(options.drift * sums.mass / len(nodes)))

    def _fit(self, sums: Sums) -> Fit:
        if self.options.penalty != "auto":
            return sums.solve(self.options.penalty)
        # One step of MacKay's (1992) evidence update: noise over the weights' variance.
        pilot = sums.solve(_PILOT_PENALTY)
        size = float(pilot.weights.square().sum())
        return sums.solve(_PENALTY_FACTOR * pilot.noise * pilot.freedom / size) if size else pilot
