"""Keys that arrive together do what they do when each is typed after a pause."""

import asyncio
import gc

import pytest

from ngil_tui.dashboard.processes import PlannerClient
from ngil_tui.dashboard.screens import compare, runs
from tests.support.runs import add_run

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def three_runs_that_count_as_many(store, monkeypatch):
    monkeypatch.setattr(runs, "_READ_AT_ONCE", 0)
    monkeypatch.setattr(compare, "_RANKED_AT_ONCE", 0)
    for method, score in (("bare", 90.0), ("ewc", 70.0), ("lwf", 50.0)):
        add_run(store, [[score], [score, score]], method=method)


async def test_keys_act_on_the_rows_as_they_are_sorted_and_grouped(dashboard):
    async with dashboard() as user:
        await user.burst("s", "d")
        await user.sees("Remove run")
        assert "Remove run1?" in user.text
        await user.burst("n", "g", "space")
        await user.sees("3 groups", "1 marked")


async def test_keys_wait_for_the_ranking(dashboard):
    async with dashboard() as user:
        await user.burst("c", "b", "b", "m")
        await user.sees("against run3 lwf", "the best FAF")


async def test_enter_waits_for_the_heatmap(dashboard):
    async with dashboard() as user:
        await user.burst("enter", "enter")
        await user.sees("Lost nodes")


async def test_keys_wait_for_the_catalogue_but_leaving_does_not(dashboard, monkeypatch):
    answered = asyncio.Event()

    async def ask(self, op, **arguments):
        await answered.wait()
        if op == "catalogue":
            return {"methods": ["bare", "ewc"], "protocols": []}
        return {"error": f"About {arguments['name']}"}

    monkeypatch.setattr(PlannerClient, "ask", ask)
    async with dashboard() as user:
        await user.burst("R")
        await user.sees("Asking run3")
        await user.burst("escape", "4", "j")
        await user.sees("Loading")
        await user.pilot.pause(0.2)
        answered.set()
        await user.sees("About ewc")


async def test_keys_wait_for_a_change_to_the_store(dashboard):
    async with dashboard() as user:
        await user.burst("d", "y", "d", "y", "u", "space")
        await user.sees("Brought back 1 run", "2 runs · 1 marked")
        assert user.app.screen.table.keys == [2, 1]
    assert gc.isenabled()


async def test_keys_wait_for_a_cleared_filter(dashboard):
    async with dashboard() as user:
        await user.burst("slash", *"ewc", "enter", "escape", "a")
        await user.sees("3 runs · 3 marked")
