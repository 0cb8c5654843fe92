"""The forms that large graphs need, against the plain ones."""

import numpy as np
import pytest

from engine.data import graph as graph_module
from engine.evaluation.views import links_by_walks, links_within
from tests.support.graphs import Outcome, edges_of, graph_of

NODES = np.arange(0, 120, 3)


def test_walks_find_only_true_links_and_many_find_them_all(small):
    exact = links_within(small.graph, NODES, 2).toarray()
    direct = small.graph.subgraph(NODES).adjacency.toarray()
    few, many = (
        links_by_walks(small.graph, NODES, 2, walks, np.random.default_rng(0)).toarray()
        for walks in (2, 1000)
    )
    assert (direct <= few).all() and (few <= exact).all() and (few == few.T).all()
    assert direct.sum() < few.sum() < exact.sum()
    assert (many == exact).all()


def test_walks_pass_over_nodes_without_edges():
    graph = graph_of([(1, 2), (2, 3)], 5)
    links = links_by_walks(graph, np.array([0, 1, 3, 4]), 2, 50, np.random.default_rng(0))
    assert edges_of(type(graph)(links, np.zeros((4, 0)))) == [(1, 2)]


def test_a_walked_view_does_not_compare_with_an_exact_one(small):
    exact, walked = (
        Outcome(small, method="bare", view="3-hop", **walks).events[0]
        for walks in ({}, {"view_walks": 5})
    )
    assert exact.fingerprint != walked.fingerprint and walked.axes["view_walks"] == 5


@pytest.mark.parametrize("at_once", [7, 2**22])
def test_a_subgraph_cut_in_chunks_equals_scipys(small, at_once, monkeypatch):
    monkeypatch.setattr(graph_module, "_ENTRIES_AT_ONCE", at_once)
    whole = small.graph
    for nodes in (np.random.default_rng(0).permutation(120)[:70], np.arange(10, 90), NODES[:0]):
        part = whole.subgraph(nodes)
        assert (part.adjacency != whole.adjacency[nodes][:, nodes]).nnz == 0
        assert (part.features != whole.features[nodes]).nnz == 0
