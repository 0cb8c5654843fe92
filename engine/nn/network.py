"""The interface that `GradientMethod` requires of a model."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from engine.data.graph import Graph, Ids
from engine.errors import UsageError
from engine.nn.growth import grows
from engine.nn.layers import Linear


class Network(nn.Module, ABC):
    """A node classifier whose output layer grows as classes arrive.

    `network(network.inputs(graph, nodes))` returns the logits, [nodes, classes seen]. A subclass
    defines `inputs` and `forward`, and either has an `output_layer` or defines `grow`.
    """

    def __init_subclass__(cls) -> None:
        if "grow" in vars(cls):
            cls.grow = grows(cls.grow)  # type: ignore[method-assign]

    @abstractmethod
    def inputs(self, graph: Graph, nodes: Ids) -> Any:
        """Return the argument of the forward pass for `nodes`. It can be reused across epochs."""

    @property
    def output_layer(self) -> nn.Module:
        """The layer with one output for each class, if there is one. It starts with no outputs."""
        # torch then looks for a module that was assigned to this name.
        raise AttributeError

    def represent(self, inputs: Any) -> Tensor:
        """Return a learnt vector for each node, [nodes, width]. The default is the logits."""
        return self(inputs)

    @torch.no_grad()
    def infer(self, graph: Graph, nodes: Ids, *, represent: bool = False) -> Tensor:
        """Return the logits of `nodes`, or their `represent` vectors, without gradients.

        The default makes one forward pass. Override it to bound the memory on large graphs.
        """
        inputs = self.inputs(graph, nodes)
        return self.represent(inputs) if represent else self(inputs)

    def last_hidden_layer(self, graph: Graph, nodes: Ids) -> Tensor:
        """Return the `represent` vectors of `nodes`. Raise `UsageError` if they are the logits."""
        if type(self).represent is Network.represent:
            raise UsageError(
                f"{type(self).__name__} gives no embeddings. A network needs to define "
                "`represent(inputs)` for that."
            )
        return self.infer(graph, nodes, represent=True)

    @property
    def device(self) -> torch.device:
        """The device that holds the parameters."""
        return next(self.parameters()).device

    def grow(self, classes: int) -> None:
        """Extend the output layer to `classes` outputs, keeping the existing ones."""
        for module in getattr(self, "output_layer", nn.Module()).modules():
            if isinstance(module, Linear):
                module.grow(classes)
