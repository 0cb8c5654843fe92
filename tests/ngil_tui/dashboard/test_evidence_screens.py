import pytest

from tests.support.runs import add_run
from tests.support.seeds import add_numbered


@pytest.mark.slow
async def test_a_runs_classes_are_a_key_away(dashboard, store, ngil, quick):
    add_run(store)
    ngil("run", "-m", "bare", *quick, "--epochs", 20, "--lr", 0.05)
    worst = ngil("show", "2", "--classes", "--json").json["forgotten"][0]
    async with dashboard() as user:
        await user.press("enter", "c")
        await user.sees("most forgotten class", "full view")
        assert worst["name"] in user.line_with("▌")
        await user.press("v")
        await user.sees("detached view")
        await user.press("escape", "escape", "down", "enter", "c")
        await user.sees("Not recorded: run1")


@pytest.mark.slow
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
        await user.sees("bare against lwf:  my_error +0.003", "higher")


async def test_a_comparison_takes_the_file_of_a_metric(dashboard, store, tmp_path, monkeypatch):
    add_numbered(store, "bare", [1, 2])
    add_numbered(store, "lwf", [1, 2])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text("def metric(evidence): return 1 / 0")
    (tmp_path / "b.py").write_text("def metric(evidence): return 7000 + len(evidence.counts)")
    async with dashboard() as user:
        await user.press("a", "c", "M", *"a.py", "enter")
        await user.sees("ZeroDivisionError")
        await user.press("M", *"b.py", "enter")
        await user.sees("700")


@pytest.mark.slow
async def test_a_cell_leads_to_its_classes_and_on_to_their_lost_nodes(dashboard, ngil, quick):
    ngil("run", "-m", "bare", *quick, "--epochs", 20, "--lr", 0.05)
    cell = ngil("show", "1", "--classes", "--task", 2, "--json").json
    name = cell["forgotten"][0]["name"]
    nodes = ngil("show", "1", "--lost", name, "--json").json["nodes"]
    async with dashboard((160, 48)) as user:
        await user.press("enter", "right", "enter")
        await user.sees(cell["diagnosis"][0])
        assert [each["name"] for each in user.app.screen.records] == [
            each["name"] for each in cell["forgotten"]
        ]
        await user.press("enter")
        await user.sees(f"{len(nodes)} test node", "top features")
        assert nodes[0]["final_label"] in user.line_with("▌")
        await user.press("escape", "c")
        assert len(user.app.screen.records) == 6


@pytest.mark.slow
async def test_two_runs_compare_class_by_class(dashboard, ngil, quick):
    ngil("run", "-m", "bare,joint", *quick)
    async with dashboard() as user:
        await user.press("a", "c", "c")
        await user.sees("went to", "class 0", "class 3", "run1 bare")
        await user.press("tab", "right", "enter")
        await user.sees("Classes of task 2, after task 3", "class 2", "class 3")
        assert "│ class 0" not in user.text
