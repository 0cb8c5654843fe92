"""The queue on a real Dask scheduler and real workers, all on 127.0.0.1."""

import os
import re
import signal
import socket
import sqlite3
from contextlib import closing

import psutil
import pytest

from benchmarks.cluster import supervisor_of
from benchmarks.loopback import Loopback
from engine.data.imported import save_imported
from ngil_tui.jobs import control
from store import checkpoints, lifecycle, queue
from tests.support.batches import named, part
from tests.support.runs import eventually, fetch
from tests.support.trackers import assert_mirrors

pytest.importorskip("distributed", reason="needs Dask: install ngil with its cluster extra")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("idle_at_the_end")]

GATED = """
import os, sys, time
from pathlib import Path
from engine.methods.bare import Bare

GATE = Path(__file__).with_name("gate")

class Gated(Bare):
    '''Before its second task, it does what the gate file says for as long as there is one.'''

    def prepare(self, task, context):
        print("pid", os.getpid(), file=sys.stderr)
        if task.index == 1 and GATE.exists():
            if (order := GATE.read_text()) == "crash":
                print("an unfinished line", end="")
                os.abort()
            for _ in context.steps(10**6):
                context.log("deaf") if order == "deaf" else None
                time.sleep(1000 if order == "deaf" else 0.02)
                if not GATE.exists():
                    break
        super().prepare(task, context)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Loopback(tmp_path_factory.mktemp("dask")) as started:
        started.add_worker("one")
        started.add_worker("two", "--no-nanny", "--resources", "GPU=1", CUDA_VISIBLE_DEVICES="7")
        yield started


@pytest.fixture
def gate(tmp_path):
    (tmp_path / "gated.py").write_text(GATED)
    (tmp_path / "gate").touch()
    return tmp_path / "gate"


@pytest.fixture
def gated(gate, quick):
    return ["-m", gate.with_name("gated.py"), *quick]


def send(ngil, cluster, *options):
    ngil("queue", "pause")
    ngil("queue", "add", *options)
    return ngil("queue", "start", "--scheduler", cluster.address)


def at_the_gate(store, run_id):
    def arrived():
        run = fetch(store, run_id)
        assert run.status in ("queued", "running"), run.error
        return run.tasks_done == 1 and run.task_progress and run

    return eventually(arrived)


def pid_of(store, run_id):
    """As the method printed it last."""
    return int(re.findall(r"pid (\d+)", store.log_path(run_id).read_text())[-1])


def rows(store):
    with closing(sqlite3.connect(store.path)) as connection:
        return set(connection.execute("SELECT * FROM task_result"))


def results(runs):
    return [(run["status"], run["views"], run["validation"], run["config"]) for run in runs]


def test_a_sweep_gives_the_local_matrices_and_checkpoints(ngil, store, cluster, quick):
    grid = ["-m", "regnn", "--seeds", "0-3", *quick]
    assert "has 2 workers" in send(ngil, cluster, *grid).err
    there = ngil("queue", "wait", "--json").json
    assert results(there) == results(ngil("run", *grid, "--json").lines)
    assert checkpoints.read(store, 1, 3) == checkpoints.read(store, 5, 3)
    assert {run["worker"] for run in there} <= {"one", "two"}
    assert fetch(store, 5).worker is None


def test_a_run_on_a_worker_is_tracked_beside_the_store(ngil, store, cluster, quick):
    pytest.importorskip("tensorboard", reason="needs the extra ngil[tensorboard]")
    send(ngil, cluster, "-m", "bare", *quick, "--track", "tensorboard")
    ngil("queue", "wait")
    assert_mirrors(ngil, store, "tensorboard")


def test_a_worker_makes_the_graph_and_tasks_from_stored_plugins(ngil, cluster, tmp_path):
    plugin = tmp_path / "karate.py"
    plugin.write_text(
        "from torch_geometric.datasets import KarateClub\n"
        "def dataset(): return KarateClub()[0].update({'train_mask': None})\n"
        "def tasks(dataset, rng): return dataset.labels // 2\n"
    )
    flags = "-m", "ridge", "-d", plugin, "--set", f"setting={plugin}", "--threads", 1
    here = ngil("run", *flags, "--json").json
    ngil("queue", "pause")
    ngil("queue", "add", *flags, "--again")
    plugin.unlink()
    ngil("queue", "start", "--scheduler", cluster.address)
    assert results(ngil("queue", "wait", "--json").json) == results([here])


def test_an_imported_graph_and_a_plugin_reach_each_worker_once(
    ngil, store, cluster, gate, small, quick, monkeypatch, tmp_path
):
    monkeypatch.setenv("NGIL_DATA_DIR", str(tmp_path / "data"))
    save_imported("shop", small)
    plugin = gate.with_name("gated.py")
    grid = ["-m", plugin, "-d", "shop", "--seeds", "0-3", *quick[2:]]
    ngil("queue", "pause")
    ngil("queue", "add", *grid)
    source = plugin.read_text()
    plugin.unlink()
    ngil("queue", "start", "--scheduler", cluster.address)

    assert {at_the_gate(store, run_id).worker for run_id in (1, 2)} == {"one", "two"}
    listed = ngil("queue", "list")
    assert "2 running · 2 waiting · 2 workers at 127.0.0.1:" in listed.err
    assert " one " in listed.out and " two " in listed.out
    gate.unlink()
    there = ngil("queue", "wait", "--json").json
    plugin.write_text(source)
    assert results(there) == results(ngil("run", *grid, "--json").lines)
    logs = "".join(store.log_path(run_id).read_text() for run_id in range(1, 5))
    assert logs.count("Sent the graph") == logs.count("Sent the plugin") == 2
    assert not any((cluster.folder / name).exists() for name in ("one", "two"))


def test_a_continued_run_takes_its_parents_model_and_graph_along(
    ngil, cluster, small, quick, monkeypatch, tmp_path
):
    monkeypatch.setenv("NGIL_DATA_DIR", str(tmp_path / "data"))
    save_imported("old", part(named(small), [0, 1, 2, 3]))
    save_imported("new", part(named(small), [4, 5]))
    ngil("run", "-m", "er-random", "-d", "old", *quick[2:])
    ngil("queue", "start", "--scheduler", cluster.address)
    ngil("continue", "1", "-d", "new", "--queue")
    there = ngil("queue", "wait", "--json").json
    assert there[0]["worker"] and None not in there[0]["matrix"][2]
    assert results(there) == results(ngil("continue", "1", "-d", "new", "--json").lines)


def test_a_cancel_stops_a_run_and_ends_one_that_does_not_listen(ngil, store, cluster, gate, gated):
    send(ngil, cluster, *gated)
    at_the_gate(store, 1)
    ngil("queue", "cancel", "1")
    (run,) = ngil("queue", "wait", "--json").json
    assert (run["status"], len(run["matrix"])) == ("cancelled", 1)
    assert "killed" not in ngil("logs", "1").out

    gate.write_text("deaf")
    ngil("resume", "1", "--queue")
    eventually(lambda: "deaf" in store.log_path(1).read_text())
    with store.writing() as session:
        (asked,) = queue.working(session)
        queue.cancel(asked)
        asked.cancel_asked_at -= control.GRACE_SECONDS
    assert ngil("queue", "wait", "--json").json[0]["status"] == "cancelled"
    assert "was killed" in ngil("logs", "1").out
    eventually(lambda: not psutil.pid_exists(pid_of(store, 1)))


def test_a_run_that_keeps_dying_is_given_up_and_the_others_go_on(
    ngil, store, cluster, gate, gated, quick
):
    gate.write_text("crash")
    send(ngil, cluster, *gated)
    ngil("queue", "add", "-m", "bare", *quick, "--lr", "1e30,0.01")
    lost, failed, done = ngil("queue", "wait", "1-3", "--json", code=1).json
    assert (lost["status"], failed["status"], done["status"]) == ("lost", "failed", "done")
    assert "SIGABRT" in lost["error"] and len(lost["matrix"]) == 1
    assert ngil("logs", "1").out.count("Queued again") == lifecycle.MOST_INTERRUPTIONS
    assert "an unfinished line" in ngil("logs", "1").out
    assert "Lower the learning rate" in failed["error"]


def test_a_run_that_needs_a_gpu_claims_one_and_sees_only_it(ngil, store, cluster, gate, gated):
    from distributed import Client

    def free_gpus(dask_worker):
        return dask_worker.state.available_resources.get("GPU")

    # The method is loaded before the device is chosen, so this shows without a real GPU.
    gate.with_name("gated.py").write_text(
        "import os, time\nfrom pathlib import Path\nfrom engine.methods.bare import Bare\n"
        "if os.environ.get('CUDA_VISIBLE_DEVICES') == '7':\n"
        "    print('on GPU 7')\n"
        f"    while Path({str(gate)!r}).exists(): time.sleep(0.02)\n"
        "class Mine(Bare): pass\n"
    )
    ngil("queue", "pause")
    ngil("queue", "add", *gated, "--device", "cuda:3")
    ngil("queue", "start", "--scheduler", cluster.address)
    eventually(lambda: store.log_path(1).exists() and "on GPU 7" in store.log_path(1).read_text())
    with Client(cluster.address, set_as_default=False) as client:
        assert set(client.run(free_gpus).values()) == {None, 0}
        gate.unlink()
        eventually(lambda: set(client.run(free_gpus).values()) == {None, 1})
    assert fetch(store, 1).worker == "two"


def test_killing_a_worker_the_supervisor_and_the_scheduler_loses_no_task(
    ngil, store, cluster, gate, gated, tmp_path, monkeypatch
):
    # The rollback journal, as on a network file system, where readers and writers take turns.
    store.close()
    monkeypatch.setenv("NGIL_JOURNAL", "delete")
    with Loopback(tmp_path / "doomed") as doomed:
        doomed.add_worker("first", "--no-nanny")
        send(ngil, doomed, *gated, "--seeds", "0-1")
        at_the_gate(store, 1)
        finished, trainer = rows(store), pid_of(store, 1)

        doomed.processes["first"].send_signal(signal.SIGKILL)
        eventually(lambda: fetch(store, 1).status == "queued")
        eventually(lambda: "wait for a worker" in ngil("queue", "list").err)
        eventually(lambda: not is_alive(trainer))
        doomed.add_worker("second", "--no-nanny")
        assert at_the_gate(store, 1).worker == "second"

        trainer = pid_of(store, 1)
        supervisor_of(store).kill()
        eventually(lambda: not is_alive(trainer))
        eventually(lambda: control.refresh(store) or pid_of(store, 1) != trainer)
        assert at_the_gate(store, 1).interruptions == 2

        doomed.kill("scheduler")
        said = ngil("queue", "wait", code=2).err
        assert "has stopped answering" in said and "paused with 2 runs waiting" in said
        assert fetch(store, 1).interruptions == 2

    gate.unlink()
    ngil("queue", "start", "--scheduler", cluster.address)
    there = ngil("queue", "wait", "1-2", "--json").json
    assert rows(store) > finished and len(rows(store)) == 6
    assert results(there) == results(ngil("run", *gated, "--seeds", "0-1", "--json").lines)
    with closing(sqlite3.connect(store.path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_worker_with_another_version_is_refused_by_name(ngil, store, cluster, quick, tmp_path):
    (tmp_path / "old" / "ngil_tui").mkdir(parents=True)
    (tmp_path / "old" / "ngil_tui" / "__init__.py").write_text("__version__ = '0.0.1'")
    cluster.add_worker("stale", "--no-nanny", threads=8, PYTHONPATH=str(tmp_path / "old"))
    try:
        refusal = "The worker stale is refused: it has ngil 0.0.1"
        assert refusal in send(ngil, cluster, "-m", "bare", "--seeds", "0-2", *quick).err
        ngil("queue", "wait")
        assert refusal in ngil("queue", "list").err
        assert "stale" not in {fetch(store, run_id).worker for run_id in (1, 2, 3)}
    finally:
        cluster.kill("stale")


def test_a_worker_that_cannot_load_torch_is_refused_with_the_cause(ngil, quick, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libtorch is missing')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with Loopback(tmp_path / "dask") as broken:
        broken.add_worker("broken", "--no-nanny", PYTHONPATH=path)
        send(ngil, broken, "-m", "bare", *quick)
        eventually(lambda: "libtorch is missing" in ngil("queue", "list").err)
        ngil("queue", "cancel", "1")


def test_a_worker_that_is_shut_down_exits_and_its_run_is_queued_again(ngil, store, gated, tmp_path):
    with Loopback(tmp_path / "dask") as own:
        own.add_worker("leaving")
        send(ngil, own, *gated)
        at_the_gate(store, 1)
        own.processes["leaving"].terminate()
        eventually(lambda: fetch(store, 1).status == "queued")
        eventually(lambda: not is_alive(pid_of(store, 1)))
        eventually(lambda: not is_alive(own.processes["leaving"].pid))
        ngil("queue", "cancel", "1")


@pytest.mark.parametrize("listens", [False, True])
def test_a_scheduler_that_does_not_answer_changes_nothing(ngil, store, quick, monkeypatch, listens):
    monkeypatch.setattr("ngil_tui.jobs.cluster.link.CONNECT_SECONDS", 0.3)
    ngil("queue", "pause")
    ngil("queue", "add", "-m", "bare", *quick)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        said = ngil("queue", "start", "--scheduler", address, code=2).err
    assert f"No scheduler answers at {address}" in said
    assert "paused · 1 waiting · 1 worker\n" in ngil("queue", "list").err
