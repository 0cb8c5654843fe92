"""Each cost measures its own part of a run."""

import numpy as np
import pytest

from engine.data.imported import save_imported
from ngil_tui import api


@pytest.fixture
def graph(own_data, small):
    save_imported("g", small)
    return "g"


def test_training_and_inference_are_timed_apart(graph, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def predict(data):
        clock[0] += 1
        return data.x[:, :6]

    with api.stream(graph, predict) as tasks:
        for _ in tasks:
            clock[0] += 100
    costs = tasks.result.metrics
    assert (costs["train_seconds"], costs["inference_seconds"]) == (300, 1)
    assert costs["seconds"] > 303
    assert costs["parameter_count"] is costs["memory_bytes"] is None


def test_a_runs_peak_memory_is_not_that_of_an_earlier_run(graph):
    def peak(mebibytes):
        with api.stream(graph, lambda data: data.x[:, :6]) as tasks:
            held = [np.ones(mebibytes * 2**20 // 3, np.uint8) for _ in tasks]
        del held
        return tasks.result.metrics["peak_memory_bytes"] / 2**20

    assert peak(150) > peak(0) + 100


def test_a_result_has_its_parameters_and_losses(graph, small):
    result = api.run(graph, "bare", backbone="gcn", hidden=8, epochs=2, threads=1)
    features = small.graph.features.shape[1]
    assert result.metrics["parameter_count"] == (features + 1) * 8 + (8 + 1) * 6
    assert list(result.losses.index) == [(task, step) for task in (1, 2, 3) for step in (1, 2)]
    assert (result.losses["task"] > 0).all()
    assert api.run(graph, "prototypes").losses.empty
