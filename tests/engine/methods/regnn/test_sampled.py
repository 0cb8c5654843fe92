"""ReGNN with a sampled reconstruction loss, and the exact loss that it leaves in place."""

import pytest
import torch

from engine.config.resolution import resolve, resolve_stored
from engine.errors import UsageError
from engine.methods.context import Context
from engine.nn.optimiser import Optimiser
from engine.options.added import upgraded
from tests.support.graphs import Outcome, stream_of, synthetic


def run(dataset, **values):
    return Outcome(dataset, **{"method": "regnn", "protocol": "regnn", "epochs": 2} | values)


def same_weights(first, second):
    pairs = zip(first.method.model.parameters(), second.method.model.parameters(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize(
    "ablation", [{}, {"separate_cvae": True}, {"replay": False}, {"schedule": "short"}]
)
def test_a_sampled_run_resumes_and_has_the_curves_of_an_exact_one(small, ablation):
    values = {"sampled_outputs": 16, "batches": 3} | ablation
    unbroken, exact = run(small, **values), run(small, **values | {"sampled_outputs": 0})
    assert not same_weights(unbroken, exact)
    assert list(unbroken.tasks[0].losses) == list(exact.tasks[0].losses)
    for name, curve in exact.tasks[0].losses.items():
        assert unbroken.tasks[0].losses[name] == pytest.approx(curve, rel=0.1)
    resumed = run(small, resume=(1, unbroken.tasks[0].checkpoint), **values)
    assert same_weights(resumed, unbroken)


@pytest.mark.slow
def test_sampled_replay_prevents_forgetting():
    values = {"sampled_outputs": 16, "epochs": 15, "batches": 10, "hidden": 64}
    dataset = synthetic(each=60)
    whole, ablated = run(dataset, **values), run(dataset, replay=False, **values)
    assert whole.metrics().fap > ablated.metrics().fap + 25


@pytest.mark.parametrize("features", [48, 1800])
def test_with_few_features_or_many_nonzeros_the_defaults_are_the_exact_path(features):
    dataset = synthetic(classes=4, features=features)
    assert same_weights(run(dataset), run(dataset, sampled_outputs=0, batches=10))


@pytest.mark.parametrize(
    ("features", "values", "steps"),
    [
        (600, {}, 5),
        (1060, {"sampled_outputs": "auto"}, 5),
        (1800, {"sampled_outputs": "auto"}, 10),
        (600, {"sampled_outputs": 0}, 10),
        (600, {"sampled_outputs": 300}, 10),
        (600, {"likelihood": "gaussian"}, 10),
        (600, {"batches": 7}, 7),
        (600, {"schedule": "short"}, 3),
        (6200, {}, 3),
        (6200, {"schedule": "constant"}, 5),
        (6200, {"sampled_outputs": 0}, 10),
    ],
)
def test_only_a_sampled_loss_takes_fewer_steps(features, values, steps):
    dataset = synthetic(classes=2, features=features)
    # Of the features of two classes, 23% are nonzero. Half of the nonzeros are removed here.
    dataset.graph.features.data[::2] = 0
    dataset.graph.features.eliminate_zeros()
    method = run(dataset, epochs=1, **{"sampled_outputs": 64} | values).method
    assert len([*method.batches(stream_of(dataset).task(0), Context(0, 0))]) == steps


def test_a_sampled_task_takes_a_step_for_each_old_class():
    dataset = synthetic(classes=10, each=10, features=100)
    method = run(dataset, epochs=1, hidden=8, sampled_outputs=8).method
    task = stream_of(dataset).task(4)
    for old, steps in ((2, 5), (7, 7), (8, 8)):
        method.memory["classes"] = old
        assert len([*method.batches(task, Context(0, 4))]) == steps


def test_the_short_schedule_rises_to_twice_the_rate_and_falls_to_zero(small, monkeypatch):
    rates = []
    monkeypatch.setattr(Optimiser, "step", lambda self: self.parameters and rates.append(self.lr))
    tasks = run(small, epochs=1, batches=10, hidden=8, schedule="short", lr=1).tasks
    assert rates == pytest.approx([1, 2, 2, 2, 2, 2, 1.75, 1.25, 0.75, 0.25] * len(tasks))


def test_the_short_schedule_replays_each_generated_batch_three_times(small):
    method = run(small, epochs=2, hidden=8, schedule="short", batch_size=5).method
    method.memory["classes"] = 2
    batches = method.batches(stream_of(small).task(1), Context(0, 1))
    codes = [batch.codes for _ in range(2) for batch in batches]
    assert {len(each) for each in codes} == {10}
    assert torch.stack(codes).unique(dim=0, return_counts=True)[1].tolist() == [3, 3]


@pytest.mark.parametrize("batches", [-1, 1.5, True, "many"])
def test_batches_is_auto_or_a_count(batches):
    with pytest.raises(UsageError, match="auto, or a whole number from 0"):
        resolve({"method": "regnn", "batches": batches})


def test_a_config_from_before_the_sampling_is_exact_and_on_the_constant_schedule():
    stored = resolve({"method": "regnn", "batches": 10}).flat()
    assert stored.pop("sampled_outputs") == stored.pop("schedule") == "auto"
    options = resolve_stored(upgraded(stored)).options
    assert (options.sampled_outputs, options.schedule) == (0, "constant")
