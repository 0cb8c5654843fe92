"""What a second worker gains on a grid, and how long a large grid takes to queue and to prune.

    python benchmarks/grids.py [--repeats 3] [--only queue|workers]

It exits with 1 if two workers are less than 1.6 times as fast as one, or give other scores.
"""

import argparse
import json
import os
import shlex
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from processes import NGIL, PLAIN_REGNN, Measured, measure, print_row

OPTIONS = " ".join(f"--set {option}" for option in ("epochs=30", *PLAIN_REGNN))
GRID = shlex.split(f"run --method regnn {OPTIONS} --threads 1 --json --seeds")
LEAST_SPEED_UP, QUEUED = 1.6, 10_000
LARGE_GRID = [
    f"queue add --method bare --seeds 1-{QUEUED}",
    "queue cancel --all",
    f"rm run1-run{QUEUED} --yes",
    "store prune --yes",
]


def scores(grid: Measured) -> dict[int, dict]:
    runs = map(json.loads, grid.printed.splitlines())
    return {run["config"]["seed"]: run["views"] for run in runs}


def two_commands(folder: str) -> float:
    """Return the seconds of the grid's halves as unrelated commands: what two cores can give."""

    def half(seeds: str) -> float:
        return measure(NGIL, *GRID, seeds, "--home", f"{folder}/{seeds}").seconds

    with ThreadPoolExecutor(2) as pool:
        return max(pool.map(half, ["0-3", "4-7"]))


def compare_workers(folder: str, repeats: int) -> bool:
    grids, halves = [], []
    for _ in range(repeats):
        grids += [measure(NGIL, *GRID, "0-7", "--workers", count) for count in (1, 2)]
        halves.append(two_commands(folder))
    if any(scores(grid) != scores(grids[0]) for grid in grids):
        sys.exit("The scores depend on the number of workers.")
    one, two = (statistics.median(grid.seconds for grid in grids[start::2]) for start in (0, 1))
    print_row(["eight runs", "seconds", "speed-up"], is_header=True)
    rows = {"`--workers 1`": one, "`--workers 2`": two, "two commands": statistics.median(halves)}
    for name, seconds in rows.items():
        print_row([name, f"{seconds:.1f}", f"{one / seconds:.2f}×"])
    return one / two >= LEAST_SPEED_UP


def time_large_grid() -> None:
    measure(NGIL, "queue", "pause")
    print_row(["", "seconds", "CPU seconds"], is_header=True)
    for command in LARGE_GRID:
        taken = measure(NGIL, *command.split())
        print_row([f"`ngil {command}`", f"{taken.seconds:.1f}", f"{taken.cpu_seconds:.1f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["queue", "workers"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(NGIL_HOME=f"{folder}/home", NGIL_DATA_DIR=f"{folder}/data")
        measure(NGIL, "data", "info", "digits")
        if arguments.only != "workers":
            time_large_grid()
        if arguments.only != "queue":
            sys.exit(not compare_workers(folder, arguments.repeats))


if __name__ == "__main__":
    main()
