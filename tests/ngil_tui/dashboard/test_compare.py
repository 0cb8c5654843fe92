import pytest

from ngil_tui.dashboard.widgets.heatmaps import HeatmapView
from store import editing, lifecycle
from store.tables import Run, Status
from tests.support.runs import add_run, begin, finished
from tests.support.seeds import add_continued, add_seeds


@pytest.mark.slow
async def test_marked_seeds_compare_as_groups(dashboard, store):
    add_seeds(store, "bare", dataset="cora")
    for method in ("ewc", "lwf", "bare"):
        add_seeds(store, method)
    async with dashboard((160, 48)) as user:
        await user.press("a", "c")
        await user.sees("1 of 2 · digits", "lwf is best, with FAP 64.0", "its lead is clear")
        await user.sees("64.0 ± 4.2", "against stored bytes and time", "Mean FAP")
        means = [view.panel.matrix[1][0] for view in user.app.screen.query(HeatmapView)[:3]]
        assert means == [64, 32.5, -31.5]
        assert "95% interval" not in user.text
        await user.press("d", "o", "m")
        await user.sees(
            "bare against lwf:  FAF -16.0", "lwf is best, with FAF -18.0", "95% interval"
        )
        await user.press("b", "m", "m", "v")
        await user.sees("bare against ewc:  FAP -0.2", "unclear", "detached view")
        await user.press("p", "o", "b", "f")
        await user.sees("2 of 2 · cora", "no rival here")
        await user.press("g")
        await user.sees("None is ranked", "run2 bare against run1 bare")


@pytest.mark.slow
async def test_one_key_queues_the_missing_seeds(dashboard, store, ngil, small_npz):
    ngil("run", "-m", "prototypes", "-d", small_npz, "--set", "hops=1,2")
    ngil("queue", "pause")
    async with dashboard() as user:
        await user.press("a", "c")
        await user.sees("Ranking", "The key +", "+ Seeds")
        await user.press("plus")
        await user.sees("Queued 18 runs", "Left out as unfinished")
        assert "+ Seeds" not in user.text
    queued = {(r["config"]["hops"], r["config"]["seed"]) for r in ngil("list", "--json").json}
    assert queued == {(hops, seed) for hops in (1, 2) for seed in range(10)}


@pytest.mark.slow
async def test_groups_follow_the_store(dashboard, store):
    add_run(store, [], "failed", tasks=2, seed=1)
    with lifecycle.ownership(store) as owner:
        run, recorder = begin(store, owner, tasks=2)
        async with dashboard() as user:
            await user.press("a", "c", "g")
            await user.sees("None of these runs is finished")
            await user.press("b", "o", "m", "p", "v", "f")
            recorder.record(finished([90.0]))
            recorder.record(finished([50.0, 60.0]))
            recorder.end(Status.DONE)
            await user.sees("55.0", "unfinished: run1 (failed)")
            with store.writing() as session:
                editing.remove(session, [session.get_one(Run, run.id)])
            await user.sees("None of these runs is finished")


@pytest.mark.slow
async def test_seeds_that_lost_old_test_nodes_are_a_group_of_their_own(dashboard, store):
    for seed, found in enumerate([[10, 10], [10, 10], [0, 10]]):
        add_continued(store, found, seed=seed)
    async with dashboard((160, 48)) as user:
        await user.sees("bare‡")
        await user.press("g")
        await user.sees("2 groups of 3 runs")
        await user.press("a", "c")
        await user.sees("1 of 2 · digits", "cover different test nodes")


@pytest.mark.slow
async def test_single_runs_follow_each_task_and_compare_in_any_metric(dashboard, store):
    add_run(store, [[100.0], [40.0, 60.0]])
    with lifecycle.ownership(store) as owner:
        _, recorder = begin(store, owner, tasks=2, seed=1)
        async with dashboard() as user:
            await user.press("a", "c", "v", "v")
            await user.sees("run2 bare against run1 bare:  FAP –", "with 0 finished tasks")
            recorder.record(finished([90.0]))
            await user.sees("FAP +40.0", "with 1 finished task")
            await user.press("m", "m", "tab", "tab", "tab")
            await user.sees("Accuracy +40.0", "against stored bytes", "a run1 bare  b run2 bare")
