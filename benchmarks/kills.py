"""Kill a run, the process that forks runs, or the supervisor at seeded random moments.

After each kill the store must be whole and must have lost no finished task. In the end,
every run must have the matrices of one that was never disturbed.

    python benchmarks/kills.py [--kills 50] [--seed 0]
"""

import argparse
import os
import random
import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil

from engine.config import grid
from engine.training.inputs import Datasets
from ngil_tui.analysis.report import load_reports
from ngil_tui.jobs import control
from ngil_tui.jobs.planning import Labels, plan_runs
from store import queries
from store.database import Store
from store.tables import ACTIVE, Status

GRID = ["method=regnn,sea-er,joint", "epochs=12", "threads=1", "dataset=digits"]
VICTIMS = ("run", "fork server", "supervisor")
PATIENCE_SECONDS = 300


def processes(store: Store, role: str) -> list[psutil.Process]:
    """Return the processes whose working folder is this trial's store."""
    with store.reading() as session:
        runs = queries.runs(session, queries.ids(session))
    training, found = {run.pid for run in runs}, []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() != str(store.home):
                continue
            command = " ".join(process.cmdline())
            roles = {
                "supervisor": "jobs.launcher" in command and "forkserver" not in command,
                "run": "forkserver" in command and process.pid in training,
                "fork server": "forkserver" in command and process.pid not in training,
            }
            if roles[role]:
                found.append(process)
    return found


class Trial:
    def __init__(self, home: Path, seed: int) -> None:
        self.store, self.rng = Store(home.resolve()), random.Random(seed)
        self.configs = grid.expand(grid.parse_assignments(GRID))
        self.stored_rows: set[tuple] = set()
        self.resumed: Counter[int] = Counter()
        control.configure(self.store, workers=2)

    def add_grid(self) -> None:
        control.add(self.store, plan_runs(self.configs, Datasets(), Labels()), again=True)

    def look(self) -> list[queries.Summary]:
        """Check the store and resume the lost runs. Return the runs that are not done yet."""
        control.refresh(self.store)
        with self.store.reading() as session:
            runs = queries.summaries(session)
        assert all(run.status in (*ACTIVE, Status.LOST, Status.DONE) for run in runs), runs
        lost = [run for run in runs if run.status == Status.LOST]
        self.resumed.update(run.id for run in lost if run.tasks_done)
        if lost:
            control.resume(self.store, [run.id for run in lost])
        return [run for run in runs if run.status != Status.DONE]

    def until(self, condition) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, "the queue stopped"
            time.sleep(0.05)

    def kill(self, role: str) -> None:
        def struck() -> bool:
            if not self.look():
                self.add_grid()
            if not processes(self.store, "run"):
                return False
            time.sleep(self.rng.uniform(0, 0.8))
            self.check()
            with suppress(IndexError, psutil.NoSuchProcess):
                self.rng.choice(processes(self.store, role)).kill()
                return True
            return False

        self.until(struck)
        self.check()

    def check(self) -> None:
        with closing(sqlite3.connect(self.store.path, timeout=60)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            rows = set(connection.execute("SELECT * FROM task_result"))
        assert rows >= self.stored_rows, "a finished task was lost or changed"
        self.stored_rows = rows

    def run(self, kills: int) -> dict[str, int]:
        self.add_grid()
        self.until(lambda: not self.look())
        for number in range(kills):
            self.kill(VICTIMS[number % len(VICTIMS)])
        self.until(lambda: not self.look() and not control.is_supervised(self.store))
        self.check()

        with self.store.reading() as session:
            reports = load_reports(self.store, queries.ids(session))
        for place, report in enumerate(reports):
            unbroken = reports[place % len(self.configs)]
            assert [r.scores for r in report.results] == [r.scores for r in unbroken.results]
        return {
            "kills": kills,
            "runs": len(reports) - len(self.configs),
            "resumes after a finished task": self.resumed.total(),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NGIL_DATA_DIR"] = str(Path(folder, "data"))
        counts = Trial(Path(folder, "home"), arguments.seed).run(arguments.kills)
    print("All checks passed:", ", ".join(f"{count} {what}" for what, count in counts.items()))
