"""Contrastive training of an encoder without labels (GRACE, Zhu et al. 2020)."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from engine.data.graph import Graph

_TEMPERATURE = 0.5


def corrupted(graph: Graph, edges: float, features: float, rng: np.random.Generator) -> Graph:
    """Return `graph` without a random share of its `edges`, and of its columns of `features`."""
    ends = np.array(sp.triu(graph.adjacency).nonzero())
    sources, targets = ends[:, rng.random(ends.shape[1]) >= edges]
    kept = (rng.random(graph.feature_count) >= features).astype(np.float32)
    return Graph.from_edges(sources, targets, graph.features * kept)


def contrastive_loss(first: Tensor, second: Tensor) -> Tensor:
    """Return the loss of matching each node's two views, [nodes, width], among all other views."""
    views, count = normalize(torch.cat([first, second])), len(first)
    likeness = (views @ views.T / _TEMPERATURE).fill_diagonal_(-torch.inf)
    return cross_entropy(likeness, torch.arange(2 * count, device=first.device).roll(count))
