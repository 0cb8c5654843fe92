"""What holds for the model of any method."""

from dataclasses import replace

import numpy as np
import pytest

from engine.contract.graphs import synthetic_graph
from engine.data.graph import Graph
from engine.errors import DataError
from engine.methods.catalog import BUILT_IN, load_method
from engine.trained.child_config import child_config
from engine.trained.stored_model import StoredModel
from tests.support.batches import last_row, part
from tests.support.graphs import Outcome, slow_except, smallest


def trained(dataset, method, **values):
    return Outcome(dataset, quick=False, method=method, **smallest(method, lr=0.05), **values)


def predicted_row(run, dataset, split="test", view=None):
    tasks = run.tasks[-1].task + 1
    model = StoredModel(run.config, tasks, run.tasks[-1].checkpoint)
    columns = model.predict(dataset, "it", split=split, view=view).columns()
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return last_row(rows, tasks)


def continued(parent, dataset, **changes):
    class Given:
        def load(self, config):
            return dataset

    model = parent.tasks[-1].task + 1, parent.tasks[-1].checkpoint
    config = child_config(parent.config, "run1", model, {"dataset": "next"} | changes, Given())
    values = {key: value for key, value in config.flat().items() if key != "dataset"}
    return Outcome(dataset, resume=model, quick=False, **values)


@pytest.mark.parametrize("method", slow_except(BUILT_IN, "bare", "regnn", "ridge", "sea-er"))
def test_predicting_its_test_nodes_gives_a_runs_last_row(small, method):
    run = trained(small, method)
    for view in ("full", "detached"):
        assert predicted_row(run, small, view=view) == run.metrics(view).matrix[-1]


@pytest.mark.parametrize("protocol", ["regnn", "sea-er", "cat", "time"])
@pytest.mark.parametrize("features", [True, False])
def test_so_it_does_under_each_protocol(protocol, features):
    dataset = synthetic_graph()
    if not features:
        bare = np.zeros((dataset.graph.size, 0), np.float32)
        dataset = replace(dataset, graph=Graph(dataset.graph.adjacency, bare))
    run = trained(dataset, "er-random", protocol=protocol, views=["3-hop"])
    last = run.tasks[-1].scores
    assert predicted_row(run, dataset) == run.metrics().matrix[-1]
    assert (
        predicted_row(run, dataset, "validation", "3-hop") == last["validation"]["3-hop"]["scores"]
    )


@pytest.mark.parametrize("method", slow_except(BUILT_IN, "bare", "regnn", "ridge", "sea-er"))
def test_continuing_on_the_grown_graph_equals_an_unbroken_run(small, method):
    unbroken = trained(small, method, sizes=[3, 3])
    child = continued(trained(part(small, [0, 1, 2]), method, sizes=[3]), small)
    [task] = child.tasks
    for rows in task.scores.values():
        assert rows["full"].pop("parent_hits")[1] == 0
        del rows["full"]["parent_outcomes"], rows["full"]["outcomes"]
    assert (task.scores, task.losses) == (unbroken.tasks[-1].scores, unbroken.tasks[-1].losses)


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name in BUILT_IN if name != "ssrm"])
def test_a_model_of_isolated_tasks_goes_on_without_the_old_graph(small, method):
    parent = trained(part(small, [0, 1, 2]), method, sizes=[3], graph="isolated")
    batch = part(small, [3, 4, 5])
    if load_method(method).needs_history:
        with pytest.raises(DataError, match="trains on all labels so far"):
            continued(parent, batch)
        return
    child = continued(parent, batch)
    old, new = child.tasks[-1].scores["test"]["full"]["scores"]
    assert old is None and new is not None
    assert predicted_row(child, batch) == [old, new]
