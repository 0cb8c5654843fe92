from tests.support.runs import add_run
from tests.support.seeds import add_numbered


async def test_a_runs_classes_are_a_key_away(dashboard, store, ngil, quick):
    add_run(store)
    ngil("run", "-m", "bare", *quick, "--epochs", 20, "--lr", 0.05)
    worst = ngil("show", "2", "--classes", "--json").json["forgotten"][0]
    async with dashboard() as user:
        await user.press("enter", "c")
        await user.sees("Most forgotten", f"{worst['name']}: recall", "in the full view")
        await user.press("v")
        await user.sees("in the detached view")
        await user.press("escape", "escape", "down", "enter", "c")
        await user.sees("Not recorded: run1")


async def test_any_metric_sorts_the_list_and_is_tested(dashboard, store):
    add_numbered(store, "bare", [0.004, 0.006, 0.005])
    add_numbered(store, "lwf", [0.0011, 0.0029, 0.002])
    async with dashboard() as user:
        await user.press("M", "escape", "M")
        await user.sees("own number", "macro_f1")
        await user.press("enter")
        await user.sees("my_error▼", "0.006")
        assert user.app.screen.table.keys == [2, 3, 1, 5, 6, 4]
        await user.press("g")
        await user.sees("0.005 ±0.001")
        await user.press("a", "c", "M", "home", "enter")
        await user.sees("lwf against bare:  my_error -0.003", "lower")
