"""CaT (condense and train): replay of synthetic nodes made by graph condensation."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from engine.data.graph import Graph
from engine.methods.bare import Bare, Term
from engine.methods.context import Context
from engine.methods.replay import memory
from engine.methods.replay.base import Budget
from engine.methods.replay.byte_budget import ByteBudget
from engine.methods.replay.selection import best_by_class, buffer_size
from engine.nn.field import Hop, receptive_field
from engine.nn.layers import Linear
from engine.nn.operators import SYMMETRIC
from engine.nn.optimiser import Optimiser
from engine.nn.sparse import Matrix, as_dense
from engine.options.needs import Needs
from engine.scenario.extent import Extent
from engine.scenario.protocol import Protocol
from engine.scenario.task import Labelled, Task

_CONDENSING = Needs.positive("encoders")


class Cat(Bare):
    """Condenses each task into a few synthetic nodes, and trains on those alone.

    The synthetic features minimise Σ_c share_c ‖mean_c f(real) − mean_c f(synthetic)‖² over the
    classes c, with a new random encoder f at each step (Liu et al. 2023).
    """

    class Options(Bare.Options):
        budget: Budget = 0.05
        encoders: int = Field(200, ge=0, description="Condensation steps, one encoder each.")
        encoder_width: Annotated[int, _CONDENSING] = Field(
            128, ge=1, le=16_384, description="Width of each encoder."
        )
        feature_lr: Annotated[float, _CONDENSING] = Field(
            0.01, gt=0, description="Condensation's step size, relative to a typical feature."
        )
        encoder_layers: Annotated[int, _CONDENSING] = Field(
            2, ge=1, le=16, description="Depth of each encoder."
        )

    options: Options
    reads_whole_task = True
    paper = "Liu et al. 2023, CaT: Balanced Continual Graph Learning with Graph Condensation"
    stores = "labelled synthetic nodes with dense features and no edges"
    readings = (
        "The synthetic nodes are initialised from real ones, equally many of each class, so they "
        "give no privacy guarantee.",
        "The encoders are untrained GCNs with outputs of unit length, whatever the backbone.",
        "Every task has the same total weight in the loss. With `budget=0` the method fine-tunes.",
    )
    checked = (
        "Under the `cat` protocol with `budget=6`, FAP is 87.1 on Cora and 74.6 on CiteSeer. The "
        "authors' code gave 76.3 and 73.5 on one seed. Their paper's graphs were not run."
    )
    needs_tasks = "it condenses a whole task at once"

    @classmethod
    def least_memory(cls, options: Any, protocol: Protocol, extent: Extent) -> int:
        return extent.tasks * _dense_node_bytes(extent.features)

    def prepare(self, task: Task, context: Context) -> None:
        """Condense the task and store the synthetic nodes, before any training on it."""
        budget = ByteBudget(self.memory, task, partial(memory.by_copy, hops=0))
        count = buffer_size(self.options.budget, task.train)
        if task.memory_budget:
            count = min(len(task.train), max(1, budget.room // _dense_node_bytes(self.features)))
        if not count:
            return
        drawn = context.rng("select").random(len(task.train))
        start = task.train.take(best_by_class(drawn, task.train.labels, count))
        condensed = self.condense(task.train, start, context)
        if task.memory_budget:
            budget.add(condensed)
        else:
            self.memory.setdefault("buffers", []).append(memory.whole(condensed))

    def terms(self, task: Task, context: Context) -> list[Term]:
        """Return the synthetic nodes of all tasks so far, with equal weight for each task."""
        buffers = [memory.recall(entry, task.graph) for entry in self.memory.get("buffers", [])]
        share = np.float32(1 / max(len(buffers), 1))
        terms = [Term("memory", b, share * self.mean_weights(b.labels)) for b in buffers]
        return terms or super().terms(task, context)

    def condense(self, real: Labelled, start: Labelled, context: Context) -> Labelled:
        """Return edgeless synthetic nodes whose encoded class means match those of `real`.

        They have the labels of `start`, and their features are initialised from it.
        """
        options, device = self.options, self.device
        depth = options.encoder_layers
        field = receptive_field(real.graph, real.nodes, depth, SYMMETRIC, device)
        synthetic = as_dense(start.graph.features[start.nodes], device).requires_grad_()
        classes = np.unique(start.labels)[:, None]
        members = [torch.tensor(p.labels == classes, device=device).float() for p in (real, start)]
        real_mean, synthetic_mean = (m / m.sum(1, keepdim=True) for m in members)
        shares = members[0].sum(1) / len(real)

        typical = (synthetic.square().sum() / synthetic.count_nonzero().clamp(min=1)).sqrt().item()
        optimiser = Optimiser("adam", [synthetic], options.feature_lr * typical, 0.0)
        widths = [self.features, *[options.encoder_width] * depth]
        for _ in context.steps(options.encoders):
            encoder = [
                Linear(*sizes, bias=False, glorot=True).requires_grad_(False).to(device)
                for sizes in itertools.pairwise(widths)
            ]
            target = real_mean @ _encode(encoder, field.features, field.hops)
            reached = synthetic_mean @ _encode(encoder, synthetic, [None] * depth)
            loss = shares @ (reached - target).square().sum(1)
            (synthetic.grad,) = torch.autograd.grad(loss, synthetic)
            optimiser.step()
            context.record({"condensation": loss.item()})

        no_edges = np.zeros(0, np.int64)
        graph = Graph.from_edges(no_edges, no_edges, synthetic.detach().cpu().numpy())
        return Labelled(graph, np.arange(len(start)), start.labels)


def _dense_node_bytes(features: int) -> int:
    """Return the bytes of a synthetic node: its features, id, label and empty row of edges."""
    return 4 * features + 20


def _encode(encoder: list[Linear], x: Matrix, hops: Sequence[Hop | None]) -> Tensor:
    """Return the output of `encoder` for `x`, with rows of unit length."""
    h = encoder[0](x, hops[0])
    for layer, hop in zip(encoder[1:], hops[1:], strict=True):
        h = layer(h.relu(), hop)
    return torch.nn.functional.normalize(h, dim=1)
