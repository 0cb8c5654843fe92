"""What a grid saves over separate commands, and what recording and the live display cost.

    python benchmarks/overhead.py

It exits with 1 if the grid takes over half as long, or if watching costs over 5%.
"""

import os
import shlex
import sys
import tempfile

from processes import NGIL, measure, print_row

RUNS, REPEATS = 20, 3
SHORT = shlex.split("run --method bare --protocol cat --dataset cora --epochs 20 --threads 1")
WATCHED = shlex.split("run --method sea-er --protocol sea-er --dataset coauthor-cs --threads 1")
ENGINE_ALONE = """
import gc, sys
gc.set_threshold(200_000)
from engine.config.resolution import resolve
from engine.data.sources import load_dataset
from engine.training.runner import Runner
values = {"method": "sea-er", "protocol": "sea-er", "threads": 1, "epochs": int(sys.argv[1])}
Runner(resolve(values), load_dataset("coauthor-cs")).run(lambda event: None)
gc.freeze()
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NGIL_HOME"] = folder
        measure(NGIL, *SHORT)
        measure(NGIL, *WATCHED, "--epochs", 1)
        apart = sum(measure(NGIL, *SHORT, "--seeds", seed).seconds for seed in range(RUNS))
        grid = measure(NGIL, *SHORT, "--seeds", f"0-{RUNS - 1}").seconds
        pairs = [
            (
                measure(sys.executable, "-c", ENGINE_ALONE, 100).seconds,
                measure(NGIL, *WATCHED, "--epochs", 100, on_terminal=True).seconds,
            )
            for _ in range(REPEATS)
        ]
    alone, watched = map(min, zip(*pairs, strict=True))
    print_row(["", "seconds", "ratio"], is_header=True)
    print_row([f"{RUNS} commands", f"{apart:.1f}", ""])
    print_row(["one grid of the same runs", f"{grid:.1f}", f"{grid / apart:.2f}"])
    print_row(["the engine alone", f"{alone:.1f}", ""])
    print_row(["`ngil run` on a terminal", f"{watched:.1f}", f"{watched / alone:.3f}"])
    sys.exit(grid > apart / 2 or watched > 1.05 * alone)


if __name__ == "__main__":
    main()
