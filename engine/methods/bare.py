"""Fine-tuning, which is also the base of every method that trains a shared backbone."""

from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor

from engine.data.graph import Floats, Graph, Ids
from engine.methods.context import Context
from engine.methods.gradient import GradientMethod, node_losses
from engine.methods.parts.batching import Batch, Batches, Term
from engine.nn import costs
from engine.nn.backbone import Backbone, Stack
from engine.nn.imported import Imported, problem_with
from engine.nn.sampling import Sampler
from engine.nn.sparse import as_dense
from engine.options import BACKBONES, BackboneOptions
from engine.scenario.extent import Extent
from engine.scenario.protocol import Protocol
from engine.scenario.task import Task

__all__ = ["Bare", "Batch", "Term"]

_LARGEST_FULL_BATCH = 2 * 2**30
"""In bytes. It is fixed, so that a config gives the same run on every machine."""
_AUTO_BATCH = 1024


class Bare(GradientMethod):
    """Fine-tunes on each task, with nothing against forgetting: the lower bound."""

    class Options(BackboneOptions, GradientMethod.Options):
        pass

    options: Options
    model: Backbone
    _sampler: Sampler | None = None
    reads_whole_task: ClassVar[bool] = False
    """Whether some part of it passes over all of a task's nodes at once, whatever the batches."""
    readings: ClassVar[tuple[str, ...]] = (
        "The output layer gains columns as classes arrive, and the optimiser restarts at each "
        "task. In the task setting, old heads are spared from weight decay.",
    )
    checked = "The ReGNN paper's figures for it stand beside the measured ones in docs/results.md."

    @classmethod
    def refusal(cls, options: Any, protocol: Protocol) -> str | None:
        if options.backbone not in BACKBONES and (problem := problem_with(options)):
            return problem
        if options.ssrm and not options.hops:
            return "an MLP reads no edge, so nothing shifts. Use another backbone, or --set ssrm=0"
        return super().refusal(options, protocol)

    @classmethod
    def settle(cls, options: Any, extent: Extent) -> Any:
        is_open = options.batch_size == "auto" and options.backbone in BACKBONES
        if is_open and costs.step_bytes(options, extent) > _LARGEST_FULL_BATCH:
            return options.model_copy(update={"batch_size": _AUTO_BATCH})
        return options

    @classmethod
    def working_bytes(cls, options: Any, extent: Extent) -> int:
        in_batches = isinstance(options.batch_size, int) and not cls.reads_whole_task
        step = costs.step_bytes(options, extent, options.batch_size if in_batches else None)
        peak = max(step, costs.inference_bytes(options, extent))
        return peak + costs.weight_bytes(options, extent)

    def build_model(self) -> Backbone:
        kind = Stack if self.options.backbone in BACKBONES else Imported
        return kind(self.features, self.options)

    def terms(self, task: Task, context: Context) -> list[Term]:
        """The labelled nodes to train on."""
        return [Term("task", task.train, self.mean_weights(task.train.labels))]

    @property
    def in_mini_batches(self) -> bool:
        return isinstance(self.options.batch_size, int)

    def learn(self, task: Task, context: Context) -> None:
        if self.in_mini_batches and self.options.fanout:
            self._sampler = Sampler(self.options.fanout, context.rng("neighbours"))
        super().learn(task, context)

    def training_inputs(self, graph: Graph, nodes: Ids) -> Any:
        return self.model.inputs(graph, nodes, self._sampler)

    def epoch_of(self, terms: list[Term], context: Context) -> Iterable[Batch]:
        """All `terms` together: in one batch that is built once, or in mini-batches."""
        size = self.options.batch_size if isinstance(self.options.batch_size, int) else 0
        batches = Batches(terms, self.training_inputs, size, context.rng("batches"), self.device)
        return batches if size else [batches.whole()]

    def batches(self, task: Task, context: Context) -> Iterable[Batch]:
        return self.epoch_of(self.terms(task, context), context)

    def losses(self, batch: Batch, task: Task) -> dict[str, Tensor]:
        return self.losses_from(self.model(batch.inputs), batch, task)

    def losses_from(self, logits: Tensor, batch: Batch, task: Task) -> dict[str, Tensor]:
        """Override this in place of `losses` to add a loss on the same forward pass."""
        each = self.node_losses(logits, batch.labels, task)
        return {name: each @ weights for name, weights in batch.weights.items()}

    def node_losses(self, logits: Tensor, labels: Tensor, task: Task) -> Tensor:
        return node_losses(logits, labels, task)

    def embed(self, graph: Graph, nodes: Ids) -> Floats:
        """The last hidden layer; without one, the features. SGC gives its logits."""
        o = self.options
        if o.layers == 1 and o.readout == "graph" and o.backbone in set(BACKBONES) - {"sgc"}:
            return as_dense(graph.features[nodes], torch.device("cpu")).numpy()
        return self.represent(graph, nodes)

    def represent(self, graph: Graph, nodes: Ids) -> Floats:
        return self.model.infer(graph, nodes, represent=True).cpu().numpy()
