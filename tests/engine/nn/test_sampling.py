import numpy as np
import pytest

from engine.nn.operators import NEIGHBOUR_MEAN, SUM, SYMMETRIC
from engine.nn.sampling import Sampler, sample_neighbours


def test_each_row_keeps_up_to_fanout_of_its_own_neighbours_uniformly(small):
    adjacency, rng = small.graph.adjacency, np.random.default_rng(0)
    samples = [sample_neighbours(adjacency, 2, rng).toarray() for _ in range(300)]
    kept = np.minimum(small.graph.degrees, 2)
    assert all((sample.sum(1) == kept).all() for sample in samples)
    chance = adjacency.toarray() * (kept / np.maximum(small.graph.degrees, 1))[:, None]
    assert np.abs(np.mean(samples, 0) - chance).max() < 0.12
    assert not np.sum(samples, 0)[chance == 0].any()


@pytest.mark.slow
@pytest.mark.parametrize("operator", [SYMMETRIC, NEIGHBOUR_MEAN, SUM])
def test_a_sampled_operator_has_few_entries_and_the_whole_ones_mean(small, operator):
    graph, nodes, sampler = small.graph, np.arange(120), Sampler(2, np.random.default_rng(0))
    samples = [operator.rows(graph, nodes, sampler).toarray() for _ in range(1000)]
    kept = np.minimum(graph.degrees, 2) + operator.loops
    assert all((np.count_nonzero(sample, axis=1) == kept).all() for sample in samples)
    whole = operator.rows(graph, nodes).toarray()
    assert np.mean(samples, 0) == pytest.approx(whole, rel=0.25)
    assert np.mean(samples, 0).sum() == pytest.approx(whole.sum(), rel=0.005)
