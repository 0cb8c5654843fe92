"""Groups of seeds with made-up scores."""

from store import lifecycle
from store.tables import Status
from tests.support.runs import add_run, begin, finished

FAPS = {"bare": [30, 34, 29, 35], "lwf": [60, 66, 61, 69], "ewc": [33, 30, 31, 36]}
FAPS["joint"] = [90, 91, 93, 92]


def add_seeds(store, method, faps=None, first_seed=0, **values):
    """Store a run of two tasks for each seed, with the given FAP, and FAF = (FAP − 100) / 2."""
    for seed, fap in enumerate(faps or FAPS[method], first_seed):
        add_run(store, [[100.0], [float(fap)] * 2], method=method, seed=seed, **values)


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def add_continued(store, found, score=50.0, then=None, **values):
    """A run that continues one of two tasks, and finds so many of their 10 test nodes each.

    `then` is what a fourth task finds of the first three.
    """
    rows = [[10], [10, 10], [*found, 10], *([[*then, 10]] if then else [])]
    with lifecycle.ownership(store) as owner:
        lineage = {"parent": "run99", "parent_tasks": 2, "earlier_data": ["cora"]}
        _, recorder = begin(store, owner, len(rows), **lineage, **values)
        for counts in rows:
            event = finished([float(score)] * len(counts))
            for row in event.scores["test"].values():
                row["counts"] = counts
                row["scores"] = [
                    s if n else None for s, n in zip(row["scores"], counts, strict=True)
                ]
            recorder.record(event)
        recorder.end(Status.DONE)


def add_numbered(store, method, errors):
    """Store a run of one task for each seed, whose method recorded that value as `my_error`."""
    for seed, error in enumerate(errors):
        with lifecycle.ownership(store) as owner:
            _, recorder = begin(store, owner, 1, method=method, seed=seed)
            event = finished([50.0])
            event.numbers["my_error"] = {"value": error, "higher_is_better": False}
            recorder.record(event)
            recorder.end(Status.DONE)
