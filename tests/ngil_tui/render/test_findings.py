from engine.evaluation.seeds import Sample
from engine.studies.findings import Findings, Sheet
from ngil_tui.analysis.report import load_reports
from ngil_tui.render.findings import conclusion
from tests.support.runs import add_run


def test_a_table_ends_with_how_near_it_is_to_the_published_one():
    means = {"a": 49, "b": 52, "c": 53, "d": 40, "e": 47}
    rows = {name: {"cora": Sample({0: mean}, "50.0 ± 9")} for name, mean in means.items()}
    rows |= {"untrained": {"cora": Sample({}, "50")}, "mine": {"cora": Sample({0: 1})}}
    [line] = conclusion(Findings([Sheet("", rows)]), [], []).renderables
    assert line.plain.endswith("2 within 2 points, 1 higher, 2 lower.")


def test_a_table_says_when_compare_would_name_another_best(store):
    add_run(store, [[100.0], [60.0, 100.0]], method="lwf")
    add_run(store, [[50.0], [50.0, 50.0]], method="ewc")
    reports = load_reports(store, [1, 2])
    [by_faf] = conclusion(Findings([]), reports, ["faf"]).renderables
    [by_accuracy] = conclusion(Findings([]), reports, ["accuracy"]).renderables
    assert "ewc is best, with FAF" in by_faf.plain and by_faf.plain.endswith("by, lwf is best.")
    assert "lwf is best, with accuracy" in by_accuracy.plain and "FAP" not in by_accuracy.plain
