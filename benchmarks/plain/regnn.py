"""The work of `ngil run --method regnn --protocol regnn` on bags of words, in plain PyG."""

import copy

import torch
from shared import Graph, percent
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch_geometric.nn import SimpleConv
from torch_geometric.utils import degree, to_torch_csr_tensor

HIDDEN, LATENT, BATCH, STEPS = 64, 32, 64, 10


def rows_of(data):
    x = (data.x > 0).float()
    adjacency = to_torch_csr_tensor(data.edge_index, size=data.num_nodes)
    return torch.cat([x, SimpleConv("mean")(x, adjacency)], 1)


def prior(labels):
    return 16 * CODES[labels]


class ReGNN(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.width = width
        self.graph_encoder = nn.Linear(2 * width, HIDDEN)
        self.node_encoder = nn.Linear(width, HIDDEN)
        self.classifier = nn.Linear(HIDDEN, classes)
        self.posterior = nn.Linear(HIDDEN, 2 * LATENT)
        self.expand = nn.Linear(LATENT, HIDDEN)
        self.decoder = nn.Linear(HIDDEN, 2 * width)

    def encode(self, rows):
        return self.graph_encoder(rows).relu(), self.node_encoder(rows[:, : self.width]).relu()

    def losses(self, rows, labels, seen):
        graph, node = self.encode(rows)
        mean, log_variance = self.posterior(graph).chunk(2, 1)
        log_variance = log_variance.clamp(-10, 10)
        z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        total = cross_entropy(self.classifier(graph + node)[:, :seen], labels, reduction="none")
        total += ((mean - prior(labels)) ** 2 + log_variance.exp() - 1 - log_variance).sum(1) / 2
        for hidden in (self.expand(z).relu(), node):
            logits = self.decoder(hidden)
            total += binary_cross_entropy_with_logits(logits, rows, reduction="none").sum(1)
        return total

    @torch.no_grad()
    def generate(self, labels, degrees):
        z = prior(labels) + torch.randn(len(labels), LATENT, device=device)
        chances = self.decoder(self.expand(z).relu()).sigmoid().unflatten(1, (2, -1))
        draws = torch.stack([torch.ones_like(degrees), degrees], 1)[..., None]
        hits = torch.rand_like(chances) < chances * draws
        return (hits * chances.maximum(1 / draws.clamp(min=1))).flatten(1)


graph = Graph()
tasks, device = graph.classes // 2, graph.device
CODES = torch.cat([torch.eye(LATENT), -torch.eye(LATENT)]).to(device)
task_of = (graph.labels // 2).clamp(max=tasks - 1)
model, known = ReGNN(graph.width, graph.classes).to(device), 0
for task in range(tasks):
    data = graph.part((task_of == task) & graph.train)
    rows, degrees = rows_of(data), degree(data.edge_index[0], len(data.y))
    seen = int(data.y.max()) + 1
    if not task:
        model.decoder.bias.data = rows.mean(0).logit(1e-3)
    generator, balance = copy.deepcopy(model), 1 / data.y.bincount()[data.y]
    optimiser = torch.optim.Adam(model.parameters(), 0.003, fused=True)
    for _ in range(graph.epochs * STEPS):
        chosen = torch.randperm(len(rows), device=device)[:BATCH]
        batch, labels, weights = rows[chosen], data.y[chosen], balance[chosen]
        weights = weights / weights.sum()
        if known:
            old = (torch.arange(BATCH, device=device) + int(torch.randint(known, ()))) % known
            share = known / seen
            replayed = generator.generate(
                old, degrees[torch.randint(len(rows), [BATCH], device=device)]
            )
            batch, labels = torch.cat([batch, replayed]), torch.cat([labels, old])
            weights = torch.cat([weights * (1 - share), weights.new_ones(BATCH) * share / BATCH])
        optimiser.zero_grad()
        (model.losses(batch, labels, seen) @ weights).backward()
        optimiser.step()
    known = seen
    with torch.no_grad():
        test = graph.part((task_of <= task) & graph.test)
        right = model.classifier(sum(model.encode(rows_of(test))))[:, :seen].argmax(1) == test.y
        row = [percent(right[task_of.to(device)[test.ids] == old]) for old in range(task + 1)]
graph.report(row)
