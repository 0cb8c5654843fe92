import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from engine.data.imported import imported_names
from engine.data.pyg import from_data, to_data
from ngil_tui import api
from ngil_tui.jobs import control

pytestmark = pytest.mark.usefixtures("own_data")

QUICK = {"epochs": 3, "hidden": 8, "threads": 1}


@pytest.fixture
def data(small):
    graph = to_data(small.graph, y=small.labels.copy())
    graph.class_names = small.class_names
    return graph


def by_words(graph):
    """Class c favours every sixth word from the c-th."""
    return graph.x.reshape(-1, 8, 6).sum(1)


def test_a_data_runs_as_the_same_graph_in_a_file_does(ngil, data, quick):
    result = api.run(data, "er-random", **QUICK | {"epochs": np.int64(3)}, split=(60, 20, 20))
    from_file = ngil("run", "-m", "er-random", *quick, "--json").json
    assert result.as_json()["fingerprint"] == from_file["fingerprint"]
    assert (
        result.as_json()["views"] == from_file["views"] == ngil("rerun", 1, "--json").json["views"]
    )
    assert result.matrix[2].tolist() == from_file["matrix"][2]
    assert np.isnan(result.matrix).tolist() == np.triu(np.ones((3, 3), bool), 1).tolist()
    detached = from_file["validation"]["views"]["detached"]["matrix"]
    assert result.matrix_of("detached", "validation")[2].tolist() == detached[2]
    api.run(data.clone(), "bare", **QUICK)
    assert len(imported_names()) == 1


def test_the_table_has_scores_and_options(data, tmp_path):
    assert api.runs().fap.tolist() == []
    results = [api.run(data, method, **QUICK, tags="x") for method in ("bare", "er-random")]
    table = api.runs()
    assert table.fap.to_dict() == {result.id: result.fap for result in results}
    assert table.budget.isna().tolist() == [True, False] and table.tags["run1"] == ["x"]
    assert list(api.runs("method=bare").index) == ["run1"]
    assert api.runs(home=tmp_path / "elsewhere").empty


def test_a_model_labels_a_data_and_leaves_the_generator_alone(data):
    before = torch.get_rng_state()
    model = api.load_model(api.run(data, "bare", **QUICK))
    own = model.predict()
    assert torch.equal(before, torch.get_rng_state())
    given = model.predict(
        Data(x=data.x.to_sparse(), edge_index=data.edge_index), nodes=torch.tensor([7, 3])
    )
    assert given.label.to_dict() == own.label[["7", "3"]].to_dict()
    assert given.true_label.isna().all() and len(imported_names()) == 1


def test_a_failed_run_raises_and_is_stored(data):
    with pytest.raises(api.RunError, match="NaN") as raised:
        api.run(data, "bare", **QUICK, lr=1e30)
    assert raised.value.result.status == api.load_run(1).status == "failed"
    with pytest.raises(api.UsageError, match="Did you mean 'epochs'"):
        api.run(data, "bare", epocs=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.full((3, 2), torch.nan)}, "NaN"),
        ({"x": torch.ones(3)}, "a row for each node"),
        ({"edge_index": torch.tensor([[0], [3]])}, "from 0 to 2"),
        ({"edge_index": torch.tensor([[0, 1], [1, 2], [2, 0]])}, "two rows"),
        ({"edge_index": None}, "no edge_index"),
        ({"y": torch.eye(3)}, "one value for each"),
        ({"y": torch.tensor([0, 0.5, 1])}, "number the classes"),
        ({"class_names": ["a"]}, "a distinct name"),
        ({"node_ids": ["a", "a", "b"]}, "twice"),
    ],
)
def test_a_flawed_data_is_refused_with_the_cause(change, message):
    sound = {
        "x": torch.eye(3),
        "edge_index": torch.tensor([[0], [1]]),
        "y": torch.tensor([0, 1, -1]),
    }
    assert from_data(Data(**sound)).labels.tolist() == [0, 1, -1]
    with pytest.raises(api.DataError, match=message):
        from_data(Data(**sound | change))


@pytest.mark.parametrize("protocol", ["default", "regnn", "sea-er"])
def test_an_own_loop_is_scored_as_a_method_is(data, tmp_path, protocol):
    (plugin := tmp_path / "words.py").write_text(
        "import torch\n"
        "from engine.methods.base import Method\n"
        "class Words(Method):\n"
        "    def learn(self, task, context): pass\n"
        "    def predict(self, graph, nodes):\n"
        "        return torch.tensor(graph.features[nodes].toarray()).reshape(-1, 8, 6).sum(1)\n"
    )
    with api.stream(data, by_words, protocol=protocol, seed=3) as tasks:
        for task in tasks:
            assert len(tasks.result.matrix) == task.index and tasks.result.status == "running"
            graph = task.train
            assert graph.y[graph.mask].unique().tolist() == task.classes
            assert graph.mask.sum() == 24 and (graph.y[~graph.mask] == -1).all()
    own, method = tasks.result.as_json(), api.run(data, plugin, protocol=protocol, seed=3).as_json()
    for key in ("status", "views", "validation", "fingerprint"):
        assert own[key] == method[key]


def test_an_own_loop_is_shown_but_never_trained_by_a_command(ngil, data):
    with api.stream(data, by_words, settings={"width": 3}) as tasks:
        for task in tasks:
            for epoch in task.epochs(2):
                task.log(mine=torch.tensor(float(epoch), requires_grad=True))
            if task.index == 1:
                break
    run = ngil("show", 1, "--json").json
    assert (run["status"], len(run["matrix"]), run["state_bytes"]) == ("cancelled", 1, None)
    assert ngil("show", 1, "--losses", "--json").json == [{"mine": [0, 1]}] * 2
    assert "width=3" in ngil("show", 1).out and "loop:mine" in ngil("list").out
    for command in (["resume"], ["rerun"], ["predict"], ["continue", "-d", "digits"]):
        assert "your own script" in ngil(*command, 1, code=2).err


def test_an_own_loop_ends_with_its_error_or_when_cancelled(data, store):
    with (
        pytest.raises(api.UsageError, match="logits"),
        api.stream(data, lambda g: g.x[:, 0]) as tasks,
    ):
        list(tasks)
    assert tasks.result.status == "failed"
    with pytest.raises(api.RunError, match="cancelled"), api.stream(data, by_words) as tasks:
        for _ in tasks:
            control.cancel(store, [2])
    assert (tasks.result.status, len(tasks.result.matrix)) == ("cancelled", 1)
