"""The contextual stochastic block model of the SEA-ER paper, appendix D.4. It is synthetic."""

import numpy as np

from engine.data.graph import Dataset, Graph
from engine.data.options import CsbmOptions
from engine.seeding import random_stream


def generate_csbm(options: CsbmOptions) -> Dataset:
    """Generate a graph of two classes, whose nodes have the time 1 or 2.

    Edges and features use separate random streams, so changing the options of one leaves the other
    unchanged.
    """
    n, p = options.nodes, options.features
    labels_rng, edge_rng, feature_rng = (
        random_stream(options.graph_seed, "csbm", part) for part in ("labels", "edges", "features")
    )
    zeros = n // 2 + options.delta, n // 2 - options.delta
    labels = np.concatenate([labels_rng.permutation(n) >= count for count in zeros]).astype(int)
    stages = np.repeat([1, 2], n)

    later_neighbours = []
    for node in range(2 * n):
        within = np.where(labels[node + 1 :] == labels[node], options.p_intra, options.p_inter)
        chance = np.where(stages[node + 1 :] == stages[node], within, options.p_stage)
        later_neighbours.append(node + 1 + np.flatnonzero(edge_rng.random(len(chance)) < chance))
    sources = np.repeat(np.arange(2 * n), [len(targets) for targets in later_neighbours])

    u, noise = feature_rng.normal(size=p), feature_rng.normal(size=(2 * n, p))
    if options.formula == "paper":
        features = np.sqrt(options.mu / n) * np.outer(labels, u) + noise / p
    else:  # Deshpande et al. 2018: y = ±1, u ~ N(0, I/p).
        features = (np.sqrt(options.mu / n) * np.outer(2 * labels - 1, u) + noise) / np.sqrt(p)
    graph = Graph.from_edges(sources, np.concatenate(later_neighbours), features)
    return Dataset(graph, labels, ["0", "1"], stages, synthetic=True)
