"""Experience replay that selects nodes by their influence on other nodes' outputs."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import Field

from engine.data.graph import Floats, Ids
from engine.methods.context import Context
from engine.methods.replay.base import Replay
from engine.methods.replay.selection import best_by_class
from engine.nn.sparse import scale_rows
from engine.scenario.protocol import Protocol
from engine.scenario.task import Labelled, Task


class InfluenceReplay(Replay):
    """Replays the nodes with the most influence on other nodes' representations."""

    class Options(Replay.Options):
        probes: int = Field(64, ge=1, description="Backward passes that estimate the influence.")

    options: Options
    reads_whole_task = True
    paper = "After Kim et al. 2022, as the SEA-ER paper uses it"
    readings = (
        "The SEA-ER paper gives no formula. Here the influence of node u is Σ ∂‖h_v‖/∂s_u over the "
        "nodes v ≠ u, where h is the trained network's output and s_u scales u's features.",
        "Random probes estimate the influence of all nodes at once. The budget is split equally "
        "among the classes.",
    )

    @classmethod
    def refusal(cls, options: Any, protocol: Protocol) -> str | None:
        if not options.hops:
            return "in an MLP no node influences another. Choose another --backbone"
        return super().refusal(options, protocol)

    def select(self, task: Task, count: int, context: Context) -> Ids:
        return best_by_class(self.influence(task.train), task.train.labels, count)

    def influence(self, train: Labelled) -> Floats:
        """Estimate each training node's influence on the other nodes' outputs, [nodes]."""
        reached = train.graph.neighbourhood(train.nodes, self.options.hops)
        field = self.model.inputs(train.graph, reached)
        scales = torch.ones(len(field.sources), device=self.device, requires_grad=True)
        sizes = self.model(replace(field, features=scale_rows(field.features, scales))).norm(dim=1)
        total = torch.zeros(len(train), device=self.device)
        for probe in range(self.options.probes):
            # Backpropagate from a random half of the nodes and read the gradients of the other
            # half, which leaves out a node's effect on itself. The next probe swaps the halves.
            if probe % 2 == 0:
                probed = torch.rand(len(reached), device=self.device) < 0.5
            probed = ~probed
            (grads,) = torch.autograd.grad(sizes, scales, probed.float(), retain_graph=True)
            total += (grads[: len(reached)] * ~probed)[: len(train)]
        return (4 * total / self.options.probes).cpu().numpy()
