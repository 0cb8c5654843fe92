"""SEA-ER: structure-evolution-aware experience replay."""

from typing import Literal

from pydantic import Field

from engine.data.graph import Ids
from engine.methods.context import Context
from engine.methods.replay.base import Replay, Reweight
from engine.methods.replay.selection import k_center
from engine.scenario.task import Task


class SeaEr(Replay):
    """Replays nodes spread over the graph, re-weighted as the graph evolves.

    Nodes are selected by k-center on hop distances (Eq. 3 of the paper), and their losses are
    weighted by kernel mean matching (Eq. 5 and 6).
    """

    class Options(Replay.Options):
        reweight: Reweight = True
        selector: Literal["sample", "farthest"] = Field(
            "sample",
            description="Draw by degree × distance (Algorithm 3), or take the farthest node.",
        )

    options: Options
    paper = (
        "On Learnability and Experience Replay Methods for Graph Incremental Learning on "
        "Evolving Graphs"
    )
    readings = (
        "Distances are hops in the task's training graph. An unreachable node counts as one hop "
        "beyond the farthest reachable one. If all sampling weights are 0, the draw is uniform.",
        "The first node is drawn by degree, and the last picks are reserved for classes that have "
        "no node yet (Proposition 3.1).",
        "The weights β are computed once per task, from the buffer's last hidden layer on the new "
        "and the previous graph under the same model. The paper does not bound β; the default "
        "bounds are 0.1 and 10.",
    )
    checked = "docs/results.md compares its scores with those in the paper."

    def select(self, task: Task, count: int, context: Context) -> Ids:
        sample = self.options.selector == "sample"
        return k_center(task.train, count, context.rng("select"), sample=sample)
