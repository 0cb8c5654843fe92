import numpy as np
import pytest
import torch

from engine.errors import DivergedError
from engine.methods.gradient import node_losses
from tests.support.graphs import Outcome, state_of, stream_of


def test_bare_forgets_and_joint_does_not(small):
    bare, joint = (Outcome(small, method=name, epochs=60, lr=0.02) for name in ("bare", "joint"))
    assert bare.metrics().faf < -40
    assert joint.metrics().fap > bare.metrics().fap + 30
    assert bare.tasks[-1].memory_bytes == 0 < joint.tasks[-1].memory_bytes


def test_an_old_tasks_head_is_left_as_it_was(small):
    first, _, last = Outcome(small, method="bare", protocol="sea-er", weight_decay=0.1).tasks
    before, after = (state_of(task)["model"]["output.weight"] for task in (first, last))
    assert torch.equal(after[:, :2], before)


def test_balanced_weights_give_each_class_the_same_share(small):
    method = Outcome(small, method="bare", balanced=True).method
    assert method.mean_weights(np.array([4, 4, 4, 5])) == pytest.approx(
        [1 / 6, 1 / 6, 1 / 6, 1 / 2]
    )


def test_early_stopping_returns_to_the_best_weights(small):
    outcome = Outcome(
        small, method="bare", sizes=[6], epochs=500, lr=0.1, weight_decay=0, patience=3
    )
    curve, task = outcome.tasks[0].losses["validation"], stream_of(small, sizes=[6]).task(0)
    assert len(curve) == np.argmin(curve) + 1 + 3 < 500
    logits = outcome.method.predict(task.graph, task.validation.nodes)
    loss = node_losses(logits, torch.tensor(task.validation.labels), task).mean()
    assert loss.item() == pytest.approx(min(curve))


def test_a_nan_loss_fails_with_that_reason(small):
    with pytest.raises(DivergedError, match=r"NaN.* in task 1, epoch 2.*--lr"):
        Outcome(small, method="bare", lr=1e30)


def test_more_views_change_no_training(small):
    values = {"method": "bare", "dropout": 0.5}
    plain, more = Outcome(small, **values), Outcome(small, views=["local", "3-hop"], **values)
    assert list(more.tasks[0].scores["test"]) == ["full", "detached", "local", "3-hop"]
    assert more.metrics() == plain.metrics()
