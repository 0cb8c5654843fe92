"""DSLR's structure learning: new edges for the stored nodes, from their embeddings."""

import numpy as np
import scipy.sparse as sp
import torch
from torch.nn.functional import normalize

from engine.data.graph import Floats, Graph, Ids

_DISTANCES_AT_ONCE = 2**24


def rewired(
    graph: Graph,
    stored: Ids,
    before: Floats,
    after: Floats,
    candidates: int,
    new_edges: int,
    least_cosine: float,
) -> Graph:
    """Return `graph` with other edges at the nodes `stored`.

    `before` and `after` are all nodes' embeddings from before and after the link predictor was
    trained, [nodes, width]. Among the `candidates` that were nearest to it before, a stored node
    gains an edge to the `new_edges` with the highest cosine after. It loses each edge whose cosine
    is below `least_cosine`.
    """
    points, units = torch.from_numpy(before), normalize(torch.from_numpy(after))
    ends = np.array(sp.triu(graph.adjacency).nonzero(), np.int64)
    touched = np.flatnonzero(np.isin(ends, stored).any(0))
    cosines = (units[ends[0, touched]] * units[ends[1, touched]]).sum(1).numpy()
    edges = [np.delete(ends, touched[cosines < least_cosine], axis=1)]

    for part in np.array_split(stored, -(-len(stored) * graph.size // _DISTANCES_AT_ONCE)):
        distances = torch.cdist(points[part], points)
        distances[np.arange(len(part)), part] = torch.inf
        nearest = distances.topk(min(candidates, graph.size - 1), largest=False).indices
        likeness = (units[nearest] * units[part, None]).sum(2)
        is_linked = np.take_along_axis(graph.adjacency[part].toarray(), nearest.numpy(), 1) > 0
        likeness[torch.from_numpy(is_linked)] = -torch.inf
        best = likeness.topk(min(new_edges, nearest.shape[1])).indices
        edges.append(
            np.array([part.repeat(best.shape[1]), nearest.gather(1, best).numpy().ravel()])
        )
    sources, targets = np.hstack(edges)
    return Graph(Graph.from_edges(sources, targets, before[:, :0]).adjacency, graph.features)
