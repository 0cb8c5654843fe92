"""Prototypes: the nearest class mean of propagated features."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from engine.data.graph import Graph, Ids
from engine.methods.context import Context
from engine.methods.fixed_rows import COSINE_SCALE, NARROWEST, WIDEST, FixedRows, class_sum_bytes
from engine.nn.dense import CPU
from engine.nn.rows import Rows
from engine.scenario.extent import Extent
from engine.scenario.task import Task


class Prototypes(FixedRows):
    """Predicts the class whose mean of propagated features is nearest, and trains nothing.

    A node's row is that of `ridge`, without the random Fourier features. Nearness is the cosine.
    """

    class Options(FixedRows.Options):
        hops: int = Field(4, ge=0, le=16, description="Propagation steps; 0 ignores the edges.")
        width: int = Field(
            4096, ge=NARROWEST, le=WIDEST, description="Most entries in a node's row."
        )

    options: Options
    paper = "Mensink et al. 2013, Distance-Based Image Classification"
    stores = "the sum of its training rows for each class"
    readings = (
        "It is the paper's nearest class mean classifier, on fixed features and with no learnt "
        "metric. A class that recurs keeps one mean over all of its training nodes.",
        "A node's row is that of `ridge`, without the random Fourier features. Nearness is the "
        "cosine.",
    )

    @classmethod
    def rows_of(cls, options: Any, features: int, width: int, device: torch.device) -> Rows:
        return Rows(features, options.hops, width, 0, device)

    @classmethod
    def working_bytes(cls, options: Any, extent: Extent) -> int:
        return cls.rows_of(options, extent.features, options.width, CPU).working_bytes(extent)

    def learn(self, task: Task, context: Context) -> None:
        width = self.choose_width(task, context, class_sum_bytes)
        for rows, part in self.training_rows(task, width):
            self.add_class_sums(rows, task.train.labels[part], task.seen)

    def predict(self, graph: Graph, nodes: Ids) -> Tensor:
        return self.times(graph, nodes, COSINE_SCALE * normalize(self.memory["class_sums"], dim=0))
