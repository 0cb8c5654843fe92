"""The time and memory of the commands and the dashboard, from 10,000 stored runs to 100,000.

    python benchmarks/growth.py [FOLDER]

With FOLDER, the stores are kept there and used again.
It exits with 1 if a command's time or memory grows over 1.5 times, or the dashboard's over ten.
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

SIZES, REPEATS = (10_000, 100_000), 5
FILTERS = ["method=regnn", "lr<0.1 fap>70", "regnn", "method=regnn --sort fap"]
COMMANDS = [
    "list",
    *(f"list {terms}" for terms in FILTERS),
    "compare run1 run2",
    "compare seed=1-20",
]
MOST_GROWTH = dict.fromkeys(COMMANDS, 1.5) | {"tui": 10}


def use(home: Path) -> None:
    os.environ.update(NGIL_HOME=str(home), NGIL_DATA_DIR=f"{home}/data")


def once(home: Path, command: str) -> tuple[float, float]:
    """Return a command's seconds and MiB. The dashboard is measured up to its first frame."""
    use(home)
    if command != "tui":
        measured = measure(NGIL, *command.split())
        return measured.seconds, measured.peak_mib
    start = time.perf_counter()
    with dashboard() as terminal:
        terminal.read_until("✓ done")
        return time.perf_counter() - start, terminal.process.memory_info().rss / 2**20


def filled(folder: Path, runs: int) -> Path:
    if not (home := folder / str(runs)).exists():
        use(home)
        with ProcessPoolExecutor(1) as pool:
            pool.submit(fill_store, home, runs).result()
    return home


def is_within_limit(homes: list[Path], command: str) -> bool:
    """Print a command's row. The stores take turns, so that other load affects them equally."""
    rounds = [[once(home, command) for home in homes] for _ in range(REPEATS)]
    few, many = (list(map(statistics.median, zip(*each))) for each in zip(*rounds))  # noqa: B905
    growth = [after / before for before, after in zip(few, many, strict=True)]
    cells = [f"{seconds:.2f} s, {mib:.0f} MiB" for seconds, mib in (few, many)]
    print_row([f"`ngil {command}`", *cells, *(f"{times:.2f}×" for times in growth)])
    return max(growth) <= MOST_GROWTH[command]


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        homes = [filled(Path([*sys.argv[1:], temporary][0]), runs) for runs in SIZES]
        print_row(["", *(f"{runs:,} runs" for runs in SIZES), "time", "memory"], is_header=True)
        verdicts = [is_within_limit(homes, command) for command in MOST_GROWTH]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
