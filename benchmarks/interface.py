"""How fast the dashboard answers each of its keys, with many runs stored and one in training.

    python benchmarks/interface.py [--runs 10000] [--keep FOLDER] [--only KEYS]

It runs on a pseudo-terminal. A key's answer is the first frame after the key has been acted on.
Where that only says that work has begun, the time until the result is shown too. A loop of keys is
typed three times, a long one once, and up to 21 times while one of its keys is slow. It exits with
1 if a key's 95th percentile is over 100 ms, or if the dashboard has a key that no loop presses.
"""

import argparse
import asyncio
import fcntl
import json
import math
import os
import pty
import re
import select
import shutil
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from statistics import median

import psutil
from processes import NGIL, measure, print_row
from synthetic import apart, use_store, write_graph

COLUMNS, LINES, LIMIT_MS, ROUNDS, MOST_ROUNDS = 200, 60, 100, 3, 21
# Each loop ends where it began. ^ is Control, =TEXT is pasted, and KEY>TEXT also waits for TEXT,
# in which _ is a space.
LOOPS = [
    *("j k l h pgdn pgup end home", "space>marked space esc a a home", "? ?", "T T", "^p esc"),
    *("g>groups j g home", "S>run▲ S", "s>FAP▼" + " s" * 15, "M down up pgdn pgup end home esc"),
    *("/ f a p > 7 0 enter esc", "F ^s ^d esc", "C down space up space esc"),
    *("p + - p", "j j J K f home", "j x>Cancelled r>resume home"),
    *("t down up esc", "end d n d y u>back home", ": esc", "2 1"),
    *("end enter>after l h k j tab s-tab esc home", "end enter z z v esc home"),
    *("end enter enter c v tab esc c esc esc home", "end k space c>ahead b m f v c esc esc home"),
    *("/ =id<=60 enter c>ahead o d M esc esc esc", "/ =id<=6 enter c>ahead g esc esc"),
    *("n down up space down esc esc", "n ^f esc pgdn pgup ^y f1 f1 ^r esc", "I esc", "e esc"),
]
LONG_LOOPS = [
    "g s>FAP▼" + " s" * 15 + " g",
    "/ =id<=2000 enter c>ahead m esc esc",
    "/ =tag=few enter c p + esc esc",
    "end enter c enter esc esc esc home",
    "/ =id<=999 enter a E enter x>cancelled e enter>✓ pgdn pgup esc esc",
    ": =Fit enter =table enter>Details esc 2 enter esc 1",
    "3 j k p tab tab I esc U esc V esc e esc 4 j k n esc 1",
    "/ =table enter R a u o c esc s>Stored C esc tab tab d esc esc",
    ": =Undo enter =table enter>Run_on_it n esc esc",
]
SEQUENCES = {
    **{"esc": "\x1b", "enter": "\r", "tab": "\t", "space": " ", "s-tab": "\x1b[Z", "f1": "\x1bOP"},
    **{"up": "\x1b[A", "down": "\x1b[B", "home": "\x1b[H", "end": "\x1b[F"},
    **{"pgup": "\x1b[5~", "pgdn": "\x1b[6~"},
}
REPORTING = f"import sys; sys.path[0] = {sys.path[0]!r}; import interface as i; i.report_keys()"
_REPORT = re.compile(rb"\x1b_(.*?)\x1b\\")


def report_keys() -> None:
    """Run `ngil tui`, and write a report to the terminal after each key's answer and result."""
    from ngil_tui.__main__ import main
    from ngil_tui.dashboard.app import Dashboard

    deliver, display = Dashboard.deliver, Dashboard._display

    def report(app: Dashboard, **facts: object) -> None:
        app._driver.write(f"\x1b_{json.dumps({'cpu': time.thread_time()} | facts)}\x1b\\")

    async def finish(app: Dashboard) -> None:
        while busy := [worker for worker in app.workers if worker.group not in ("keys", "work")]:
            await asyncio.gather(*(worker.wait() for worker in busy), return_exceptions=True)
        await app.screen.painted()

    async def reporting(app: Dashboard, key: object) -> None:
        await app.screen.built()
        active = app.active_bindings.get(getattr(key, "key", ""))
        report(
            app, screen=type(before := app.screen).__name__, does=active and name_of(active.binding)
        )
        frames, begun, earlier = [], [], {*app.workers}

        def note_frame(screen: object, frame: object) -> None:
            display(app, screen, frame)
            if frame is None or app._batch_count:  # Nothing was written.
                return
            works = any(each.group in ("compute", "panes") for each in {*app.workers} - earlier)
            now = time.perf_counter(), time.thread_time()
            (begun if works or app.screen is not before else frames).append(now)

        app._display = note_frame
        await deliver(app, key)
        await app.screen.painted()
        result = asyncio.create_task(finish(app))
        while not (begun or frames or result.done()):
            await asyncio.sleep(0.002)
        # The answer is the first frame of a new screen or of long work, or else the last frame.
        first = begun or frames[-1:]
        written, cpu = first[0] if first else (time.perf_counter(), time.thread_time())
        report(app, kind="answer", late=time.perf_counter() - written, cpu=cpu)
        await result
        report(app, kind="result")

    Dashboard.deliver, sys.argv[1:] = reporting, ["tui"]
    main()


def name_of(binding: object) -> str:
    return f"{binding.action}: {binding.tooltip}"


def offered() -> set[str]:
    """Return what each key of the dashboard does. Quitting leaves no frame to wait for."""
    from ngil_tui.dashboard import app
    from ngil_tui.dashboard.screens import review  # noqa: F401

    modules = [m for name, m in sys.modules.items() if name.startswith(app.__package__)]
    classes = (c for m in modules for c in vars(m).values() if isinstance(c, type))
    own = (vars(c).get("BINDINGS", ()) for c in classes if c.__module__.startswith("ngil_tui"))
    return {name_of(each) for bindings in own for each in bindings if each.action != "quit"}


class Terminal:
    def __init__(self, descriptor: int, process: psutil.Process) -> None:
        self.descriptor, self.process, self.seen = descriptor, process, b""

    def read(self, seconds: float) -> bool:
        if is_ready := bool(select.select([self.descriptor], [], [], seconds)[0]):
            self.seen += os.read(self.descriptor, 2**16)
        return is_ready

    def read_until(self, text: str) -> float:
        """Return the moment at which `text` has been drawn."""
        end = time.perf_counter() + 60
        while text.encode() not in self.seen:
            if not self.read(1) and time.perf_counter() > end:
                raise TimeoutError(f"The dashboard never showed {text!r}.")
        return time.perf_counter()

    def press(self, step: str) -> dict:
        """Press a key of `LOOPS`. Return its report, with the milliseconds that it took."""
        key, text = re.fullmatch("(=.*|.[^>]*)>?(.*)", step).groups()
        if key[0] in "^=" and key[1:]:  # A key with Control, or a text to paste.
            typed = chr(ord(key[1]) - 96) if key[0] == "^" else f"\x1b[200~{key[1:]}\x1b[201~"
        else:
            typed = SEQUENCES.get(key, key)
        shown = text.replace("_", " ")
        self.seen, start = b"", time.perf_counter()
        os.write(self.descriptor, typed.encode())
        answer, _, result = map(self.read_until, ('"answer"', '"result"', shown))
        while self.read(0.06) and time.perf_counter() < result + 0.3:
            pass
        pressed, answered, _ = map(json.loads, _REPORT.findall(self.seen))
        seconds = (
            answer - start - answered["late"],
            result - start,
            answered["cpu"] - pressed["cpu"],
        )
        return pressed | {"key": key, "ms": [1000 * each for each in seconds]}


@contextmanager
def dashboard(*command: str) -> Iterator[Terminal]:
    """Start `command` on a terminal, and wait for the list of runs."""
    outside, inside = pty.openpty()
    fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("4H", LINES, COLUMNS, 0, 0))
    environment = os.environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
    with subprocess.Popen(command, env=environment, **streams) as process:
        try:
            terminal = Terminal(outside, psutil.Process(process.pid))
            terminal.read_until("✓ done")
            yield terminal
        finally:
            process.kill()
            os.close(outside)
            os.close(inside)


@contextmanager
def training() -> Iterator[None]:
    """Add a table to review, a ranking that lacks seeds, a run that trains and three that wait."""
    apart(write_graph, "table", 300)
    for command in (
        "data import table --nodes table-nodes.csv --edges table-edges.csv --label label",
        "run --method ridge --dataset table --threads 1 --tag few",
        "tag run1-run4 few",
        "queue add --method regnn --epochs 20000 --threads 1 --seeds 0-3",
    ):
        measure(NGIL, *command.split())
    try:
        yield
    finally:
        measure(NGIL, "queue", "cancel", "--all")
        measure(NGIL, "queue", "wait")


def press_all(terminal: Terminal, only: str) -> dict[tuple, list[list[float]]]:
    """Return the milliseconds of each press, by its screen, its key and what that does."""
    times = defaultdict(list)
    for loop in (each for each in (*LOOPS, *LONG_LOOPS) if only in each):
        for done in range(1, MOST_ROUNDS + 1):
            pressed = []
            for found in map(terminal.press, loop.split()):
                pressed.append(own := times[found["screen"], found["key"], found["does"]])
                own.append(found["ms"])
            is_sure = all(percentile(each) <= LIMIT_MS for each in pressed)
            if is_sure and (done >= ROUNDS or loop in LONG_LOOPS):
                break
        slowest = max(map(percentile, pressed))
        print(f"{slowest:4.0f} ms, {done} rounds: {loop}", file=sys.stderr, flush=True)
    return times


def percentile(presses: list[list[float]]) -> float:
    """Return the 95th percentile of the answers, which is the slowest of fewer than twenty."""
    return sorted(each[0] for each in presses)[math.ceil(0.95 * len(presses)) - 1]


def print_slow_presses(times: dict[tuple, list[list[float]]]) -> None:
    """Print the worst press, and all others over the limit, which repeating a loop can hide."""
    presses = [
        (ms, f"{screen} {key}, press {place} of {len(own)}")
        for (screen, key, _), own in times.items()
        for place, (ms, *_) in enumerate(own, 1)
    ]
    worst, *others = sorted(presses, reverse=True)
    print(f"\nThe worst press, and any other over {LIMIT_MS} ms:")
    for ms, which in (worst, *(each for each in others if each[0] > LIMIT_MS)):
        print(f"{ms:6.0f} ms  {which}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the store for next time")
    parser.add_argument("--only", default="", help="type only the loops that have these keys")
    given = parser.parse_args()
    if not any(given.only in loop for loop in (*LOOPS, *LONG_LOOPS)):
        parser.error(f"No loop has {given.only!r}.")
    with tempfile.TemporaryDirectory() as folder:
        use_store(kept := (given.keep or Path(folder)).resolve() / str(given.runs), given.runs)
        use_store(shutil.copytree(kept, Path(folder) / "copy"), given.runs)
        with chdir(folder), training(), dashboard(sys.executable, "-c", REPORTING) as terminal:
            times = press_all(terminal, given.only)
    columns = ["answer, ms: first", "median", "95%", "worst", "CPU", "result: median", "worst"]
    print_row(["screen", "key", "presses", *columns], is_header=True)
    for (screen, key, _), presses in sorted(times.items(), key=lambda pair: -percentile(pair[1])):
        answers, results, cpu = zip(*presses, strict=True)
        found = [median(answers), percentile(presses), max(answers), median(cpu)]
        found += [median(results), max(results)]
        print_row([screen, key, len(presses), *(f"{each:.0f}" for each in (answers[0], *found))])
    print_slow_presses(times)
    missed = [] if given.only else sorted(apart(offered) - {does for *_, does in times})
    if not given.only:
        print(f"\nKeys that no loop presses: {missed or 'none'}")
    sys.exit(max(map(percentile, times.values())) > LIMIT_MS or bool(missed))


if __name__ == "__main__":
    main()
