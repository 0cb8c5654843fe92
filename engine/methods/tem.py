"""PDGNNs-TEM: a parameter decoupled network with a topology-aware embedding memory."""

from typing import Any, ClassVar

from engine.data.graph import Ids
from engine.methods.bare import DecoupledOptions, Term
from engine.methods.context import Context
from engine.methods.replay import memory
from engine.methods.replay.base import Replay
from engine.methods.replay.selection import best_by_class
from engine.nn.operators import SYMMETRIC
from engine.options.training import Balanced
from engine.scenario.task import Labelled, Task


class Tem(Replay):
    """Replays the propagated features of some nodes, which stand for their whole neighbourhoods.

    Propagation has no weights, so a stored vector gives the MLP after it the same gradient as the
    node's subgraph would (Zhang et al. 2024).
    """

    class Options(DecoupledOptions, Replay.Options):
        balanced: Balanced = True
        # A stored vector has no neighbours, and new edges cannot shift it.
        neighbours: ClassVar[bool] = False  # type: ignore[misc]
        reweight: ClassVar[bool] = False  # type: ignore[misc]
        beta_min: ClassVar[Any] = None  # type: ignore[misc]
        beta_max: ClassVar[Any] = None  # type: ignore[misc]
        unit_mean: ClassVar[Any] = None  # type: ignore[misc]
        solver: ClassVar[Any] = None  # type: ignore[misc]
        sum_tolerance: ClassVar[Any] = None  # type: ignore[misc]
        match_block: ClassVar[Any] = None  # type: ignore[misc]

    options: Options
    paper = (
        "Zhang et al. 2024, Topology-aware Embedding Memory for Continual Learning on Expanding "
        "Networks"
    )
    stores = "a labelled vector of propagated features for each selected node"
    readings = (
        "Of the paper's ways to propagate, it has SGC. The authors' code defaults to APPNP with a "
        "teleport probability of 0.05.",
        "Nodes are drawn equally from each class, in proportion to their degree plus 1. The "
        "authors' code also takes that in place of the size of a node's neighbourhood.",
        "The loss is one mean over the new and the stored nodes, with equal weight for each class.",
        "Old classes must win by `old_margin` in training, which the paper does not have.",
    )
    checked = "docs/results.md compares its score on Cora with those of the authors' code."

    def select(self, task: Task, count: int, context: Context) -> Ids:
        # The highest keys are a weighted sample (Efraimidis and Spirakis 2006).
        weights = task.graph.degrees[task.train.nodes] + 1
        keys = context.rng("select").random(len(weights)) ** (1 / weights)
        return best_by_class(keys, task.train.labels, count)

    def store(self, chosen: Labelled, task: Task, context: Context) -> memory.Stored:
        vectors = SYMMETRIC.propagated(chosen.graph, chosen.nodes, self.options.layers)
        return memory.whole(memory.edgeless(vectors, chosen.labels))

    def terms(self, task: Task, context: Context) -> list[Term]:
        return self.one_mean(super().terms(task, context))
