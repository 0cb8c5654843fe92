"""Groups of seeds with made-up scores."""

from tests.support.runs import add_run

FAPS = {"bare": [30, 34, 29, 35], "lwf": [60, 66, 61, 69], "ewc": [33, 30, 31, 36]}
FAPS["joint"] = [90, 91, 93, 92]


def add_seeds(store, method, faps=None, first_seed=0, **values):
    """Store a run of two tasks for each seed, with the given FAP, and FAF = (FAP − 100) / 2."""
    for seed, fap in enumerate(faps or FAPS[method], first_seed):
        add_run(store, [[100.0], [float(fap)] * 2], method=method, seed=seed, **values)


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]
