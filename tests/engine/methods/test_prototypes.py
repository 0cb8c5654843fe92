import numpy as np
import torch
from sklearn.metrics.pairwise import cosine_similarity

from engine.contract.graphs import synthetic_graph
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
