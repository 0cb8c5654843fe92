"""What keeping the evidence adds to a run, and how well `ridge` detects unknown classes.

    python benchmarks/evidence.py cost       # exits with 1 if the evidence adds 5% to a run
    python benchmarks/evidence.py unknown    # exits with 1 if `unknown_auroc` misses a target

`cost` trains and stores each run in this process. It times the extra prediction before each task,
the counting and packing, and computing all metrics, because the difference between two whole runs
is smaller than their noise. It gives their share of the training alone, and of the process,
which also has to import its libraries. The limit applies to the process.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from processes import print_row

from engine.data.sources import load_dataset
from engine.evaluation import evidence, scoring
from engine.training import task_loop
from ngil_tui import api
from ngil_tui.jobs import recorder

SEEDS = range(3)
RUNS = [
    ("bare", "cora", "default"),
    ("er-random", "cora", "cat"),
    ("regnn", "cora", "regnn"),
    ("ridge", "cora", "default"),
    ("sea-er", "coauthor-cs", "sea-er"),
    ("ridge", "coauthor-cs", "default"),
    ("ridge", "coauthor-cs", "regnn"),
    ("ridge", "coauthor-cs", "cat"),
]
TARGETS = {"cora": 84, "citeseer": 70, "amazon-photo": 88, "coauthor-cs": 92}
_EVIDENCE = [
    (task_loop, "look_ahead"),
    (scoring, "_confusion"),
    (scoring, "_test_nodes"),
    (evidence, "_pack"),
    (recorder, "cached_columns"),
]


class Stopwatch:
    """Sums the CPU time of the functions in `_EVIDENCE`."""

    def __init__(self) -> None:
        self.seconds = 0.0
        for module, name in _EVIDENCE:
            setattr(module, name, self._timed(getattr(module, name)))

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.process_time()
            result = function(*arguments)
            self.seconds += time.process_time() - start
            return result

        return call


def cost(home: str) -> bool:
    imports = time.process_time()
    api.run("cora", "bare", epochs=1, threads=1, home=home)
    watch, shares = Stopwatch(), []
    columns = ["CPU seconds", "evidence", "added to training", "to the process"]
    print_row(["method", "data", "protocol", *columns], is_header=True)
    for method, dataset, protocol in RUNS:
        load_dataset(dataset)
        watch.seconds, start = 0.0, time.process_time()
        api.run(dataset, method, protocol=protocol, threads=1, home=home)
        whole, own = time.process_time() - start, watch.seconds
        shares.append(own / (imports + whole - own))
        added = [f"{own / (whole - own):.1%}", f"{shares[-1]:.1%}"]
        print_row([method, dataset, protocol, f"{whole:.1f}", f"{own:.2f}", *added])
    print(f"\nThe imports took {imports:.1f} CPU seconds.")
    return max(shares) < 0.05


def unknown(home: str) -> bool:
    met = []
    print_row(["data", "unknown_auroc", "target"], is_header=True)
    for dataset, target in TARGETS.items():
        runs = (api.run(dataset, "ridge", seed=seed, threads=1, home=home) for seed in SEEDS)
        values = [run.metrics["unknown_auroc"] for run in runs]
        mean, sd = statistics.fmean(values), statistics.stdev(values)
        met.append(mean >= target)
        print_row([dataset, f"{mean:.1f} ± {sd:.1f}", str(target)])
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cost", "unknown"])
    measure = cost if parser.parse_args().what == "cost" else unknown
    with tempfile.TemporaryDirectory() as home:
        sys.exit(not measure(home))


if __name__ == "__main__":
    main()
