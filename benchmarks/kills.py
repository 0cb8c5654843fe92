"""Kill runs, their parents, updates, undos, experiments, fits and reviews at seeded random moments.

After each kill the store must be whole and must have lost no finished task, the graph must be its
old version or its new one, and a review must have kept each decision that it showed. In the end,
every run must have the scores of one that was never disturbed, every fit its labels, and the
experiment must write the same table.

    python benchmarks/kills.py [--kills 50] [--seed 0]
"""

import argparse
import os
import pty
import random
import select
import sqlite3
import subprocess
import sys
import tempfile
import termios
import time
from collections import Counter
from contextlib import chdir, closing, suppress
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
from sklearn.datasets import load_digits

from engine.config import grid
from engine.data.graph import UNLABELLED
from engine.data.imported import reviews_folder
from engine.data.sources import load_dataset
from engine.training.inputs import Datasets
from ngil_tui import api
from ngil_tui.analysis.report import load_reports
from ngil_tui.dashboard.screens.review import Decisions
from ngil_tui.jobs import control
from ngil_tui.jobs.planning import Labels, plan_runs
from store import queries
from store.database import Store
from store.tables import ACTIVE, Status

GRIDS = [
    "method=regnn,sea-er,joint epochs=12",
    "method=er-random protocol=online,few-shot,domain memory_budget=64KiB epochs=3",
]
EXPERIMENT = """\
dataset = "calm@1"
seeds = "0-1"
trials = 3
threads = 1
epochs = 12
rows = [{ method = "er-random", tune = { lr = "0.001..0.1" } }, { method = "lwf" }]
"""
VICTIMS = ("run", "fork server", "update", "supervisor", "experiment", "fit", "undo", "review")
MONTH = 40
"""The number of nodes that an update adds."""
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
                "supervisor": "jobs.launcher" in command,
                "run": "jobs.workers" in command and process.pid in training,
                "fork server": "jobs.workers" in command and process.pid not in training,
            }
            if roles[role]:
                found.append(process)
    return found


def ngil(*words: object) -> subprocess.Popen:
    command = [sys.executable, "-m", "ngil_tui", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def finish(*words: object) -> float:
    """Run a command to its end, and return its seconds."""
    start = time.monotonic()
    assert ngil(*words).wait() == 0, words
    return time.monotonic() - start


def type_until(terminal: int, keys: str, text: str) -> None:
    """Type `keys`, and wait until the program on `terminal` has drawn `text`."""
    os.write(terminal, keys.encode())
    seen = b""
    while text.encode() not in seen:
        assert select.select([terminal], [], [], PATIENCE_SECONDS)[0], f"{text} was never drawn"
        seen += os.read(terminal, 2**16)


def decisions() -> tuple[set[str], set[str]]:
    """Return the ids that have a label in the graph `sheet`, and those that await one."""
    sheet, files = load_dataset("sheet"), reviews_folder("sheet").glob("*.jsonl")
    labelled = sheet.ids_of((sheet.labels != UNLABELLED).nonzero()[0])
    return {*labelled}, {id_ for file in files for id_ in Decisions(file).by_id}


class Trial:
    """The graph `calm` and its runs are never disturbed. `shaken` gets the same updates.

    `sheet` lacks a third of its labels, and is fitted and reviewed.
    """

    def __init__(self, home: Path, seed: int) -> None:
        self.store, self.rng = Store(home.resolve()), random.Random(seed)
        pixels, digit = load_digits(return_X_y=True, as_frame=True)
        self.rows = (pixels / 16).assign(id=digit.index, digit=digit, site=digit.index % 3)
        self.rows[:1200].to_csv("first.csv", index=False)
        for name in ("calm", "shaken"):
            api.import_graph(name, nodes="first.csv", label="digit", domain="site", knn=5)
        sheet = self.rows[:600].drop(columns="site").astype({"digit": str})
        sheet.loc[::3, "digit"] = ""
        api.import_graph("sheet", nodes=sheet, label="digit")
        self.fits: list[str] = []
        self.fit_seconds = 0.0
        grids = ([*each.split(), "threads=1", "dataset=calm@1"] for each in GRIDS)
        self.configs = [c for each in grids for c in grid.expand(grid.parse_assignments(each))]
        self.stored_rows: set[tuple] = set()
        self.resumed: Counter[int] = Counter()
        self.months = 0
        control.configure(self.store, workers=2)

    def add_grid(self) -> None:
        control.add(
            self.store, plan_runs(self.configs, Datasets(), Labels(tags=["grid"])), again=True
        )

    def interrupt(self, words: list[object], earliest: float, latest: float) -> None:
        command = ngil(*words)
        time.sleep(self.rng.uniform(earliest, latest))
        command.kill()
        command.wait()

    def kill_update(self) -> None:
        """Kill an update, repeat it, and queue the run that learns it among the other victims."""
        start, self.months = self.months * MONTH, self.months + 1
        corrected = self.rows[start : start + 5].assign(digit=0)
        pd.concat([corrected, self.rows[1200 + start :][:MONTH]]).to_csv("month.csv", index=False)
        self.rows.id[start + 5 : start + 10].to_csv("gone.csv", index=False)
        files = "--nodes", "month.csv", "--remove-nodes", "gone.csv"
        old, seconds = load_dataset("calm").content, finish("data", "update", "calm", *files)
        # The first half is spent on imports.
        self.interrupt(["data", "update", "shaken", *files], seconds / 2, seconds)
        assert load_dataset("shaken").content in (old, load_dataset("calm").content)
        finish("data", "update", "shaken", *files)
        assert load_dataset("shaken").version == self.months + 1

        calm, shaken = (f"{name}{self.months - 1}" for name in ("calm", "shaken"))
        api.continue_run(calm, name=f"calm{self.months}")
        self.until(lambda: shaken not in [run.name for run in self.look()])
        finish("continue", shaken, "--name", f"shaken{self.months}", "--queue")

    def kill_experiment(self) -> None:
        self.interrupt(["experiment", "paper.toml"], 2, 8)

    def fit(self) -> list[object]:
        """Return the command for one more fit of the first version."""
        self.fits.append(f"fit{len(self.fits)}")
        return ["fit", "sheet@1", "--threads", 1, "--name", self.fits[-1]]

    def kill_fit(self) -> None:
        self.fit_seconds = self.fit_seconds or finish(*self.fit())
        self.interrupt(words := self.fit(), self.fit_seconds / 2, self.fit_seconds)
        if self.fits[-1] not in api.runs()["name"].tolist():
            finish(*words)

    def kill_undo(self) -> None:
        old = load_dataset("sheet")
        Path("slip.csv").write_text("id,digit\n1,7\n2,7\n")
        seconds = finish("data", "update", "sheet", "--nodes", "slip.csv")
        new = load_dataset("sheet").content
        self.interrupt(["data", "undo", "sheet"], seconds / 2, seconds)
        if load_dataset("sheet").content == new:
            finish("data", "undo", "sheet")
        assert new != load_dataset("sheet").content == old.content

    def kill_review(self) -> None:
        """Accept some labels in the dashboard, and kill all its processes as it stores them."""
        (labelled, waiting), count = decisions(), self.rng.randint(1, 5)
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (40, 160))
        command = [sys.executable, "-m", "ngil_tui", "tui"]
        dashboard = psutil.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
        try:
            type_until(ours, "", "run")
            type_until(ours, "/name=fit0\rR", "least sure first")
            for number in range(1, count + 1):
                type_until(ours, "a", f"{len(waiting) + number} to store")
            started = dashboard.children(recursive=True)
            os.write(ours, b"as")
            end = time.monotonic() + self.rng.uniform(0, 1)
            while time.monotonic() < end:
                if select.select([ours], [], [], 0.01)[0]:
                    os.read(ours, 2**16)
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        finally:
            dashboard.kill()
            dashboard.wait()
            os.close(ours)
            os.close(theirs)
        before, after = labelled | waiting, set.union(*decisions())
        assert after >= before and len(after - before) in (count, count + 1), "a decision was lost"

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
        # On a busy machine, a delay alone would always end before a run's first task does.
        least_tasks = self.rng.randrange(3)

        def struck() -> bool:
            if not (runs := self.look()):
                self.add_grid()
            is_due = any(r.status == Status.RUNNING and r.tasks_done >= least_tasks for r in runs)
            if not (is_due and processes(self.store, "run")):
                return False
            time.sleep(self.rng.uniform(0, 0.8))
            self.check()
            with suppress(IndexError, psutil.NoSuchProcess):
                self.rng.choice(processes(self.store, role)).kill()
                return True
            return False

        self.until(struck)

    def check(self) -> None:
        with closing(sqlite3.connect(self.store.path, timeout=60)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            rows = set(connection.execute("SELECT * FROM task_result"))
        assert rows >= self.stored_rows, "a finished task was lost or changed"
        self.stored_rows = rows

    def run(self, kills: int) -> dict[str, int]:
        for stem in ("paper", "undisturbed"):
            Path(f"{stem}.toml").write_text('name = "paper"\n' + EXPERIMENT)
        finish("experiment", "undisturbed.toml", "--home", "undisturbed-home")
        for name in ("calm", "shaken"):
            api.run(name, "er-random", name=f"{name}0", threads=1)
        self.add_grid()
        self.until(lambda: not self.look())
        for number in range(kills):
            role = VICTIMS[number % len(VICTIMS)]
            getattr(self, f"kill_{role}", partial(self.kill, role))()
            self.check()
        self.until(lambda: not self.look() and not control.is_supervised(self.store))
        finish("experiment", "paper.toml")
        self.until(lambda: not control.is_supervised(self.store))
        self.check()

        with self.store.reading() as session:
            reports = load_reports(self.store, queries.ids(session))
        scores = {r.run.name or r.label: [each.scores for each in r.results] for r in reports}
        in_grids = [scores[r.label] for r in reports if "grid" in r.run.tags]
        assert all(each == in_grids[n % len(self.configs)] for n, each in enumerate(in_grids))
        assert all(scores[f"shaken{n}"] == scores[f"calm{n}"] for n in range(self.months + 1))
        labels = [api.load_model(name).predict("sheet@1") for name in self.fits]
        assert all(each.equals(labels[0]) for each in labels)
        assert Path("paper/table.md").read_text() == Path("undisturbed/table.md").read_text()
        return {
            "kills": kills,
            "runs": len(reports),
            "resumes after a finished task": self.resumed.total(),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ |= {"NGIL_DATA_DIR": f"{folder}/data", "NGIL_HOME": f"{folder}/home"}
        counts = Trial(Path(folder, "home"), arguments.seed).run(arguments.kills)
    if not counts["resumes after a finished task"]:
        sys.exit("No kill fell after a run's first task, so resuming was not tried. Use more.")
    print("All checks passed:", ", ".join(f"{count} {what}" for what, count in counts.items()))
