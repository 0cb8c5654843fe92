"""Small synthetic graphs, and ways to run the engine on them."""

import io
import os
import re

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import settings

from engine.config.resolution import resolve
from engine.data.graph import Dataset, Graph
from engine.evaluation.metrics import summarise
from engine.events import Logged, TaskFinished
from engine.scenario.planning import plan_tasks
from engine.scenario.stream import Stream
from engine.trained.continuation import runner_for

seeded = settings(derandomize=True, deadline=None, database=None)
ONLINE_METHODS = {"bare", "er-random", "er-mlp", "der", "ridge", "prototypes"}
MIRROR = os.environ.get("NGIL_DATA_MIRROR")
needs_mirror = pytest.mark.skipif(
    not MIRROR, reason="needs real graphs: set NGIL_DATA_MIRROR to a folder of their raw files"
)


def graph_of(edges, size, features=None):
    sources, targets = np.array(edges, int).reshape(-1, 2).T
    return Graph.from_edges(sources, targets, np.eye(size) if features is None else features)


def edges_of(graph):
    rows, columns = sp.triu(graph.adjacency).nonzero()
    return sorted(zip(rows.tolist(), columns.tolist(), strict=True))


def synthetic(classes=6, each=20, features=48, seed=0):
    """Return a graph in which both features and edges depend on the class, but only weakly."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(classes), each))
    favoured = np.arange(features) % classes == labels[:, None]
    words = rng.random(favoured.shape) < np.where(favoured, 0.4, 0.06)
    chance = np.where(labels[:, None] == labels, 2 / each, 0.6 / len(labels))
    sources, targets = np.nonzero(rng.random(chance.shape) < chance)
    names = [f"class {label}" for label in range(classes)]
    return Dataset(Graph.from_edges(sources, targets, words), labels, names)


def npz_arrays(dataset):
    arrays = {"labels": dataset.labels.copy(), "class_names": np.array(dataset.class_names)}
    for prefix, matrix in (("adj", dataset.graph.adjacency), ("attr", dataset.graph.features)):
        csr = sp.csr_array(matrix)
        for part in ("data", "indices", "indptr", "shape"):
            arrays[f"{prefix}_{part}"] = np.array(getattr(csr, part))
    return arrays


def write_npz(path, dataset):
    np.savez(path, **npz_arrays(dataset))
    return path


def stream_of(dataset, seed=0, **axes):
    protocol = resolve({"method": "bare", **axes}).protocol
    return Stream(dataset, protocol, plan_tasks(dataset, protocol, seed), seed)


class Outcome:
    """A finished run of the engine, on a small model if `quick`."""

    def __init__(self, dataset, plan=None, resume=None, quick=True, **values):
        sizes = {"epochs": 4, "hidden": 16} if quick else {}
        self.config = resolve({"threads": 1, **sizes, **values})
        self.runner, self.events = runner_for(self.config, dataset), []
        self.runner.plan = plan or self.runner.plan
        self.method = self.runner.run(self.events.append, resume=resume)
        self.tasks = [event for event in self.events if isinstance(event, TaskFinished)]
        self.log = [event.text for event in self.events if isinstance(event, Logged)]

    def metrics(self, view=None):
        view = view or self.config.protocol.view
        return summarise([task.scores["test"][view] for task in self.tasks])


def code_blocks(markdown, language):
    return re.findall(rf"^```{language}\n(.*?)^```", markdown, re.DOTALL | re.MULTILINE)


def state_of(finished):
    return torch.load(io.BytesIO(finished.checkpoint), weights_only=True)
