"""ER-GNN: experience replay with three selectors, and a loss balanced by the buffer's size."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from engine.data.graph import Features, Ids
from engine.methods.bare import Term
from engine.methods.context import Context
from engine.methods.replay.base import Replay
from engine.methods.replay.influence import helpfulness
from engine.methods.replay.selection import best_by_class, nearness_to_class_mean
from engine.options.needs import Needs
from engine.scenario.task import Task

_SAMPLE_ROWS = 2048
_CHUNK_ROWS = 4096

_VECTORS = Needs("selector=mean or coverage", lambda o, _: o.selector != "influence")
_COVERAGE = Needs("selector=coverage", lambda o, _: o.selector == "coverage")
_INFLUENCE = Needs("selector=influence", lambda o, _: o.selector == "influence")


class ErGnn(Replay):
    """Replays nodes selected by nearness to the class mean, by coverage or by influence.

    The loss is β·new + (1 − β)·buffer, where β = buffer nodes / (buffer nodes + new nodes) (Zhou
    and Cao 2021).
    """

    class Options(Replay.Options):
        selector: Literal["mean", "coverage", "influence"] = Field(
            "mean", description="How the stored nodes are selected."
        )
        space: Annotated[Literal["features", "embeddings"], _VECTORS] = Field(
            "features", description="The vectors that the mean and coverage selectors compare."
        )
        radius: Annotated[float, _COVERAGE] = Field(
            0.5,
            gt=0,
            lt=1,
            description="Coverage radius, as a quantile of between-class distances.",
        )
        damping: Annotated[float, _INFLUENCE] = Field(
            0.01, gt=0, description="Hessian damping, for selector=influence."
        )

    options: Options
    paper = (
        "Zhou and Cao 2021, Overcoming Catastrophic Forgetting in Graph Neural Networks with "
        "Experience Replay"
    )
    readings = (
        "The loss is β·new + (1 − β)·buffer, with β = buffer size / (buffer size + new nodes). "
        "Both terms are means, so a small buffer gets most of the weight.",
        "The budget is split equally among the classes. The coverage radius d is a quantile of the "
        "distances, so it suits features of any scale.",
        "Influence is measured on the task's validation loss (without validation nodes, its "
        "training loss), with the damped Gauss-Newton Hessian. The most helpful nodes are kept.",
    )
    checked = "docs/results.md compares its scores with those in the ReGNN paper."

    def select(self, task: Task, count: int, context: Context) -> Ids:
        options, train = self.options, task.train
        if options.selector == "influence":
            scores = helpfulness(self.model, task, options.damping).cpu().numpy()
            return best_by_class(scores, train.labels, count)
        if options.space == "features":
            vectors = task.graph.features[train.nodes]
        else:
            vectors = self.represent(task.graph, train.nodes)
        if options.selector == "mean":
            return best_by_class(nearness_to_class_mean(vectors, train.labels), train.labels, count)
        rng = context.rng("select")
        crowding = rivals_within(vectors, train.labels, options.radius, rng)
        return best_by_class(rng.random(len(train)) - crowding, train.labels, count)

    def terms(self, task: Task, context: Context) -> list[Term]:
        """Weight the new nodes by β, and all buffers together by 1 − β."""
        new, *replayed = super().terms(task, context)
        if not (stored := sum(len(term.nodes) for term in replayed)):
            return [new]
        beta = stored / (stored + len(new.nodes))
        return [
            new._replace(weights=beta * new.weights),
            *(t._replace(weights=(1 - beta) * len(t.nodes) / stored * t.weights) for t in replayed),
        ]


def rivals_within(vectors: Features, labels: Ids, quantile: float, rng: np.random.Generator) -> Ids:
    """Count, for each row of `vectors`, the rows of other classes within a radius, [rows].

    The radius is the given `quantile` of the distances between rows of different classes. With more
    than 2,048 rows, each is compared with a random sample of that size.
    """
    from sklearn.metrics.pairwise import euclidean_distances

    counts, radius = np.zeros(len(labels), np.int64), None
    order = rng.permutation(len(labels))
    sample = order[:_SAMPLE_ROWS]
    for rows in np.array_split(order, -(-len(labels) // _CHUNK_ROWS)):
        distances = euclidean_distances(vectors[rows], vectors[sample])
        is_rival = labels[rows, None] != labels[sample]
        if is_rival.any():
            radius = np.quantile(distances[is_rival], quantile) if radius is None else radius
            counts[rows] = (is_rival & (distances <= radius)).sum(1)
    return counts
