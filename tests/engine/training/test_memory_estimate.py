import re

import pytest

from engine.config.resolution import resolve
from engine.errors import UsageError
from engine.training.memory_estimate import GIB, MemoryEstimate, cgroup_limits, memory_limit
from engine.training.runner import Runner
from tests.support.graphs import Outcome


def needed(dataset, **values):
    runner = Runner(resolve(values), dataset)
    estimate = MemoryEstimate.of(runner.method_class, runner.config, dataset, runner.plan)
    return estimate.graphs + estimate.work


@pytest.mark.parametrize("method", ["sea-er", "regnn"])
def test_a_run_that_cannot_fit_is_refused_with_options_that_do(small, method, monkeypatch):
    monkeypatch.setenv("NGIL_MEMORY", str(needed(small, method=method, hidden=300) / GIB))
    events = []
    with pytest.raises(UsageError, match=r"needs about .* It would fit with") as refusal:
        Runner(resolve({"method": method, "hidden": 2048}), small).run(events.append)
    assert events == []
    advised = {k: int(v) for k, v in re.findall(r"--set (\w+)=(\d+)", str(refusal.value))}
    assert advised["hidden"] == 256
    assert len(Outcome(small, method=method, epochs=1, **advised).tasks) == 3


def test_where_nothing_helps_it_says_so(small, monkeypatch):
    monkeypatch.setenv("NGIL_MEMORY", "0.01")
    with pytest.raises(UsageError, match="No option makes it fit"):
        Outcome(small, method="bare")


@pytest.mark.parametrize("stated", ["16GB", "nan", "inf", "-1", "0"])
def test_a_limit_that_is_no_amount_is_refused(stated, monkeypatch):
    monkeypatch.setenv("NGIL_MEMORY", stated)
    with pytest.raises(UsageError, match="Give GiB"):
        memory_limit()


def test_control_groups_of_version_1_limit_it_too(tmp_path):
    (tmp_path / "membership").write_text("5:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/\n")
    (tmp_path / "memory/slurm/job").mkdir(parents=True)
    for group, limit in (("", 2**63 - 4096), ("slurm/job", 4000)):
        (tmp_path / "memory" / group / "memory.limit_in_bytes").write_text(f"{limit}\n")
    assert min(cgroup_limits(tmp_path / "membership", tmp_path)) == 4000


def test_each_control_group_above_the_process_limits_it(tmp_path):
    (tmp_path / "membership").write_text("1:cpu:/other\n0::/slurm/job/step\n")
    for group, limit in (("slurm", "9000"), ("slurm/job", "4000"), ("slurm/job/step", "max")):
        (tmp_path / group).mkdir()
        (tmp_path / group / "memory.max").write_text(f"{limit}\n")
    assert list(cgroup_limits(tmp_path / "membership", tmp_path)) == [4000, 9000]
    assert list(cgroup_limits(tmp_path / "absent", tmp_path)) == []
