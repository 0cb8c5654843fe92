"""The time of each command and API call that a user waits for, at its usual size and at ten times.

    python benchmarks/waits.py [--only WORD ...] [--scale 1] [--keep FOLDER] [--before COMMIT]

The stores and graphs are synthetic. Commands are whole processes, and calls are timed after their
imports, all on one thread. It exits with 1 if a wait grows faster than its input, if labelling ten
rows with a loaded model takes over 100 ms, or if seeds queue under five times as fast as --before.
A command's growth leaves out its start-up, which is its CPU time at a tenth of the unscaled size.
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

from interface import dashboard
from processes import NGIL, measure, print_row, processor, source_of
from synthetic import apart, use_store, write_graph

MOST_GROWTH, TOO_SHORT, LONGEST_CALL, LEAST_SPEED_UP = 15, 0.05, 0.1, 5
MOST_TRIES = 3
START_UP_NOISE = 0.05
"""The share by which two start-ups of one command may differ."""
NEW = "new_nodes='ten-nodes.csv', new_edges='ten-edges.csv'"
IMPORTED = "pandas, matplotlib.figure, scipy.stats, sklearn.linear_model, ngil_tui.jobs.predicting"
QUEUE = {
    "queue add, seeds": "queue add --method bare --seeds 1-{n}",
    "queue add, a grid": "queue add --method bare --lr {tenths} --hidden {many}",
}
# By what their size counts, and its usual value: each wait's command, and its call.
WAITS = {
    ("stored runs", 1000): {
        "list": ("list", "api.runs()"),
        "list, filtered": (
            "list method=regnn fap>70 --sort fap",
            "api.runs('method=regnn fap>70')",
        ),
        "show": ("show run1", "api.load_run('run1').as_json()"),
        "compare two": ("compare run1 run2", "api.compare(['run1', 'run2'])"),
        "tui, first frame": ("tui", ""),
    },
    ("chosen runs", 100): {
        "ranking of groups": ("compare id<={n}", "api.compare('id<={n}')"),
        "export, a table": ("export id<={n} -o t.tex", "api.export('id<={n}', 't.tex')"),
        "export, a report": ("export id<={n} -o t.html", ""),
        "figure": (
            "export id<={n} -o f.pdf --figure sweep --across lr",
            "api.export('id<={n}', 'f.pdf', figure='sweep', across='lr')",
        ),
        "bundle out": ("export id<={n} -o b.ngil", "api.export('id<={n}', 'b.ngil')"),
        "bundle in": ("import b.ngil --home in", "api.import_runs('b.ngil', home='in-api')"),
    },
    ("queued runs", 1000): {
        **{name: (command, "") for name, command in QUEUE.items()},
        "queue cancel": ("queue cancel --all", ""),
        "rm": ("rm run1-run{n} --yes", ""),
        "store prune": ("store prune --yes", ""),
    },
    ("rows", 1000): {
        "data import": (
            "data import g --nodes g-nodes.csv --edges g-edges.csv --label label",
            "api.import_graph('a', nodes='g-nodes.csv', edges='g-edges.csv', label='label')",
        ),
        "data import, text": (
            "data import t --nodes t-nodes.csv --edges t-edges.csv --label label --prepare",
            "",
        ),
        "fit": ("fit g --name g --threads 1", "api.fit('a', name='a', threads=1)"),
        "predict": ("predict g -o p.csv", "(model := api.load_model('a')).predict()"),
        "predict, ten new rows": (
            "predict g --new-nodes ten-nodes.csv --new-edges ten-edges.csv",
            f"model.predict({NEW})",
        ),
        "predict, ten more": ("", f"model.predict({NEW})"),
        "predict, a loaded model": ("", f"model.predict({NEW})"),
        "explain": (
            "predict g --least-sure 10 --explain",
            "model.predict(least_sure=10, explain=True)",
        ),
        "run, ridge": (
            "run --method ridge --dataset g --name r --threads 1",
            "api.run('a', 'ridge', name='s', threads=1)",
        ),
        "data update, by 10%": (
            "data update g --nodes u-nodes.csv --edges u-edges.csv",
            "api.update_graph('a', nodes='u-nodes.csv', edges='u-edges.csv')",
        ),
        "continue, ridge": ("continue r", "api.continue_run('s')"),
    },
}
_kept: dict[str, object] = {}


def call(code: str, folder: Path, environment: dict[str, str]) -> tuple[float, float]:
    """Return the wall and CPU seconds of `code`, in a process that keeps its imports and names."""
    os.environ.update(environment)
    os.chdir(folder)
    exec("from ngil_tui import api", _kept)
    wall, cpu = time.perf_counter(), time.process_time()
    exec(code, _kept)
    return time.perf_counter() - wall, time.process_time() - cpu


def command(words: str, size: int, source: Path | None = None) -> tuple[float, float, float]:
    """Return the wall and CPU seconds and the MiB of `ngil WORDS`, as `source` has it."""
    if words == "tui":
        start = time.perf_counter()
        with dashboard(NGIL, "tui") as terminal:
            cpu, memory = terminal.process.cpu_times(), terminal.process.memory_info()
            return time.perf_counter() - start, cpu.user + cpu.system, memory.rss / 2**20
    rates, widths = (n / 100 for n in range(1, 11)), range(1, size // 10 + 1)
    lists = {"tenths": ",".join(map(str, rates)), "many": ",".join(map(str, widths))}
    ngil = ("env", f"PYTHONPATH={source}", sys.executable, "-Pm", "ngil_tui") if source else (NGIL,)
    found = measure(*ngil, *words.format(n=size, **lists).split())
    return found.seconds, found.cpu_seconds, found.peak_mib


def prepare(unit: str, size: int, stores: Path) -> None:
    """Make the store and the files for the waits whose size is in `unit`, in the current folder."""
    os.environ.update(NGIL_HOME=str(Path("home").resolve()), NGIL_DATA_DIR=str(Path.cwd()))
    if unit == "rows":
        for given in (
            ("g", size),
            ("t", size, 0, True),
            ("u", size // 10, size),
            ("ten", 10, size),
        ):
            apart(write_graph, *given)
    elif unit == "queued runs":
        measure(NGIL, "queue", "pause")
        measure(NGIL, "data", "info", "digits")
    else:
        runs = size if unit == "stored runs" else 10 * size
        use_store(stores / str(runs), runs)


def is_linear(few: float, many: float, start_up: float) -> bool:
    """Return whether `many` seconds, for ten times the input of `few`, are within the limit."""
    start_up = min(start_up, few)
    work = few - start_up + START_UP_NOISE * start_up
    return many - start_up <= MOST_GROWTH * max(work, TOO_SHORT)


def start_ups(unit: str, size: int, waits: dict, stores: Path) -> dict[str, float]:
    """Return each command's CPU seconds at a small `size`. Commands differ in what they import."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        prepare(unit, size, stores)
        return {name: command(words, size)[1] for name, (words, _) in waits.items() if words}


def time_all(unit: str, usual: int, waits: dict, pool: ProcessPoolExecutor, given: object) -> bool:
    """Print the rows of `waits`. Return whether all are within their limits."""
    found, clock, is_fast = {}, int(given.cpu), True
    small, usual = usual // 10, round(usual * given.scale)
    started = start_ups(unit, small, waits, given.keep)

    def keep_best(key: tuple, times: tuple) -> None:
        found[key] = min(times, found.get(key, times), key=lambda each: each[1])

    def grows_too_fast(name: str, way: str) -> bool:
        few, many = (found.get((name, way, size)) for size in (usual, 10 * usual))
        start_up = started.get(name, 0) if way == "command" else 0
        return bool(few) and not is_linear(few[1], many[1], start_up)

    # One timing may be off by half, which only a repeat tells from growth.
    for _ in range(MOST_TRIES):
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                prepare(unit, size, given.keep)
                for name, (words, code) in waits.items():
                    if words:
                        keep_best((name, "command", size), command(words, size))
                    if code:
                        arguments = code.format(n=size), Path(folder), dict(os.environ)
                        keep_best((name, "call", size), pool.submit(call, *arguments).result())
        if not any(grows_too_fast(name, way) for name, way, _ in found):
            break
    for name in waits:
        cells = []
        for way in ("command", "call"):
            few, many = (found.get((name, way, size)) for size in (usual, 10 * usual))
            cells += [f"{few[clock]:.2f}", f"{many[clock]:.2f}"] if few else ["", ""]
            if grows_too_fast(name, way):
                is_fast, cells[-1] = False, f"{cells[-1]} (grows too fast)"
        peak = found.get((name, "command", 10 * usual), [0])[-1]
        print_row([name, f"{usual:,} {unit}", *cells, f"{peak:,.0f}" if peak else ""])
        is_fast &= "loaded" not in name or many[1] <= LONGEST_CALL
    return is_fast


def queue_beside(source: Path, runs: int, clock: int) -> bool:
    """Print the time to queue `runs` now and in `source`. Return whether seeds gained enough."""
    print_row([f"{runs:,} runs", "seconds before", "now", "speed-up"], is_header=True)
    gains = []
    for name, words in QUEUE.items():
        seconds = []
        for own in (source, None):
            with tempfile.TemporaryDirectory() as folder:
                os.environ.update(NGIL_HOME=folder, NGIL_DATA_DIR=folder)
                for step in ("queue pause", "queue add --method bare", words):
                    took = command(step, runs, own)[clock]
            seconds.append(took)
        gains.append(seconds[0] / seconds[1])
        print_row([name, *(f"{each:.1f}" for each in seconds), f"{gains[-1]:.1f}×"])
    return gains[0] >= LEAST_SPEED_UP


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", default=[""], help="words of the rows or their sizes")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the usual sizes")
    parser.add_argument("--cpu", action="store_true", help="print CPU time, on a busy machine")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the stores for next time")
    parser.add_argument("--before", help="only time queueing, beside this commit or folder")
    given, verdicts = parser.parse_args(), []
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    print(f"{'CPU' if given.cpu else 'Wall'} seconds on {processor()}\n")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as pool:
        if given.before:
            source = source_of(given.before, Path(scratch))
            sys.exit(not queue_beside(source, round(10_000 * given.scale), given.cpu))
        given.keep = (given.keep or Path(scratch)).resolve()
        pool.submit(call, f"import {IMPORTED}", scratch, {}).result()
        ways = (f"{way}{size}" for way in ("command", "call") for size in ("", " at 10×"))
        print_row(["", "usual size", *ways, "MiB at 10×"], is_header=True)
        for (unit, usual), waits in WAITS.items():
            if own := {k: v for k, v in waits.items() if any(w in k + unit for w in given.only)}:
                verdicts.append(time_all(unit, usual, own, pool, given))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
