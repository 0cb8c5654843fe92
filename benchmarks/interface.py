"""How fast the commands and the dashboard answer, beside the time that `import torch` takes.

The store holds copies of two real runs. The dashboard runs on a pseudo-terminal.

    python benchmarks/interface.py [--runs 10000] [--repeats 7]
"""

import argparse
import fcntl
import json
import os
import pty
import random
import select
import sqlite3
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

NGIL = str(Path(sys.executable).with_name("ngil"))
COMMANDS = ["--help", "list", "show run1", "compare run1 run2"]
COLUMNS, LINES = 200, 60
IDLE_SECONDS = 20


def seconds_of(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def fill_store(home: Path, runs: int) -> None:
    seconds_of([NGIL, "run", "--method", "bare,regnn", "--epochs", "5", "--threads", "1"])
    with closing(sqlite3.connect(home / "ngil.db")) as db, db:
        db.row_factory = sqlite3.Row
        db.execute("UPDATE run SET revision = id, config = json_set(config, '$.seed', id / 2)")
        for table, key in (("run", "id"), ("task_result", "run_id"), ("task_losses", "run_id")):
            rows = db.execute(f"SELECT * FROM {table}").fetchall()
            copies = (
                {**row, key: row[key] + offset} for offset in range(2, runs, 2) for row in rows
            )
            copies = map(_varied, copies) if table == "run" else copies
            places = ", ".join(f":{column}" for column in rows[0].keys())  # noqa: SIM118
            db.executemany(f"INSERT INTO {table} VALUES ({places})", copies)


def _varied(run: dict) -> dict:
    """Give a copy its own seed and scores, because a filter is faster on values that repeat."""
    rng, metrics = random.Random(run["id"]), json.loads(run["metrics"])
    scores = {key: rng.uniform(0, 100) for key, value in metrics.items() if type(value) is float}
    config = json.loads(run["config"]) | {"seed": run["id"] // 2}
    varied = {"config": json.dumps(config), "metrics": json.dumps(metrics | scores)}
    return run | varied | {"revision": run["id"]}


class Terminal:
    def __init__(self, descriptor: int, process: psutil.Process) -> None:
        self.descriptor, self.process = descriptor, process

    def read_until(self, *texts: str) -> list[float]:
        """Return the seconds until each of `texts` is drawn."""
        seen, start, times = b"", time.perf_counter(), []
        for text in texts:
            while text.encode() not in seen:
                if not select.select([self.descriptor], [], [], 30)[0]:
                    raise TimeoutError(f"the dashboard never showed {text!r}")
                seen += os.read(self.descriptor, 2**16)
            times.append(time.perf_counter() - start)
        return times

    def drain(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            if select.select([self.descriptor], [], [], left)[0]:
                os.read(self.descriptor, 2**16)

    def press(self, key: str, *expected: str) -> list[float]:
        os.write(self.descriptor, key.encode())
        times = self.read_until(*expected)
        self.drain(0.13)
        return times


@contextmanager
def dashboard() -> Iterator[Terminal]:
    outside, inside = pty.openpty()
    fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("4H", LINES, COLUMNS, 0, 0))
    environment = os.environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
    with subprocess.Popen([NGIL, "tui"], env=environment, **streams) as process:
        try:
            yield Terminal(outside, psutil.Process(process.pid))
        finally:
            process.kill()
            os.close(outside)
            os.close(inside)


def first_frame() -> float:
    start = time.perf_counter()
    with dashboard() as terminal:
        terminal.read_until("✓ done")
        return time.perf_counter() - start


def idle_share() -> float:
    with dashboard() as terminal:
        terminal.read_until("✓ done")
        terminal.drain(3)
        terminal.process.cpu_percent()
        terminal.drain(IDLE_SECONDS)
        return terminal.process.cpu_percent()


def key_times(runs: int) -> dict[str, Sequence[float]]:
    """Return the times from a key press to the redraw that it causes, while a run trains."""
    seconds_of([NGIL, "queue", "add", "--method", "regnn", "--epochs", "2000", "--threads", "1"])
    try:
        with dashboard() as terminal:
            terminal.read_until("left")
            terminal.drain(2)
            # Only the preview's title spells out the seed.
            rows = [terminal.press("j", "▌", f"· seed {(runs - i) // 2}") for i in range(60)]
            marks = [terminal.press(" ", f"{count} marked")[0] for count in range(1, 21)]
            terminal.press("\x1b")
            terminal.drain(1)
            sorts = [terminal.press("S", first)[0] for first in ("run▲", "▶ running") * 10]
            terminal.press("j")
            opened = []
            for _ in range(10):
                opened += terminal.press("\r", "Task 1 after")
                terminal.drain(1)
                terminal.press("\x1b", "✓ done")
                terminal.drain(0.5)
            terminal.press("\r", "Task 1 after")
            terminal.drain(2)
            moves = [("l", 2), ("l", 3), ("h", 2), ("h", 1)] * 15
            cells = [terminal.press(key, f"Task {task} after")[0] for key, task in moves]
    finally:
        seconds_of([NGIL, "queue", "cancel", "--all"])
        seconds_of([NGIL, "queue", "wait"])
    cursor, preview = zip(*rows, strict=True)
    return {
        "next row of the list": cursor,
        "its preview": preview,
        "marking a row": marks,
        "reversing the order": sorts,
        "next cell of a heatmap": cells,
        "opening a run": opened,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(NGIL_HOME=folder, NGIL_DATA_DIR=f"{folder}/data")
        fill_store(Path(folder), arguments.runs)
        measures = {"import torch": lambda: seconds_of([sys.executable, "-c", "import torch"])}
        measures |= {f"ngil {c}": lambda c=c: seconds_of([NGIL, *c.split()]) for c in COMMANDS}
        measures["ngil tui, first frame"] = first_frame
        # Interleave the measurements, so that other load on the machine affects them equally.
        rounds = [[measure() for measure in measures.values()] for _ in range(arguments.repeats)]
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        print(f"With {arguments.runs:,} stored runs, median of {arguments.repeats}:")
        for name, median in zip(measures, medians, strict=True):
            print(f"  {name:26} {median:5.2f} s  {median / medians[0]:4.2f} of import torch")
        print(f"  {'idle dashboard':26} {idle_share():5.1f}% of a core")
        for name, times in key_times(arguments.runs).items():
            median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
            print(f"  {name:26} {1000 * median:5.0f} ms; 95th percentile {1000 * slow:.0f} ms")


if __name__ == "__main__":
    main()
