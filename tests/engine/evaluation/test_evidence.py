"""The packed evidence, and the metrics that are computed from it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support

from engine.evaluation.evidence import Confusion, NodePredictions
from engine.evaluation.metrics import summarise
from tests.support.graphs import seeded


def confusion(matrix):
    flat = np.ravel(matrix)
    return Confusion(len(matrix), np.flatnonzero(flat).tolist(), flat[flat > 0].tolist())


def row(hits, counts, **more):
    scores = [100 * h / n if n else None for h, n in zip(hits, counts, strict=True)]
    return {"scores": scores, "hits": hits, "counts": counts, **more}


def ahead(score, commonest, recurs, unknown_auroc):
    return {"ahead": locals()}


@seeded
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=30))
def test_class_scores_equal_scikit_learns(pairs):
    matrix = np.zeros((5, 5), int)
    np.add.at(matrix, tuple(np.transpose(pairs)), 1)
    counts = Confusion.unpacked(confusion(matrix).packed())
    assert counts.matrix() == matrix.tolist() and counts.fits(5) and not counts.fits(4)
    expected = precision_recall_fscore_support(*np.transpose(pairs), zero_division=0)
    found = [each for each in counts.by_class if each.f1 is not None]
    for each, (precision, recall, f1, support) in zip(found, np.transpose(expected), strict=True):
        recall = 100 * recall if support else None
        assert each == pytest.approx((support, 100 * precision, recall, 100 * f1))


def test_predictions_are_packed_whole():
    for ids in (None, ["b", "[/]", "漢"]):
        nodes = NodePredictions([7, 2, 90], ids, [0, 1, 2], [2, 2, 0])
        assert NodePredictions.unpacked(nodes.packed()) == nodes
        assert nodes.fits(3) and not nodes.fits(2)
        assert nodes.node_ids() == (ids or ["7", "2", "90"])


def test_the_counts_of_many_classes_are_compact():
    matrix = np.diag(np.full(1000, 50)) + np.eye(1000, k=3, dtype=int)
    assert len(confusion(matrix).packed()) < 1000


def test_macro_f1_and_base_and_new_accuracy():
    counts = confusion([[3, 0, 1, 0], [0, 0, 4, 0], [0, 0, 2, 0], [0, 0, 0, 0]]).packed()
    metrics = summarise([row([8], [8]), row([3, 2], [8, 2], confusion=counts, base_classes=2)])
    assert metrics.macro_f1 == pytest.approx(100 * (6 / 7 + 0 + 4 / 9) / 3)
    assert (metrics.base_accuracy, metrics.new_accuracy) == (37.5, 100)
    only_base = summarise([row([5], [10], confusion=counts, base_classes=4)])
    assert (only_base.base_accuracy, only_base.new_accuracy) == (50, None)


def test_anytime_skips_a_row_without_test_nodes():
    rows = [row([0], [0]), row([0, 9], [0, 10]), row([0, 2, 10], [0, 10, 30])]
    assert summarise(rows).anytime == 60


def test_forward_and_unknown_auroc_are_means_over_the_tasks():
    first, recurring = row([1], [1]), row([1], [1], **ahead(70.0, 40.0, True, None))
    new, empty = (row([1], [1], **ahead(s, s, False, a)) for s, a in ((0.0, 80.0), (None, 90.0)))
    metrics = summarise([first, recurring])
    assert (metrics.forward, metrics.unknown_auroc) == (30, None)
    metrics = summarise([first, recurring, new, empty])
    assert (metrics.forward, metrics.unknown_auroc) == (15, 85)
    assert summarise([first, new]).forward is None
    # A mean over the later tasks alone would not compare with other runs.
    assert summarise([first, first, new]).unknown_auroc is None


def test_an_old_run_has_only_anytime():
    metrics = summarise([row([9], [10]), row([7, 8], [10, 10])])
    assert metrics.anytime == 82.5
    for name in ("macro_f1", "base_accuracy", "new_accuracy", "forward", "unknown_auroc"):
        assert getattr(metrics, name) is None
