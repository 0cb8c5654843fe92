"""Graphs that lack some labels, or all features."""

from dataclasses import replace

import numpy as np
import pytest

from engine.config.resolution import resolve
from engine.data.graph import Dataset, Graph
from engine.evaluation import views
from engine.scenario.plan import DROPPED
from engine.scenario.planning import plan_tasks
from tests.support.graphs import Outcome, graph_of, stream_of, synthetic


def arrivals(labels, edges, **axes):
    dataset = Dataset(graph_of(edges, len(labels)), np.array(labels), list("abc"))
    protocol = resolve({"method": "bare", **axes}).protocol
    return plan_tasks(dataset, protocol, 0).task_of.tolist()


def test_an_unlabelled_node_arrives_with_the_nearest_labelled_one():
    labels, path = [2, -1, -1, -1, 1, -1, 0, -1], [(node, node + 1) for node in range(6)]
    assert arrivals(labels, path, classes_per_task=1) == [2, 2, 1, 1, 1, 0, 0, 0]
    assert arrivals(labels, path, sizes=[1, 1], leftover="drop") == [DROPPED, 1, 1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("graph", ["evolving", "constant", "isolated", "strict"])
def test_unlabelled_nodes_are_neither_trained_on_nor_scored(small, graph):
    partly = replace(small, labels=np.where(np.arange(120) % 4, small.labels, -1))
    run = Outcome(partly, method="sea-er", graph=graph, views=["local", "3-hop"])
    stream = stream_of(partly, graph=graph)
    trained = np.concatenate([stream.task(index).train.labels for index in range(3)])
    assert trained.min() == 0
    for view, row in run.tasks[-1].scores["test"].items():
        validated = run.tasks[-1].scores["validation"][view]["counts"]
        assert len(trained) + sum(row["counts"]) + sum(validated) == 90
    assert stream.graph_so_far(2).size == 120
    assert any("Unlabelled nodes (30)" in line for line in run.log)


def featureless(dataset, sources=None, targets=None):
    ends = dataset.graph.adjacency.nonzero() if sources is None else (sources, targets)
    return replace(dataset, graph=Graph.from_edges(*ends, np.zeros((dataset.graph.size, 0))))


@pytest.mark.parametrize("graph", ["evolving", "isolated", "strict"])
def test_structural_features_know_nothing_of_later_tasks(small, graph):
    def shown(dataset, index):
        stream = stream_of(dataset, graph=graph)
        names = ("full", "local", "detached", "3-hop")
        view_graphs = [scene for view in names for scene in views.view_graphs(stream, view, index)]
        return np.vstack([each.graph.features for each in (stream.task(index), *view_graphs)])

    sources, targets = small.graph.adjacency.nonzero()
    early = (small.labels[sources] < 4) & (small.labels[targets] < 4)
    whole, cut = featureless(small), featureless(small, sources[early], targets[early])
    assert shown(whole, 1).dtype == np.float32
    assert np.array_equal(shown(whole, 1), shown(cut, 1))
    assert not np.array_equal(shown(whole, 2), shown(cut, 2))


def test_structural_features_are_enough_to_learn_communities():
    run = Outcome(featureless(synthetic(each=40)), method="joint", epochs=60)
    assert run.metrics().fap > 60
