"""What the dashboard shows at 80 × 24 while runs train."""

import re
from itertools import pairwise

import pytest
from rich.text import Text

from ngil_tui.jobs import control
from ngil_tui.render.plots import line_plot
from store import lifecycle, queue
from store.tables import Run, Status
from tests.support.runs import add_run, begin, finished, new_run
from tests.support.seeds import add_continued


@pytest.mark.slow
async def test_the_cursor_follows_the_run_that_trains_until_it_is_moved(dashboard, store):
    control.configure(store, paused=True)
    with lifecycle.ownership(store) as owner:
        _, first = begin(store, owner, tasks=1)
        with store.writing() as session:
            queue.enqueue_all(session, [new_run(seed=seed) for seed in range(1, 21)])
        async with dashboard() as user:
            await user.press("slash", *"nothing", "enter")
            await user.app.show_training([1])
            await user.sees("run1  bare on digits", "task 1/1")
            assert "run1 " in user.line_with("▌")
            _, second = begin(store, owner, seed=30)
            first.record(finished([90.0]))
            first.end(Status.DONE)
            second.record(finished([77.7]))
            await user.sees("run22  bare on digits", "77.7")
            assert "3 Data  4 Methods" in user.lines[0]
            await user.press("down")
            begin(store, owner, seed=31)
            await user.sees("23 runs")
            assert "run2 " in user.line_with("▌")


@pytest.mark.slow
async def test_a_header_holds_only_whole_sentences(dashboard, store):
    add_continued(store, [0, 10], method="joint")
    with store.writing() as session:
        run = session.get_one(Run, 1)
        run.config = run.config | {"protocol": "cglb"}
    async with dashboard((64, 24)) as user:
        await user.sees("Learned in run99", "say more.")
        await user.press("enter")
        await user.sees("Heatmaps", "Without --recipe", "tables.")


@pytest.mark.slow
async def test_a_curves_ticks_are_equally_far_apart(dashboard, store):
    add_run(store, [[97.0], [90.0, 85.0], [80.0, 78.0, 77.0]])
    async with dashboard() as user:
        await user.press("enter", "tab", "tab")
        await user.sees("90 ┤")
        rows = [y for y, line in enumerate(user.lines) if re.match(r"│ +\d+ ┤", line)]
        assert len(rows) > 2 and len({b - a for a, b in pairwise(rows)}) == 1


@pytest.mark.parametrize(
    ("low", "high"), [(78, 96), (31.7, 96), (-81.6, 1.6), (-0.1, 0.1), (1e6, 3e6)]
)
def test_a_curve_fills_its_plot_at_any_height(low, high):
    for lines in range(6, 40):
        plot = line_plot(
            [(Text("x", "red"), [(1, low), (2, high)])],
            {1: "1"},
            (0, 3),
            (40, lines),
            least_range=0.1,
        )
        top, bottom = (y for y, line in enumerate(plot) if "x" in line.plain)
        ticks = [y for y, line in enumerate(plot) if "┤" in line.plain]
        assert bottom - top + 1 >= 2 / 3 * (lines - 2)
        assert ticks and len({b - a for a, b in pairwise(ticks)}) <= 1


@pytest.mark.slow
async def test_the_form_shows_the_start_of_a_long_value(dashboard):
    async with dashboard() as user:
        await user.press("n", *"regnn,sea-er,ridge")
        assert "method regnn,sea-er,ridge" in user.line_with("│ method")
        await user.press(*",prototypes,er-random", "down")
        assert "method regnn,sea-er,ridge" in user.line_with("│ method")


@pytest.mark.slow
async def test_space_picks_from_a_list_flips_a_switch_and_is_typed_in_a_path(dashboard):
    async with dashboard() as user:
        await user.press("n")
        await user.sees("1 run ·", "space Pick")
        await user.press("space", *"ridg", "space", *"bare", "space")
        await user.sees("● bare", "lower bound")
        await user.press("enter", "down", "down", "space", *"sea-er", "enter")
        await user.sees("--method ridge,bare --protocol sea-er", "2 runs")
        await user.press("ctrl+f", *"balanced", "enter", "space")
        await user.sees("balanced=true")
        await user.press("space")
        await user.sees("balanced=false")
        await user.press("ctrl+f", *"dataset", "enter", *"my", "space", *"graph.npz")
        await user.sees("'my graph.npz'")
        await user.press("escape", "E", "ctrl+f", *"ranks", "enter", "space")
        await user.sees("ngil export --ranks")
