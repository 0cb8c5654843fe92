"""The trackers, on local folders. Each is read back by its own reader."""

import sys
from unittest.mock import MagicMock

import pytest

from engine.methods.bare import Bare
from ngil_tui import api
from ngil_tui.jobs import tracking
from ngil_tui.jobs.trackers import TRACKERS
from store.tables import Run
from tests.support.trackers import assert_mirrors

pytest.importorskip("tensorboard", reason="needs the extra ngil[tensorboard]")


def fail_in_task_two(patch):
    learn = Bare.learn

    def learn_and_fail(method, task, context):
        learn(method, task, context)
        assert task.index != 1

    patch.setattr(Bare, "learn", learn_and_fail)


@pytest.mark.parametrize("tracker", ["tensorboard", pytest.param("wandb", marks=pytest.mark.slow)])
def test_a_resumed_run_has_each_point_once(ngil, store, quick, tracker):
    wandb = pytest.importorskip(tracker) if tracker == "wandb" else MagicMock()
    with pytest.MonkeyPatch.context() as patch:
        fail_in_task_two(patch)
        ngil("run", "-m", "bare", *quick, "--track", tracker, code=1)
    ngil("resume", 1)
    wandb.teardown()
    assert_mirrors(ngil, store, tracker)


@pytest.mark.slow
def test_a_queued_run_keeps_the_mode_that_it_was_added_with(
    ngil, store, quick, idle_at_the_end, monkeypatch
):
    pytest.importorskip("wandb", reason="needs the extra ngil[wandb]")
    ngil("queue", "pause")
    ngil("queue", "add", "-m", "bare", *quick, "--track", "wandb,tensorboard")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    ngil("queue", "start")
    ngil("queue", "wait")
    for tracker in TRACKERS:
        assert_mirrors(ngil, store, tracker)


def test_an_equal_run_is_sent_and_not_trained_again(ngil, store, quick, inline_queue):
    ngil("run", "-m", "bare", *quick)
    added = ngil("queue", "add", "-m", "bare", *quick, "--track", "tensorboard", "--json")
    assert added.json["id"] == "run1"
    assert_mirrors(ngil, store, "tensorboard")
    ngil("rm", 1, "--yes")
    ngil("store", "prune", "--yes")
    assert not store.tracker_folder("tensorboard", 1).exists()


@pytest.mark.parametrize("step", ["__init__", "send", "close"])
def test_a_tracker_that_fails_leaves_the_run_as_it_is(ngil, quick, monkeypatch, step):
    monkeypatch.setattr(TRACKERS["tensorboard"], step, MagicMock(side_effect=OSError("no room")))
    tracked = ngil("run", "-m", "bare", *quick, "--track", "tensorboard", "--json")
    assert tracked.err.count("tracking by tensorboard has stopped (OSError: no room)") == 1
    plain = ngil("run", "-m", "bare", *quick, "--json").json
    assert (tracked.json["config"], tracked.json["views"]) == (plain["config"], plain["views"])


@pytest.mark.parametrize("has_key", [True, False])
def test_a_server_is_sent_only_what_it_lacks(store, small_npz, monkeypatch, has_key):
    client = MagicMock(run=None, **{"login.return_value": has_key, "init.return_value.step": 5})
    monkeypatch.setitem(sys.modules, "wandb", client)
    monkeypatch.setattr(tracking, "find_spec", bool)
    monkeypatch.setenv("WANDB_MODE", "online")
    api.run(small_npz, "bare", epochs=3, hidden=8, track="wandb")
    rows = [call.args[0] for call in client.init.return_value.log.call_args_list]
    sent = [row.get("epoch") or f"task {row['task']}" for row in rows]
    assert sent == ([5, 6, "task 2", 7, 8, 9, "task 3"] if has_key else [])
    assert ("wandb login" in store.log_path(1).read_text()) != has_key


def test_a_tracker_is_checked_before_any_run(ngil, quick, monkeypatch):
    assert "Did you mean 'wandb'" in ngil("run", "-m", "bare", *quick, "--track", "wnb", code=2).err
    monkeypatch.setattr(tracking, "find_spec", lambda _: None)
    assert "'.[wandb]'" in ngil("run", "-m", "bare", *quick, "--track", "wandb", code=2).err
    assert ngil("list", "--json").json == []


@pytest.mark.slow
def test_wandb_offline_holds_for_a_worker_in_another_folder(
    ngil, store, quick, tmp_path, monkeypatch
):
    pytest.importorskip("wandb", reason="needs the extra ngil[wandb]")
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text("[default]\nmode = offline\nproject = mine\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WANDB_MODE")
    ngil("queue", "pause")
    ngil("queue", "add", "-m", "bare", *quick, "--track", "wandb")
    with store.reading() as session:
        kept = session.get(Run, 1).environment
    assert (kept["WANDB_MODE"], kept["WANDB_PROJECT"]) == ("offline", "mine")
