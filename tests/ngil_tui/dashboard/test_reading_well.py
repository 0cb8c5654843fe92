"""No screen hides a value, a key or a name, and nothing that is typed gets lost."""

import asyncio
import shlex

import pytest

from engine.config.resolution import resolve_stored
from ngil_tui.dashboard.processes import PlannerClient
from ngil_tui.dashboard.widgets.chart import Chart
from ngil_tui.dashboard.widgets.heatmaps import HeatmapView
from ngil_tui.jobs import control
from store.tables import Run
from tests.support.runs import add_run, fetch, new_run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("idle_at_the_end")]


async def test_the_form_shows_long_values_and_keeps_them_when_it_is_left(dashboard):
    async with dashboard() as user:
        await user.press("n", *"bare,regnn,er-gnn")
        await user.sees("3 runs", "Fine-tunes on each task")
        assert "bare,regnn,er-gnn" in user.line_with("│ method")
        await user.press("down", "down", "down", *"cat", "ctrl+f", *"epochs", "enter")
        await user.sees("Default: 200, from", "the protocol cat", "method regnn")
        await user.press("7", "escape", "n")
        await user.sees("--method bare,regnn,er-gnn --protocol cat --epochs 7")
        await user.press("ctrl+r")
        await user.sees("Name a method")


async def test_a_clone_has_the_same_config_even_if_the_defaults_changed(dashboard, store, ngil):
    control.configure(store, paused=True)
    add_run(store, method="regnn", threads=1, keep_checkpoints=True)
    with store.writing() as session:
        run = session.get_one(Run, 1)
        old = {key: value for key, value in run.config.items() if key != "sampled_outputs"}
        run.config, run.changes = old | {"batches": 10}, {}
    async with dashboard() as user:
        await user.press("e")
        await user.sees("1 run · 5 tasks")
        await user.press("ctrl+y")
        command = shlex.split(user.app.clipboard)
    expected = resolve_stored(fetch(store, 1).config).flat()
    assert ngil(*command[1:], "--json").json["config"] == expected


async def test_the_keys_of_a_failed_and_of_a_queued_run_are_shown(dashboard, store):
    control.configure(store, paused=True)
    add_run(store, status="failed", error="long " * 200)
    control.add(store, [new_run(seed=1)])
    async with dashboard() as user:
        assert user.lines[-1].split()[:2] + user.lines[-1].split()[-1:] == ["x", "Cancel", "Help"]
        await user.press("down")
        assert user.lines[-1].split()[:2] + user.lines[-1].split()[-1:] == ["r", "Resume", "Help"]


async def test_a_wrong_filter_keeps_the_focus_and_shows_its_whole_error(dashboard, store):
    add_run(store)
    async with dashboard() as user:
        await user.press("slash", *"fap>", "enter", *"70")
        assert user.app.screen.filter.value == "fap>70"
        await user.press("ctrl+u", *"zzzz=1", "enter")
        await user.sees("state_bytes")


async def test_a_groups_preview_is_its_mean(dashboard, store):
    add_run(store, [[80.0], [20.0, 60.0]])
    add_run(store, [[90.0], [40.0, 60.0]], seed=1)
    async with dashboard() as user:
        await user.press("g")
        await user.sees("Mean of 2 seeds", "FAP 45.0 ± 7.1")
        assert user.app.screen.query(HeatmapView).first().panel.matrix == [[85], [30, 60]]


async def test_a_filter_on_scores_keeps_a_groups_weaker_seeds(dashboard, store):
    add_run(store, [[80.0], [20.0, 60.0]])
    add_run(store, [[90.0], [40.0, 60.0]], seed=1)
    add_run(store, [[10.0], [10.0, 10.0]], method="lwf")
    async with dashboard() as user:
        await user.press("slash", *"fap>45", "enter")
        await user.sees("1 of 3 runs")
        await user.press("g")
        await user.sees("1 group of 3 runs", "FAP 45.0 ± 7.1")


async def test_the_baseline_is_finished_and_every_run_has_its_own_marker(dashboard, store):
    for seed in range(8):
        add_run(store, [[90.0], [10.0 * seed, 60.0]], seed=seed)
    add_run(store, [], "failed", tasks=2, seed=9)
    async with dashboard((160, 48)) as user:
        await user.press("a", "c", "g")
        await user.sees("run7 bare against run8 bare:  FAP -5.0")
        series = user.app.screen.query(Chart).first().series
        assert len({each.marker.plain for each in series}) == len(series) == 8
        await user.press("b")
        await user.sees("run8 bare against run7 bare:  FAP +5.0")


async def test_columns_and_named_filters_are_kept(dashboard, store):
    add_run(store, lr=0.25)
    add_run(store, method="lwf")
    async with dashboard() as user:
        await user.press("C", *"optimiser", "enter", *"status", "enter", "escape")
        await user.press("slash", *"lr>0.1", "enter", "F", *"fast", "ctrl+s")
        await user.sees("@fast", "1 of 2 runs")
    async with dashboard((160, 48)) as user:
        assert "optimiser" in user.lines[1] and "status" not in user.lines[1]
        await user.press("F")
        await user.sees("lr>0.1")
        await user.press("enter")
        assert user.app.screen.table.keys == [1]


async def test_what_a_narrow_table_cuts_can_be_scrolled_into_view(dashboard, store):
    name, tag = "a-long-name-" * 3, "a-long-tag-" * 3
    add_run(store, name=name, tags=[tag])
    async with dashboard() as user:
        assert tag not in user.text and user.lines[1].rstrip().endswith("→")
        seen = ""
        for _ in range(10):
            await user.press("right")
            seen += user.lines[2]
        assert tag in seen and "4.5s" in seen and user.lines[1].startswith("←")


async def test_data_and_methods_read_in_a_small_terminal(dashboard):
    async with dashboard() as user:
        await user.press("3")
        await user.sees("task  classes", "0, 1", "8, 9")
        await user.press("4")
        await user.sees("Fine-tunes")
        await user.press("down", "down")
        await user.sees("Qi et al.")
        await user.press("end")
        await user.sees("stream_batch=10")
        await user.press("e")
        await user.sees("--protocol online")


async def test_an_empty_store_offers_a_first_comparison(dashboard, store):
    control.configure(store, paused=True)
    async with dashboard() as user:
        await user.press("c")
        await user.sees("run1  bare on digits", "9 waiting", "c ranks the 9 new")


async def test_a_request_that_nobody_waits_for_does_not_hold_up_the_next(store, tmp_path):
    started = tmp_path / "started"
    (tmp_path / "stuck.py").write_text(f"import time\nopen('{started}', 'w')\ntime.sleep(10**4)")
    planner = PlannerClient(store)
    stuck = asyncio.create_task(planner.ask("method", name=str(tmp_path / "stuck.py")))
    async with asyncio.timeout(120):
        while not started.exists():
            await asyncio.sleep(0.05)
    stuck.cancel()
    assert (await asyncio.wait_for(planner.ask("method", name="bare"), 120))["name"] == "bare"
    await planner.close()


async def test_keys_that_are_typed_ahead_reach_the_screen_they_are_meant_for(dashboard, store):
    add_run(store)
    async with dashboard() as user:
        await user.burst("E", *"dt", "ctrl+f", *"view", "enter", *"full")
        await user.sees("ngil export run1 --output dt --view full")
        await user.burst("escape", "C", *"af", "enter", "escape", "colon", *"study", "enter")
        await user.sees("ngil study")
        assert user.app.screen_stack[0].columns[-1].name == "af"
    assert fetch(store, 1).name is None
