"""The time and memory of the commands and the dashboard, from 10,000 stored runs to 100,000.

    python benchmarks/growth.py

It exits with 1 if time or memory grows over ten times.
"""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from interface import dashboard, fill_store
from processes import NGIL, measure, print_row

SIZES, REPEATS, MOST_GROWTH = (10_000, 100_000), 3, 10
COMMANDS = ["list", "list method=regnn", "compare run1 run2", "compare seed=1-20", "tui"]


def once(command: str) -> tuple[float, float]:
    """Return a command's seconds and MiB. The dashboard is measured up to its first frame."""
    if command != "tui":
        measured = measure(NGIL, *command.split())
        return measured.seconds, measured.peak_mib
    start = time.perf_counter()
    with dashboard() as terminal:
        terminal.read_until("✓ done")
        return time.perf_counter() - start, terminal.process.memory_info().rss / 2**20


def costs(runs: int) -> list[list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(NGIL_HOME=folder, NGIL_DATA_DIR=f"{folder}/data")
        with ProcessPoolExecutor(1) as pool:
            pool.submit(fill_store, Path(folder), runs).result()
        repeated = ([once(command) for _ in range(REPEATS)] for command in COMMANDS)
        return [list(map(statistics.median, zip(*each, strict=True))) for each in repeated]


def main() -> None:
    print_row(["", *(f"{runs:,} runs" for runs in SIZES), "time", "memory"], is_header=True)
    worst = 0.0
    for command, few, many in zip(COMMANDS, *map(costs, SIZES), strict=True):
        growth = [after / before for before, after in zip(few, many, strict=True)]
        cells = [f"{seconds:.2f} s, {mib:.0f} MiB" for seconds, mib in (few, many)]
        print_row([f"`ngil {command}`", *cells, *(f"{times:.1f}×" for times in growth)])
        worst = max(worst, *growth)
    sys.exit(worst > MOST_GROWTH)


if __name__ == "__main__":
    main()
