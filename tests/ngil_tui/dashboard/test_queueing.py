"""The form and the queue, with the real planner, supervisor and workers behind them."""

import os
import shlex
from dataclasses import replace

import pytest

from ngil_tui.jobs import control
from ngil_tui.jobs.recorder import Recorder
from store import lifecycle, queue
from store.tables import Status
from tests.support.runs import add_run, fetch, finished, started

pytestmark = pytest.mark.usefixtures("idle_at_the_end")


GATED = """
import time
from pathlib import Path
from engine.methods.bare import Bare

class Gated(Bare):
    def prepare(self, task, context):
        for _ in context.steps(10**6):
            if Path(__file__).with_name(f"task{task.index + 1}").exists():
                return
            time.sleep(0.02)
"""


async def fill(user, key, text):
    field = user.app.screen.fields[key].input
    field.focus()
    field.value = text
    await user.press("end")


@pytest.mark.slow
async def test_queue_from_the_form_watch_cancel_and_compare(dashboard, tmp_path):
    """The method starts a task only once a file allows it, so no step here is a race."""
    (tmp_path / "gated.py").write_text(GATED)
    async with dashboard() as user:
        await user.press("n", *"bar")
        await user.sees("Did you mean")
        await user.press("e", "down", "down", *"0-1")
        await user.sees("2 runs", "5 tasks", "--method bare --seeds 0-1")
        await user.press("ctrl+u")
        await fill(user, "epochs", "0")
        await user.sees("Cannot use epochs = 0")
        await user.press("backspace", "7")
        await fill(user, "threads", "1")
        await fill(user, "method", str(tmp_path / "gated.py"))
        await user.sees("1 run · 5 tasks")
        await user.press("enter")

        for task in (1, 2):
            await user.sees("running", f"task {task}/5")
            assert len(user.app.screen.query_one("HeatmapView").panel.matrix) == task - 1
            (tmp_path / f"task{task}").touch()
        await user.sees("task 3/5")
        await user.press("down")
        await user.sees("Task 1 after task 2")
        await user.press("x")
        await user.sees("■ cancelled")

        await user.press("e", *"bare")
        await user.sees("1 run · 5 tasks", "--method bare", "--epochs 7")
        await user.press("enter")
        await user.sees("run2", "✓ done")
        await user.press("1", "a", "c")
        await user.sees("run1 gated.py against run2 bare", "run1 is cancelled")


@pytest.mark.slow
async def test_the_copied_command_asks_for_the_same_run(dashboard, store, ngil, small_npz):
    control.configure(store, paused=True)
    values = {
        "dataset": str(small_npz),
        "sizes": [3, 3],
        "budget": 1.0,
        "reweight": False,
        "seed": 4,
    }
    add_run(store, method="sea-er", **values)
    async with dashboard() as user:
        await user.press("e")
        await user.sees("1 run · 2 tasks")
        await fill(user, "track ", "tensorboard")
        await user.press("ctrl+y")
        command = shlex.split(user.app.clipboard)
        await fill(user, "seed", "5")
        await user.press("enter")
        await user.sees("run2", "queued")
    assert ngil(*command[1:], "--json").json["config"] == fetch(store, 1).config
    assert [fetch(store, run).environment["NGIL_TRACK"] for run in (2, 3)] == ["tensorboard"] * 2


@pytest.mark.slow
async def test_twelve_keys_queue_a_grid_and_show_it_training_and_one_ranks_it(dashboard, store):
    """The test stands in for the worker, so that it can look at a run that is half done."""
    control.configure(store, paused=True)
    methods = ["n", "space", "space", "space", "space", "enter"]
    keys = [*methods, "down", "space", "down", "enter", "enter"]
    assert len(keys) <= 12
    async with dashboard() as user:
        await user.press(*keys)
        await user.sees("9 waiting", "c ranks the 9 new")
        with lifecycle.ownership(store) as owner:
            for run_id in range(1, 10):
                with store.writing() as session:
                    lifecycle.take(run := queue.first_waiting(session), owner)
                recorder = Recorder(store, run.id, owner)
                recorder.record(replace(started(run.config, 2), fingerprint=run.fingerprint))
                recorder.record(finished([90.5 + run_id]))
                await user.sees(f"run{run_id}  {run.config['method']} on", f"1     {90.5 + run_id}")
                recorder.record(finished([10.0 * run_id, 80.0]))
                recorder.end(Status.DONE)
        await user.press("c")
        await user.sees("ridge is best", "b  sea-er  3", "c  regnn   3")


@pytest.mark.slow
async def test_after_a_download_the_list_shows_the_queued_runs(dashboard, store, own_data):
    if not os.environ.get("NGIL_DATA_MIRROR"):
        pytest.skip("NGIL_DATA_MIRROR is not set")
    control.configure(store, paused=True)
    async with dashboard() as user:
        await user.press("n", *"bare", "down", *"cora", "down", *"0-1", "enter")
        await user.sees("$ ngil queue add")
        await user.sees("run1  bare on cora", "c ranks the 2 new")


@pytest.mark.slow
async def test_the_list_steers_the_queue(dashboard, store, ngil):
    control.configure(store, paused=True)
    ngil("queue", "add", "-m", "bare", "--seeds", "0-2", "--epochs", 1)
    async with dashboard() as user:
        await user.press("J", "plus")
        table = user.app.screen.table
        assert (table.keys, table.current) == ([2, 1, 3], 1)
        await user.press("down", "f", "down", "x")
        await user.sees("paused · 2 waiting", "2 workers", "cancelled")
        assert table.keys == [3, 1, 2]
        await user.press("r", "p")
        await user.sees("idle")
    assert [fetch(store, run_id).status for run_id in (1, 2, 3)] == ["done"] * 3


@pytest.mark.slow
async def test_the_data_screen(dashboard):
    async with dashboard() as user:
        await user.press("3")
        await user.sees("protocol=default")
        await user.press("tab", "end")
        await user.sees("1,797", "homophily")
        await user.press("p")
        await user.sees("protocol=regnn")
        await user.press("e")
        await user.sees("--dataset digits --protocol regnn")
