"""The form and the queue, with the real planner, supervisor and workers behind them."""

import shlex

import pytest

from ngil_tui.jobs import control
from tests.support.runs import add_run, fetch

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
        await user.press("e", "down", "down", "down", *"0-1")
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
async def test_an_empty_store_offers_a_first_run(dashboard, store):
    control.configure(store, paused=True)
    async with dashboard() as user:
        await user.press("enter")
        await user.sees("regnn on digits", "queued")


@pytest.mark.slow
async def test_the_queue_screen(dashboard, store, ngil):
    control.configure(store, paused=True)
    ngil("queue", "add", "-m", "bare", "--seeds", "0-2", "--epochs", 1)
    async with dashboard() as user:
        await user.press("2", "J", "plus")
        table = user.app.screen.table
        assert (table.keys, table.current) == ([2, 1, 3], 1)
        await user.press("down", "f", "down", "x")
        await user.sees("paused · 2 waiting", "workers (2)", "cancelled")
        assert table.keys == [3, 1, 2]
        await user.press("r", "p")
        await user.sees("The queue is empty")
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
