"""`memory_budget` bounds `memory_bytes`, and each method fills it as it can."""

import pytest

from engine.config.resolution import resolve
from engine.errors import MemoryBudgetError, UsageError
from engine.methods.replay import memory
from tests.support.graphs import Outcome, synthetic

GRAPH = synthetic(each=60)
HOARDER = """
import torch
from engine.methods.bare import Bare

class Hoarder(Bare):
    def consolidate(self, task, context):
        self.memory[str(task.index)] = torch.zeros(200)
"""


@pytest.mark.parametrize(
    ("typed", "read"), [("1MiB", 2**20), ("1.5 kB", 1500), ("2kib", 2048), (512, 512), (1e6, 10**6)]
)
def test_a_size_is_stored_in_bytes(typed, read):
    assert resolve({"method": "bare", "memory_budget": typed}).flat()["memory_budget"] == read


@pytest.mark.parametrize("typed", ["much", "1 parsec", -1, 0.05, True, [1], float("inf")])
def test_what_is_no_size_is_refused(typed):
    with pytest.raises(UsageError, match="a size with a unit"):
        resolve({"method": "bare", "memory_budget": typed})


@pytest.mark.parametrize(
    ("method", "budget", "values"),
    [
        ("er-random", 800, {}),
        ("sea-er", 800, {}),
        ("continual-gnn", 800, {}),
        ("er-gnn", 4000, {"neighbours": False}),
        ("er-random", 12_000, {"graph": "strict"}),
        ("ssm", 15_000, {"fanouts": [2, 1]}),
        ("cat", 6000, {"encoders": 2}),
        ("er-random", 20_000, {"protocol": "online"}),
        ("ridge", 20_000, {}),
        ("ridge", 20_000, {"protocol": "online"}),
        ("prototypes", 1000, {}),
    ],
)
def test_a_method_fills_its_budget_and_never_exceeds_it(method, budget, values):
    quick = method not in ("ridge", "prototypes")
    run = Outcome(GRAPH, quick=quick, method=method, memory_budget=budget, **values)
    kept = [task.memory_bytes for task in run.tasks]
    assert max(kept) <= budget and kept[-1] >= 0.75 * budget


def test_old_buffers_shrink_to_equal_shares_and_keep_their_classes():
    run = Outcome(GRAPH, method="er-deg", memory_budget=16 * 12)
    buffers = [memory.recall(entry, GRAPH.graph) for entry in run.method.memory["buffers"]]
    assert [len(buffer) for buffer in buffers] == [4, 4, 4]
    assert [set(buffer.labels) for buffer in buffers] == [{0, 1}, {2, 3}, {4, 5}]


def test_a_budget_that_is_large_enough_leaves_ridge_as_it_is():
    free, bound = (
        Outcome(GRAPH, quick=False, method="ridge", memory_budget=b) for b in (None, "1GiB")
    )
    assert free.tasks[-1].scores == bound.tasks[-1].scores


@pytest.mark.parametrize("method", ["ewc", "joint", "ridge", "prototypes", "sea-er", "cat"])
def test_a_method_that_cannot_fit_stores_no_run(ngil, small_npz, method):
    said = ngil("run", "-m", method, "-d", small_npz, "--set", "memory_budget=40", code=2).err
    assert "needs at least" in said and ngil("list", "--json").json == []


def test_the_least_memory_of_a_fixed_state_is_exact():
    for method in ("ewc", "joint"):
        needed = Outcome(GRAPH, method=method).tasks[-1].memory_bytes
        assert Outcome(GRAPH, method=method, memory_budget=needed).tasks
        with pytest.raises(MemoryBudgetError, match=f"needs at least {needed:,} bytes"):
            Outcome(GRAPH, method=method, memory_budget=needed - 1)


def test_a_plugin_stops_at_the_task_after_which_it_holds_too_much(tmp_path):
    (tmp_path / "hoarder.py").write_text(HOARDER)
    with pytest.raises(MemoryBudgetError, match="holds 1,600 bytes after task 2"):
        Outcome(GRAPH, method=str(tmp_path / "hoarder.py"), memory_budget=1000)


def test_the_log_says_that_it_replaces_the_budget_of_nodes():
    run = Outcome(GRAPH, method="er-random", budget=3, memory_budget=800)
    assert any(line.startswith("budget has no effect") for line in run.log)
