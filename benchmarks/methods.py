"""The tables in docs/methods.md and ridge.md, and the ranking in results.md.

    python benchmarks/methods.py cora/default cora/sea-er cora/regnn
    python benchmarks/methods.py cora/cat --set method=cat,joint --set budget=6 --metric fap cpu

Each run is logged to stderr as it ends, and the table goes to stdout.
"""

import argparse
import statistics
import sys
import time

from engine.config import grid
from engine.config.resolution import keys_of
from engine.config.run import RunConfig
from engine.errors import UsageError
from engine.evaluation.metrics import summarise
from engine.events import Event, TaskFinished
from engine.methods.catalog import BUILT_IN
from engine.training.inputs import Datasets
from engine.training.runner import Runner

DATASETS = Datasets()
METRICS = {
    "fap": "FAP",
    "full": "FAP in the full view",
    "accuracy": "accuracy",
    "cpu": "CPU seconds",
    "state": "state, MiB",
}


def measure(config: RunConfig, split: str) -> dict[str, float]:
    """Train one run and return its measurements.

    CPU seconds cover learning, scoring and checkpoints, and not the loading of the graph.
    """
    events: list[Event] = []
    runner, start = Runner(config, DATASETS.load(config)), time.process_time()
    runner.run(events.append)
    cpu = time.process_time() - start
    tasks = [event for event in events if isinstance(event, TaskFinished)]
    metrics = summarise([task.scores[split][config.protocol.view] for task in tasks])
    assert metrics.fap is not None and metrics.accuracy is not None, f"no {split} nodes"
    state = (tasks[-1].model_bytes + tasks[-1].memory_bytes) / 2**20
    full = summarise([task.scores[split]["full"] for task in tasks]).fap
    found = {
        "fap": metrics.fap,
        "full": full,
        "accuracy": metrics.accuracy,
        "cpu": cpu,
        "state": state,
    }
    run, figures = config.run, (f"{name}={value:.2f}" for name, value in found.items())
    print(run.method, run.dataset, run.protocol, run.seed, *figures, file=sys.stderr)
    return found


def cells(method: str, column: str, given: grid.Grid, split: str) -> dict[str, str]:
    dataset, protocol = column.rsplit("/", 1)
    own = {key: values for key, values in given.items() if key in keys_of(method)}
    try:
        configs = grid.expand(
            own, {"method": [method], "dataset": [dataset], "protocol": [protocol]}
        )
        runs = [measure(config, split) for config in configs]
    except UsageError as refusal:
        print(refusal, file=sys.stderr)
        return dict.fromkeys(METRICS, "refused")
    return {metric: mean_of([run[metric] for run in runs]) for metric in METRICS}


def mean_of(values: list[float]) -> str:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Scores and costs of every method.")
    parser.add_argument("columns", nargs="+", metavar="DATASET/PROTOCOL")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--metric", nargs="+", choices=METRICS, default=["fap"])
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    arguments = parser.parse_args()
    defaults: grid.Grid = {"method": list(BUILT_IN), "seed": [0, 1, 2], "threads": [1]}
    given = defaults | grid.parse_assignments(arguments.set)
    if unused := given.keys() - set().union(*map(keys_of, given["method"])):
        parser.error(f"no method has the option {min(unused)}")

    print("| method |", " | ".join(arguments.columns), "|")
    print("|---" * (1 + len(arguments.columns)) + "|")
    for method in given["method"]:
        row = [cells(method, column, given, arguments.split) for column in arguments.columns]
        for metric in arguments.metric:
            name = f"`{method}`" + (f", {METRICS[metric]}" if len(arguments.metric) > 1 else "")
            print(f"| {name} |", " | ".join(cell[metric] for cell in row), "|", flush=True)


if __name__ == "__main__":
    main()
