"""What can be checked of the use of CUDA without a GPU."""

import pytest
import torch

from engine.config.resolution import resolve
from engine.errors import UsageError
from engine.trained.stored_model import StoredModel
from engine.training.inputs import Datasets
from ngil_tui.jobs import devices
from ngil_tui.jobs.planning import Labels, plan_runs
from tests.support.graphs import Outcome


def forbid(monkeypatch, *names):
    for name in names:
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: pytest.fail(f"called {name}"))


def test_a_run_on_the_cpu_leaves_the_callers_generators_alone(small, monkeypatch):
    forbid(monkeypatch, "manual_seed", "manual_seed_all")
    before = torch.get_rng_state()
    run = Outcome(small, method="bare", dropout=0.5)
    StoredModel(run.config, 3, run.tasks[-1].checkpoint)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_checking_a_grid_does_not_touch_cuda_in_this_process(small_npz, monkeypatch, request):
    def plan(device):
        config = resolve({"method": "bare", "dataset": str(small_npz), "device": device})
        return plan_runs([config], Datasets(), Labels())

    devices._gpu_count.cache_clear()
    request.addfinalizer(devices._gpu_count.cache_clear)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    forbid(monkeypatch, "is_available", "device_count", "get_device_properties")
    assert plan("auto")[0].config["device"] == "auto"
    with pytest.raises(UsageError, match="There is no device cuda:99"):
        plan("cuda:99")
