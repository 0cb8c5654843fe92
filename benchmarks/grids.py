"""What a second worker gains on a grid, and how long a large grid takes to queue and to prune.

    python benchmarks/grids.py [--repeats 3]

It exits with 1 if two workers are less than 1.6 times as fast as one, or give other scores.
"""

import argparse
import json
import os
import shlex
import statistics
import sys
import tempfile

from processes import NGIL, Measured, measure, print_row

GRID = shlex.split("run --method regnn --seeds 0-7 --threads 1 --json")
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print_row(["", "seconds"], is_header=True)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(NGIL_HOME=folder, NGIL_DATA_DIR=f"{folder}/data")
        measure(NGIL, "queue", "pause")
        measure(NGIL, "data", "info", "digits")
        for command in LARGE_GRID:
            print_row([f"`ngil {command}`", f"{measure(NGIL, *command.split()).seconds:.1f}"])
        grids = [measure(NGIL, *GRID, "--workers", n) for _ in range(repeats) for n in (1, 2)]
    one, two = (statistics.median(grid.seconds for grid in grids[start::2]) for start in (0, 1))
    print_row(["eight runs, `--workers 1`", f"{one:.1f}"])
    print_row(["eight runs, `--workers 2`", f"{two:.1f}: {one / two:.2f} times as fast"])
    if any(scores(grid) != scores(grids[0]) for grid in grids):
        sys.exit("The scores depend on the number of workers.")
    sys.exit(one / two < LEAST_SPEED_UP)


if __name__ == "__main__":
    main()
