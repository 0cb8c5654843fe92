"""The work of `ngil run --method sea-er --protocol sea-er`, in plain PyG."""

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from scipy.sparse.csgraph import dijkstra
from shared import Graph, gcn_operator, percent
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GCN
from torch_geometric.utils import to_scipy_sparse_matrix


def embed(data):
    return body(data.x, data.operator).sigmoid()


def own_logits(data):
    """Return each node's two logits, from the head of its task."""
    return head(embed(data)).unflatten(1, (-1, 2))[torch.arange(len(data.y)), data.y // 2]


def select(data, candidates):
    adjacency = to_scipy_sparse_matrix(data.edge_index, num_nodes=len(data.y)).tocsr()
    degrees, hops = np.diff(adjacency.indptr)[candidates], np.full(len(candidates), np.inf)
    picks = []
    for _ in range(round(0.05 * len(candidates))):
        weights = degrees * np.minimum(hops, hops[np.isfinite(hops)].max(initial=0) + 1)
        picks.append(rng.choice(candidates, p=weights / weights.sum()))
        hops = np.minimum(hops, dijkstra(adjacency, indices=picks[-1], unweighted=True)[candidates])
    return data.ids[picks]


def match_means(now, before):
    def kernel(left, right):
        distances = torch.cdist(left.double(), right.double())
        return sum((-scale * distances).exp() for scale in (1, 0.1, 0.01)).numpy()

    gram = kernel(now, now)
    pull = kernel(now, before).sum(1) - gram.sum(1)

    def objective(shift):
        pushed = gram @ shift
        return shift @ (pushed / 2 - pull), pushed - pull

    found = minimize(objective, 0 * pull, jac=True, method="L-BFGS-B", bounds=Bounds(-0.9, 9))
    return torch.tensor(1 + found.x).float()


graph, rng = Graph(), np.random.default_rng(0)
tasks = graph.classes // 2
body, head = GCN(graph.width, 128, num_layers=2, normalize=False), torch.nn.Linear(128, 2 * tasks)
buffer, before = torch.zeros(0, dtype=torch.long), None
for task in range(tasks):
    data = graph.part(graph.labels // 2 <= task)
    data.operator = gcn_operator(data)
    new = (data.train & (data.y // 2 == task)).nonzero()[:, 0]
    old = torch.searchsorted(data.ids, buffer)
    nodes = torch.cat([new, old])
    weights = 1 / (data.y[nodes] // 2).bincount()[data.y[nodes] // 2]
    if task:
        with torch.no_grad():
            weights[len(new) :] *= match_means(embed(data)[old], before)
    optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], 0.005, fused=True)
    for _ in range(graph.epochs):
        each = cross_entropy(own_logits(data)[nodes], data.y[nodes] % 2, reduction="none")
        optimiser.zero_grad()
        (each @ weights).backward()
        optimiser.step()
    buffer = torch.cat([buffer, select(data, new.numpy())])
    with torch.no_grad():
        before = embed(data)[torch.searchsorted(data.ids, buffer)]
        right = own_logits(data).argmax(1) == data.y % 2
        row = [percent(right[data.test & (data.y // 2 == t)]) for t in range(task + 1)]
graph.report(row)
