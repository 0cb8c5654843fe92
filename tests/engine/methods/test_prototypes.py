import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import cosine_similarity

from engine.contract.graphs import synthetic_graph
from engine.nn.rows import Rows
from tests.support.graphs import Outcome, stream_of


def test_it_names_the_nearest_mean_of_all_training_rows_of_a_class():
    dataset, axes = synthetic_graph(), {"setting": "domain", "graph": "constant"}
    method = Outcome(dataset, quick=False, method="prototypes", **axes).method
    train = stream_of(dataset, **axes).task(2, history=True).train
    nodes = np.arange(train.graph.size)
    rows = torch.cat([*method.rows.batches(train.graph, nodes)]).numpy()
    means = [rows[train.nodes[train.labels == label]].mean(0) for label in range(6)]
    predicted = method.predict(train.graph, nodes).argmax(1).numpy()
    assert np.array_equal(predicted, cosine_similarity(rows, means).argmax(1))


@pytest.mark.parametrize(("hops", "width"), [(0, 64), (1, 200), (4, 200), (4, 20)])
def test_the_rows_of_a_few_nodes_equal_those_of_a_batch(hops, width):
    graph, nodes = synthetic_graph().graph, np.array([5, 0, 77])
    rows = Rows(graph.feature_count, hops, width, 8, torch.device("cpu"))
    torch.testing.assert_close(rows.of_few(graph, nodes), torch.cat([*rows.batches(graph, nodes)]))
