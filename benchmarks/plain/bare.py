"""The work of `ngil run --method bare --protocol cat`, in plain PyG."""

import torch
from shared import Graph, gcn_operator, percent
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GCN

graph = Graph()
tasks = graph.classes // 2
model = GCN(graph.width, 256, num_layers=2, out_channels=2 * tasks, normalize=False)
model.to(graph.device)
parts = []
for task in range(tasks):
    data = graph.part(graph.labels // 2 == task)
    data.operator = gcn_operator(data)
    parts.append(data)
    seen = 2 * (task + 1)
    optimiser = torch.optim.Adam(model.parameters(), 0.005, weight_decay=5e-4, fused=True)
    for _ in range(graph.epochs):
        logits = model(data.x, data.operator)[data.train, :seen]
        optimiser.zero_grad()
        cross_entropy(logits, data.y[data.train]).backward()
        optimiser.step()
    with torch.no_grad():
        row = [percent((model(p.x, p.operator)[:, :seen].argmax(1) == p.y)[p.test]) for p in parts]
graph.report(row)
