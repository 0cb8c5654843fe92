"""Read a run back with each tracker's own reader."""

import json
import subprocess
import sys

import pytest

from store import queries


def from_tensorboard(folder):
    """Return the options, and each curve as pairs of a step and a value."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    options = metadata.parse_session_start_info_plugin_data(content).hparams
    curves = {t: [(e.step, e.value) for e in events.Scalars(t)] for t in events.Tags()["scalars"]}
    return {key: value.ListFields()[0][1] for key, value in options.items()}, curves


def from_wandb(folder):
    [log] = folder.glob("wandb/offline-run-*/*.wandb")
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", log]
    records = list(map(json.loads, subprocess.check_output(command).splitlines()))
    curves = {}
    for row in (record["history"]["item"] for record in records if "history" in record):
        for name, value in row.items():
            curves.setdefault(name, []).append((row.get("epoch") or row["task"], value))
    run = next(record["run"] for record in records if "run" in record)
    assert not run.get("host")
    return run["config"]["update"], curves


def assert_mirrors(ngil, store, tracker, run_id=1):
    read = from_tensorboard if tracker == "tensorboard" else from_wandb
    options, curves = read(store.tracker_folder(tracker, run_id))
    run = ngil("show", run_id, "--json").json
    assert (options["method"], options["hidden"]) == ("bare", 8)
    assert [step for step, _ in curves["fap"]] == [1, 2, 3]
    assert curves["fap"][-1][1] == pytest.approx(run["fap"])
    assert curves["validation_fap"][-1][1] == pytest.approx(run["validation"]["fap"])
    for task in range(3):
        column = [row[task] for row in run["matrix"][task:]]
        assert [value for _, value in curves[f"score/task_{task + 1}"]] == pytest.approx(column)
    with store.reading() as session:
        losses = [loss for task in queries.losses(session, run_id) for loss in task["task"]]
    steps, values = zip(*curves["loss/task"], strict=True)
    assert steps == tuple(range(1, 10)) and values == pytest.approx(losses)
