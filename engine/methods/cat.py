"""CaT (condense and train): replay of synthetic nodes made by graph condensation."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from engine.data.graph import Graph
from engine.methods.bare import Term
from engine.methods.context import Context
from engine.methods.replay import memory
from engine.methods.replay.condensing import CONDENSING, Condensing
from engine.nn.dense import Uniform
from engine.nn.field import Hop, receptive_field
from engine.nn.operators import SYMMETRIC
from engine.nn.sparse import Matrix, as_dense, project
from engine.options import BACKBONES
from engine.options.needs import Needs
from engine.scenario.protocol import Protocol
from engine.scenario.task import Labelled, Task

EncoderWidth = Annotated[
    int, Field(ge=1, le=16_384, description="Width of each encoder."), CONDENSING
]
EncoderLayers = Annotated[int, Field(ge=1, le=16, description="Depth of each encoder."), CONDENSING]
EncoderRelu = Annotated[bool, Field(description="End each encoder with a ReLU."), CONDENSING]
WeighClasses = Annotated[
    bool, Field(description="Weight each class's distance by its share of the nodes."), CONDENSING
]
_TWINS = Needs("sage or an imported backbone", lambda o, _: _has_neighbour_weights(o.backbone))


class Cat(Condensing):
    """Condenses each task into a few synthetic nodes, and trains on those alone.

    The synthetic features minimise Σ_c share_c ‖mean_c f(real) − mean_c f(synthetic)‖² over the
    classes c, with a new random encoder f at each step (Liu et al. 2023).
    """

    class Options(Condensing.Options):
        encoder_width: EncoderWidth = 128
        encoder_layers: EncoderLayers = 2
        encoder_relu: EncoderRelu = False
        weigh_classes: WeighClasses = True
        twins: Annotated[bool, _TWINS] = Field(
            True,
            description="Train each synthetic node with a copy of itself as its neighbour, so "
            "that the weights for neighbours are trained too.",
        )

    options: Options
    paper = "Liu et al. 2023, CaT: Balanced Continual Graph Learning with Graph Condensation"
    readings: ClassVar[tuple[str, ...]] = (
        "The synthetic nodes are initialised from real ones, equally many of each class, so they "
        "give no privacy guarantee.",
        "The encoders are untrained GCNs with outputs of unit length, whatever the backbone.",
        "Every task has the same total weight in the loss. With `budget=0` the method fine-tunes.",
    )
    checked = (
        "docs/results.md compares its scores on Cora and CiteSeer with those of the authors' code."
    )

    @classmethod
    def option_warnings(cls, options: Any, protocol: Protocol) -> list[str]:
        is_idle = options.budget and options.fanout != cls.Options.model_fields["fanout"].default
        own = ["fanout has no effect, as synthetic nodes have no edges."] if is_idle else []
        return own + super().option_warnings(options, protocol)

    @property
    def updates(self) -> int:
        """The number of condensation steps with each encoder."""
        return 1

    def prepare(self, task: Task, context: Context) -> None:
        """Condense the task and store the synthetic nodes, before any training on it."""
        self.store(task.train, task, context)

    def terms(self, task: Task, context: Context) -> list[Term]:
        """Return the synthetic nodes of all tasks so far, with equal weight for each task."""
        buffers = self.buffers(task)
        if self.options.twins and _has_neighbour_weights(self.options.backbone):
            buffers = list(map(_with_twins, buffers))
        share = np.float32(1 / max(len(buffers), 1))
        terms = [Term("memory", b, share * self.mean_weights(b.labels)) for b in buffers]
        return terms or super().terms(task, context)

    def condense(self, real: Labelled, start: Labelled, context: Context) -> Labelled:
        """Return edgeless synthetic nodes whose encoded class means match those of `real`."""
        options, device = self.options, self.device
        depth = options.encoder_layers
        field = receptive_field(real.graph, real.nodes, depth, SYMMETRIC, device)
        synthetic = as_dense(start.graph.features[start.nodes], device).requires_grad_()
        classes = np.unique(start.labels)[:, None]
        members = [torch.tensor(p.labels == classes, device=device).float() for p in (real, start)]
        real_mean, synthetic_mean = (m / m.sum(1, keepdim=True) for m in members)
        shares = members[0].sum(1) / len(real)
        shares = shares if options.weigh_classes else torch.ones_like(shares)

        optimiser = self.feature_optimiser(synthetic)
        layers = depth if options.encoders else 0
        widths = [real.graph.feature_count, *[options.encoder_width] * layers]
        bounds = {sizes: math.sqrt(6 / sum(sizes)) for sizes in itertools.pairwise(widths)}
        draws = {sizes: Uniform(*sizes, -bound, bound, device) for sizes, bound in bounds.items()}
        for _ in context.steps(options.encoders):
            encoder = [draws[sizes]() for sizes in itertools.pairwise(widths)]
            target = real_mean @ self._encode(encoder, field.features, field.hops)
            for _ in range(self.updates):
                reached = synthetic_mean @ self._encode(encoder, synthetic, [None] * depth)
                loss = shares @ (reached - target).square().sum(1)
                (synthetic.grad,) = torch.autograd.grad(loss, synthetic)
                optimiser.step()
            context.record({"condensation": loss.item()})
        return memory.edgeless(synthetic.detach().cpu().numpy(), start.labels)

    def _encode(self, encoder: list[Tensor], x: Matrix, hops: Sequence[Hop | None]) -> Tensor:
        """Return the output of `encoder` for `x`, with rows of unit length."""
        for weight, hop in zip(encoder, hops, strict=True):
            h = hop.aggregate(x, weight) if hop else project(x, weight)
            x = h.relu()
        return torch.nn.functional.normalize(h.relu() if self.options.encoder_relu else h, dim=1)


def _has_neighbour_weights(backbone: str) -> bool:
    """Return whether `backbone` may have weights that only a node's neighbours reach."""
    return backbone == "sage" or backbone not in BACKBONES


def _with_twins(buffer: Labelled) -> Labelled:
    """Return the edgeless `buffer` with each node joined to an unlabelled copy of itself."""
    nodes = np.arange(buffer.graph.size)
    graph = Graph.from_edges(nodes, nodes + len(nodes), buffer.graph.features[np.tile(nodes, 2)])
    return Labelled(graph, buffer.nodes, buffer.labels)
