"""Whether embeddings keep hop distances (SEA-ER, Fig. 3b), and how near each selector's buffer
lies to the rest of its task (Proposition 3.1).
"""

from typing import Any

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra

from engine.data.graph import Floats, Graph, Ids
from engine.evaluation.metrics import FAP
from engine.methods.bare import Bare
from engine.methods.base import Method
from engine.methods.catalog import load_method
from engine.methods.replay import memory
from engine.scenario.plan import Role, plan_tasks
from engine.scenario.stream import Stream
from engine.seeding import random_stream
from engine.studies.experiment import Condition, Experiment, Outcomes, Request, Result, variants
from engine.studies.findings import Curves, Findings, Sheet, by_column
from engine.training import checkpoint

_HOPS = 5
_SOURCES, _TARGETS_A_HOP = 200, 50
_SELECTORS: list[dict[str, Any]] = [
    {"method": "sea-er", "reweight": False},
    {"method": "sea-er", "reweight": False, "selector": "farthest"},
    *({"method": method} for method in ("er-random", "er-deg", "er-rep", "er-infl")),
]
# Every class after the first is left over and joins it, so that all make one task.
_PLAIN_MODEL = Condition(
    {"method": "bare", "backbone": "sage", "setting": "class", "sizes": [1], "leftover": "join"},
    "GraphSAGE on all classes",
)

_PAIRS, _TO_TRAINING = "between two nodes", "to the nearest training node"

Measures = dict[str, float | None]


class Distortion(Experiment):
    def conditions(self, request: Request) -> list[Condition]:
        rows = [_PLAIN_MODEL, *variants(request, _SELECTORS)]
        return [Condition({**row.options, "graph": "evolving"}, row.row) for row in rows]

    def analyse(self, request: Request, outcomes: Outcomes) -> Findings:
        (plain, models), *selectors = outcomes.items()
        measured = {seed: _distances(r, request) for seed, r in models.by_seed.items()}
        distances, with_rates = {}, {}
        for row in (_PAIRS, _TO_TRAINING):
            by_seed = {seed: each[row] for seed, each in measured.items()}
            distances[row] = by_column(by_seed)
            with_rates[row] = by_column(
                {seed: d | {"α": distortion_rate(d)} for seed, d in by_seed.items()}
            )
        cover = {
            condition.row: {FAP.heading: group.sample(FAP)}
            | by_column({seed: _cover(run, request) for seed, run in group.by_seed.items()})
            for condition, group in selectors
        }
        return Findings(
            [
                Sheet(f"Mean embedding distance by hops, {plain.row}", with_rates, "", 2),
                Sheet(
                    "Each buffer's FAP, and the hops to it from its task's nodes",
                    cover,
                    "selector",
                    2,
                ),
            ],
            [Curves("Distances in the graph and in the model", "hops", "distance", distances)],
            notes=[
                "α is the largest distance per hop over the smallest: 1 where distance is "
                "proportional to hops. It is taken on the means, so single pairs depart further. "
                "Few nodes are far from a large training set.",
                "The radius is the most hops from a node to the nearest stored node of its task, "
                "in that task's graph, as a mean over the tasks. It and the mean leave out "
                "unreached nodes.",
            ],
        )


def _restored(result: Result, request: Request) -> tuple[Method, Stream]:
    config, dataset = result.config, request.datasets.load(result.config)
    stream = Stream(dataset, config.protocol, plan_tasks(dataset, config.protocol, config.run.seed))
    method_class = load_method(config.run.method)
    method = method_class(config.options, stream.feature_count, torch.device("cpu"))
    checkpoint.restore(method, result.checkpoint())
    method.model.eval()
    return method, stream


def _distances(result: Result, request: Request) -> dict[str, Measures]:
    method, stream = _restored(result, request)
    assert isinstance(method, Bare)
    graph, rng = stream.graph_so_far(0), random_stream(result.config.run.seed, "distortion")
    embeddings, train = (
        method.represent(graph, np.arange(graph.size)),
        stream.nodes(0, 0, Role.TRAIN),
    )
    return {
        _PAIRS: distance_by_hops(graph, embeddings, rng.permutation(train)[:_SOURCES], rng),
        _TO_TRAINING: distance_to_nearest(graph, embeddings, train),
    }


def distance_to_nearest(graph: Graph, embeddings: Floats, sources: Ids) -> Measures:
    """For each k, the mean distance from the nodes k hops from `sources` to the nearest of them."""
    hops, _, nearest = dijkstra(
        graph.adjacency,
        indices=sources,
        unweighted=True,
        limit=_HOPS,
        min_only=True,
        return_predecessors=True,
    )
    rings = {str(k): np.flatnonzero(hops == k) for k in range(1, _HOPS + 1)}
    return {
        k: _mean_distance(embeddings[ring], embeddings[nearest[ring]]) if len(ring) else None
        for k, ring in rings.items()
    }


def _mean_distance(left: Floats, right: Floats) -> float:
    return float(np.linalg.norm(left - right, axis=1).mean())


def distance_by_hops(
    graph: Graph, embeddings: Floats, sources: Ids, rng: np.random.Generator
) -> Measures:
    """For each k, the mean over `sources` of their mean distance to the nodes k hops away."""
    means: dict[int, list[float]] = {k: [] for k in range(1, _HOPS + 1)}
    for source in sources:
        hops = dijkstra(graph.adjacency, indices=source, unweighted=True, limit=_HOPS)
        for k, found in means.items():
            if len(ring := rng.permutation(np.flatnonzero(hops == k))[:_TARGETS_A_HOP]):
                found.append(_mean_distance(embeddings[ring], embeddings[source]))
    return {str(k): float(np.mean(found)) if found else None for k, found in means.items()}


def distortion_rate(distances: Measures) -> float | None:
    """The least α with r·hops ≤ distance ≤ α·r·hops (Definition C.1)."""
    each_hop = [distance / int(k) for k, distance in distances.items() if distance]
    return max(each_hop) / min(each_hop) if len(each_hop) > 1 else None


def _cover(result: Result, request: Request) -> Measures:
    """Empty for a method that stores no node of the graph."""
    method, stream = _restored(result, request)
    tasks = [
        cover_of(stream.graph_so_far(task), stored["nodes"].numpy(), stream.nodes(task, task))
        for task, stored in enumerate(method.memory.get("buffers", []))
        if not memory.is_copy(stored)
    ]
    return {name: cell.mean for name, cell in by_column(dict(enumerate(tasks))).items()}


def cover_of(graph: Graph, buffer: Ids, nodes: Ids) -> Measures:
    """The radius is D_s of Proposition 3.1, over those of `nodes` that a path joins to `buffer`."""
    hops = dijkstra(graph.adjacency, indices=buffer, unweighted=True, min_only=True)
    rest = hops[np.setdiff1d(nodes, buffer)]
    reached = rest[np.isfinite(rest)]
    return {
        "radius": float(reached.max()) if len(reached) else None,
        "mean": float(reached.mean()) if len(reached) else None,
        "% unreached": 100 * (1 - len(reached) / len(rest)) if len(rest) else None,
    }


STUDY = Distortion(defaults={"protocol": ["sea-er"]})
