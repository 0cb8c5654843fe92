import numpy as np
import pandas as pd
import pytest

from engine.data.graph import Dataset, Graph
from engine.errors import UsageError
from engine.scenario.cuts import period_starts
from engine.scenario.planning import plan_tasks
from engine.scenario.protocol import Protocol
from engine.scenario.stream import Stream
from ngil_tui import api
from tests.support.catalogue import as_files
from tests.support.graphs import edges_of

pytestmark = pytest.mark.usefixtures("own_data")
NODES = pd.DataFrame({"id": range(90), "label": np.arange(90) % 3})


def edges_in(year, nodes, seed):
    ends = np.random.default_rng(seed).integers(nodes, size=(2, 150))
    return pd.DataFrame({"u": ends[0], "v": ends[1], "year": year})


def imported(name, folder, *edges, **options):
    files = as_files(folder, name, nodes=NODES, edges=pd.concat(edges))
    api.import_graph(name, **files, edge_time="year", **options)
    return name


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("evolving", [[(0, 1)], [(0, 1), (1, 2), (2, 3)]]),
        ("constant", [[(0, 1), (1, 2), (2, 3)]] * 2),
        ("isolated", [[(0, 1)], []]),
    ],
)
def test_an_edge_arrives_at_its_own_time_but_not_before_its_ends(graph, expected):
    ends = np.array([[0, 1, 2], [1, 2, 3]])
    whole = Graph.from_edges(*ends, np.eye(4))
    edge_time = whole.earliest(*ends, np.array([np.nan, 2, 1]))
    dataset = Dataset(
        whole, np.array([0, 1, 0, 1]), [*"ab"], np.array([1, 1, 1, 2]), edge_time=edge_time
    )
    protocol = Protocol(setting="time", periods=[2], graph=graph, view="local")
    stream = Stream(dataset, protocol, plan_tasks(dataset, protocol, 0), 0)
    assert [edges_of(stream.task(task).graph) for task in (0, 1)] == expected
    assert len(edges_of(stream.induced(np.arange(3), task=0))) == (2 if graph == "constant" else 1)


@pytest.mark.parametrize("method", ["ridge", "er-random"])
def test_later_edges_change_no_bit_of_the_first_task(tmp_path, method):
    first, models, rows = edges_in(2001, 50, 0), [], []
    options = {"protocol": "time", "periods": [2002], "keep_checkpoints": True, "threads": 1}
    options |= {"width": 16} if method == "ridge" else {"epochs": 3}
    for seed in (1, 2):
        name = imported(f"g{seed}", tmp_path, first, edges_in(2002, 90, seed))
        run = api.run(name, method, **options)
        models.append(api.load_model(run, after=1))
        rows.append(models[-1].predict(split="test", probabilities=True))
    pd.testing.assert_frame_equal(*rows, check_exact=True)
    assert len(rows[0]) > 5


def test_a_continued_run_gets_each_periods_edges_in_turn(tmp_path):
    years = [edges_in(2001 + n, size, n) for n, size in enumerate((40, 65, 90))]
    options = {"protocol": "time", "width": 16, "threads": 1, "keep_checkpoints": True}
    parent = api.run(imported("old", tmp_path, years[0]), "ridge", periods=1, **options)
    tables = []
    for name, last in (("a", years[2]), ("b", edges_in(2003, 90, 9))):
        child = api.continue_run(parent, imported(name, tmp_path, *years[:2], last), periods=[2003])
        tables.append(api.load_model(child, after=2).predict(split="test", probabilities=True))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_an_online_run_refuses_edge_times(tmp_path):
    name = imported("g", tmp_path, edges_in(2001, 50, 0), edges_in(2002, 90, 1))
    with pytest.raises(UsageError, match="edges at their own times"):
        api.run(name, "ridge", protocol="time", stream_batch=8)


def test_calendar_periods_begin_on_the_first_day():
    days = np.array(["2023-12-31", "2024-01-01", "2024-01-07", "2024-03-13"], "datetime64[s]")
    starts = {
        unit: period_starts(days, unit).astype("datetime64[D]").astype(str).tolist()
        for unit in ("year", "month", "week")
    }
    assert starts == {
        "year": ["2024-01-01"],
        "month": ["2024-01-01", "2024-03-01"],
        "week": ["2024-01-01", "2024-03-11"],
    }
    assert period_starts(np.array([2001, 2004.5]), "year").tolist() == [2004]
    with pytest.raises(UsageError, match="needs dates"):
        period_starts(np.array([1, 2]), "month")
