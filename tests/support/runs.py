"""Runs put straight into a store, with made-up scores, for tests of what reads them."""

import time

from engine.config.resolution import resolve
from engine.events import Started, TaskFinished
from ngil_tui.jobs.recorder import Recorder
from store import lifecycle
from store.tables import Run, Status

MATRIX = [[90.0], [70.0, 80.0], [40.0, 50.0, 100.0]]
AWKWARD = ["[/]", "[red]x", "'; --", "a\x1b[31mb", "漢字の名前"]


def new_run(name=None, tags=(), note="", **values):
    config = resolve({"method": "bare", **values}).flat()
    changes = {
        key: values[key] for key in values.keys() - {"method", "dataset", "protocol", "seed"}
    }
    return Run(
        config=config, changes=changes, name=name, tags=list(tags), note=note, identity=repr(config)
    )


def started(config, tasks, classes=("cat", "dog")):
    axes = {key: config[key] for key in ("dataset", "setting", "graph", "view")}
    task = {"classes": list(classes), "train": 30, "validation": 10, "test": 10}
    upper_bound = config["method"] == "joint"
    return Started(config, repr(axes), axes, [task] * tasks, [], {"torch": "0"}, upper_bound)


def finished(row, headline="full"):
    """Return a task with the scores `row`, halved in `detached` unless that is the headline."""

    def scored(scores):
        return {
            "scores": scores,
            "hits": [round(s / 10) for s in scores],
            "counts": [10] * len(row),
        }

    views = {"full": scored(row), "detached": scored([score / 2 for score in row])}
    views = {headline: None, **views} | {headline: scored(row)}
    scores = {"test": views, "validation": views}
    return TaskFinished(len(row) - 1, scores, {"task": [2.0, 1.0, 0.5]}, 1.5, 100, 20, 9000, b"x")


def begin(store, owner, tasks=3, classes=("cat", "dog"), **values):
    """Store a running run, and return its recorder."""
    with store.writing() as session:
        run = new_run(**values)
        lifecycle.take(run, owner)
        lifecycle.insert(session, run)
    recorder = Recorder(store, run.id, owner)
    recorder.record(started(run.config, tasks, classes))
    return run, recorder


def add_run(store, matrix=MATRIX, status=Status.DONE, error=None, tasks=None, **values):
    with lifecycle.ownership(store) as owner:
        run, recorder = begin(store, owner, tasks or len(matrix), **values)
        for row in matrix:
            recorder.record(finished(row, run.config["view"]))
        recorder.end(status, error)
    return run.id


def fetch(store, run_id):
    with store.reading() as session:
        return session.get_one(Run, run_id)


def eventually(condition, seconds=120):
    """Wait for something that another process does. The limit only ends a test that hangs."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
