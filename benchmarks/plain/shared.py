"""What the plain PyG scripts share: dense features, sparse adjacency, and torch's optimisers."""

import argparse
import json
import time

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import remove_self_loops, subgraph, to_torch_csr_tensor, to_undirected


class Graph:
    """A graph whose features stay sparse until a task needs them, to save memory."""

    def __init__(self) -> None:
        parser = argparse.ArgumentParser()
        parser.add_argument("graph")
        parser.add_argument("--epochs", type=int, required=True)
        parser.add_argument("--device", default="cpu")
        arguments = parser.parse_args()
        torch.set_num_threads(1)
        torch.manual_seed(0)

        with np.load(arguments.graph) as file:
            adjacency, self.features = (
                sp.csr_array(
                    (file[f"{name}_data"], file[f"{name}_indices"], file[f"{name}_indptr"]),
                    file[f"{name}_shape"],
                    dtype=np.float32,
                )
                for name in ("adj", "attr")
            )
            self.labels = torch.tensor(file["labels"]).long()
        self.epochs, self.width = arguments.epochs, self.features.shape[1]
        self.classes = int(self.labels.max()) + 1
        edges = torch.tensor(np.array(adjacency.nonzero())).long()
        self.edges = to_undirected(remove_self_loops(edges)[0])
        place = torch.rand(len(self.labels))
        self.train, self.test = place < 0.6, place >= 0.8
        self.device, self.loaded_at = torch.device(arguments.device), time.perf_counter()

    def part(self, chosen: torch.Tensor) -> Data:
        return Data(
            x=torch.from_numpy(self.features[chosen.numpy()].toarray()),
            edge_index=subgraph(chosen, self.edges, relabel_nodes=True)[0],
            y=self.labels[chosen],
            train=self.train[chosen],
            test=self.test[chosen],
            ids=chosen.nonzero()[:, 0],
        ).to(self.device)

    def report(self, last_row: list[float]) -> None:
        seconds = time.perf_counter() - self.loaded_at
        print(json.dumps({"fap": sum(last_row) / len(last_row), "seconds": seconds}))


def gcn_operator(data: Data) -> torch.Tensor:
    edges, weights = gcn_norm(data.edge_index, num_nodes=data.num_nodes)
    return to_torch_csr_tensor(edges, weights, data.num_nodes)


def percent(right: torch.Tensor) -> float:
    return 100 * right.float().mean().item()
