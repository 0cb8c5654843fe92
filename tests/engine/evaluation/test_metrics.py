import pytest

from engine.evaluation.metrics import forgetting, summarise


def row(scores, hits, counts, **more):
    return {"scores": scores, "hits": hits, "counts": counts, **more}


ROWS = [
    row([90.0], [9], [10], on_arrival=[]),
    row([70.0, 80.0], [7, 16], [10, 20], on_arrival=[80.0]),
    row([40.0, 50.0, 100.0], [4, 10, 70], [10, 20, 70], on_arrival=[60.0, 85.0]),
]


def test_metrics_of_three_tasks():
    metrics = summarise(ROWS)
    assert metrics.fap == pytest.approx((40 + 50 + 100) / 3)
    assert metrics.faf == pytest.approx((-50 - 30 + 0) / 3)
    assert metrics.af == pytest.approx((-50 - 30) / 2)
    assert metrics.accuracy == pytest.approx(84.0)


def test_forgetting_splits_into_structure_and_parameters():
    metrics = summarise(ROWS)
    assert metrics.structure == pytest.approx(((80 - 90) + (60 - 70) + (85 - 80)) / 3)
    assert metrics.parameters == pytest.approx(((70 - 80) + (40 - 60) + (50 - 85)) / 3)


def test_the_split_is_undefined_without_scores_on_arrival():
    metrics = summarise([row([90.0], [9], [10]), row([70.0, 80.0], [7, 8], [10, 10])])
    assert (metrics.structure, metrics.parameters, metrics.faf) == (None, None, -10)


def test_forgetting_is_measured_from_the_diagonal():
    assert forgetting(summarise(ROWS).matrix) == [[0], [-20, 0], [-50, -30, 0]]


def test_one_task_has_no_af_and_no_task_has_nothing():
    one, none = summarise(ROWS[:1]), summarise([])
    assert (one.fap, one.faf, one.af) == (90, 0, None)
    assert (none.fap, none.accuracy, none.matrix) == (None, None, [])


def test_a_task_without_scored_nodes_counts_in_no_mean():
    rows = [
        row([None], [0], [0], on_arrival=[]),
        row([None, 80.0], [0, 8], [0, 10], on_arrival=[None]),
        row([None, 60.0, 100.0], [0, 6, 10], [0, 10, 10], on_arrival=[None, 70.0]),
    ]
    metrics = summarise(rows)
    assert (metrics.fap, metrics.faf, metrics.af, metrics.structure) == (80, -10, -20, -5)
