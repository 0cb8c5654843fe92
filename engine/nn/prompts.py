"""TPP's network: a frozen encoder, and a prompt and a head for each task."""

from typing import Any

import torch
from torch import Tensor, nn

from engine.data.graph import Graph, Ids
from engine.nn.field import Chain, Field, receptive_field
from engine.nn.layers import Linear
from engine.nn.operators import SYMMETRIC


class Encoder(nn.Module):
    """Propagation over `hops` hops, and then an MLP with two layers of `width`."""

    def __init__(self, features: int, width: int, hops: int) -> None:
        super().__init__()
        self.first = Linear(features, width, bias=False)
        self.second, self.hops = Linear(width, width, bias=False), hops

    def inputs(self, graph: Graph, nodes: Ids) -> Field:
        """Return the receptive field of `nodes`."""
        return receptive_field(graph, nodes, self.hops, SYMMETRIC, self.first.weight.device)

    def start(self, field: Field) -> Tensor:
        """Return the first layer's output before its ReLU, [targets, width]."""
        return Chain(field.hops).aggregate(field.features, self.first.weight)

    def forward(self, field: Field) -> Tensor:
        return self.second(self.start(field).relu())


class Prompted(nn.Module):
    """One task's head, and its prompt: `tokens` vectors, of which each node adds its own mixture.

    The prompt is added to the features. As the encoder is linear up to its first ReLU, only the
    mixtures' weights are propagated, and the encoder's output for the features is reused.
    """

    def __init__(self, features: int, width: int, tokens: int, classes: int) -> None:
        super().__init__()
        self.attention = Linear(features, tokens)
        self.tokens = Linear(tokens, features, bias=False, glorot=True)
        self.head = Linear(width, classes, glorot=True)

    def forward(self, encoder: Encoder, field: Field, start: Tensor) -> Tensor:
        """Return the logits of the task's classes, given `start = encoder.start(field)`."""
        if len(self.tokens.weight):
            shares = self.attention(field.features).softmax(1)
            for hop in field.hops:
                shares = hop.operator @ shares
            start = torch.addmm(start, shares, self.tokens.weight @ encoder.first.weight)
        return self.head.add_bias(start.relu() @ (encoder.second.weight @ self.head.weight))


class PromptedTasks(nn.Module):
    """An `Encoder`, and a `Prompted` for each task so far."""

    def __init__(self, features: int, width: int, hops: int) -> None:
        super().__init__()
        self.encoder, self.tasks = Encoder(features, width, hops), nn.ModuleList()

    def add_task(self, tokens: int, classes: int) -> Prompted:
        """Append a task with a new prompt and head, and return it."""
        weight = self.encoder.first.weight
        features, width = weight.shape
        self.tasks.append(task := Prompted(features, width, tokens, classes).to(weight.device))
        return task

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        while (tokens := state.get(f"{prefix}tasks.{len(self.tasks)}.tokens.weight")) is not None:
            self.add_task(len(tokens), 0)
        super()._load_from_state_dict(state, prefix, *rest)
