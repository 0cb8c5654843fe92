"""Train real runs into a scratch store, and take a screenshot of each dashboard screen.

The graphs are downloaded, or read from NGIL_DATA_MIRROR. The font is DejaVu Sans Mono.
"""

import asyncio
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import resvg_py
from textual.pilot import Pilot
from typer.main import get_command

from ngil_tui.cli.app import app as commands
from ngil_tui.dashboard.app import Dashboard
from store.database import Store

FOLDER = Path(__file__).parent
LARGE, WIDE, MEDIUM, SMALL = (160, 48), (200, 44), (120, 34), (80, 24)
FINISHED = [
    "run -m bare,joint,er-random,sea-er -d cora,citeseer --seeds 0-2",
    "run -m regnn -d cora --seeds 0-2",
    "run -m bare,sea-er -d coauthor-cs",
    "tag run25-run27 no-memory",
    "tag last --name seven-tasks",
]
LIVE = "queue add -m regnn,sea-er,er-random -d coauthor-cs --seeds 1-3 --threads 1 --workers 2"


def ngil(command: str) -> None:
    words = [sys.executable, "-m", "ngil_tui", *shlex.split(command)]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)


def dashboard() -> Dashboard:
    return Dashboard(Store(), get_command(commands))


async def photograph(pilot: Pilot, name: str, folder: Path = FOLDER) -> None:
    pilot.app.clear_notifications()
    await pilot.pause(1)
    (folder / f"{name}.png").write_bytes(as_png(pilot.app.export_screenshot(title="ngil tui")))


def as_png(svg: str, width: int | None = None) -> bytes:
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S)
    svg = re.sub(r"Fira Code|arial", "DejaVu Sans Mono", svg)
    return bytes(resvg_py.svg_to_bytes(svg_string=svg, width=width))


async def until(pilot: Pilot, condition: Callable[[], object]) -> None:
    async with asyncio.timeout(900):
        while not condition():
            await pilot.pause(0.2)


async def finished_runs() -> None:
    async with dashboard().run_test(size=WIDE) as pilot:
        await pilot.press("g", "s", "T")
        await photograph(pilot, "groups-light")
    async with dashboard().run_test(size=LARGE) as pilot:
        await pilot.press("down", "space", "home", "space", "c")
        await photograph(pilot, "compare")
        await pilot.press("escape", "escape", "slash", *"dataset=cora", "enter", "S", "a", "c")
        await photograph(pilot, "compare-groups")
    async with dashboard().run_test(size=SMALL) as pilot:
        await pilot.press("enter")
        await photograph(pilot, "small")
    async with dashboard().run_test(size=MEDIUM) as pilot:
        await pilot.press("down", "enter", "c")
        await photograph(pilot, "classes")
        await pilot.press("escape", "escape", "slash", *"dataset=cora", "enter", "a", "E")
        await pilot.press(*"table.tex")
        await photograph(pilot, "export")
    async with dashboard().run_test(size=MEDIUM) as pilot:
        await pilot.press("3")
        await until(pilot, lambda: pilot.app.screen.names.option_count)
        await pilot.press("down")
        await until(pilot, lambda: "Neural_Networks" in pilot.app.export_screenshot())
        await photograph(pilot, "data")
        await pilot.press("e")
        await until(pilot, lambda: "epochs" in pilot.app.screen.fields)
        await pilot.press("end", *",sea-er", "down", "down", *"0-4", "down", *"regnn")
        await until(pilot, lambda: "budget" in pilot.app.screen.fields)
        await photograph(pilot, "new-run")


async def live_runs() -> None:
    app = dashboard()
    first = min(app.index.active)
    async with app.run_test(size=WIDE) as pilot:
        await until(pilot, lambda: app.index.runs[first].tasks_done >= 3)
        await photograph(pilot, "runs")
        await pilot.resize_terminal(*LARGE)
        await pilot.press("enter")
        run = app.index.runs
        await until(pilot, lambda: run[first].tasks_done + run[first].task_progress > 6.4)
        await pilot.press("down", "down", "right")
        await photograph(pilot, "run")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["NGIL_HOME"] = home
        for command in FINISHED:
            ngil(f"{command} --threads 1" if command.startswith("run") else command)
        asyncio.run(finished_runs())
        ngil(LIVE)
        try:
            asyncio.run(live_runs())
        finally:
            ngil("queue cancel --all")
            ngil("queue wait")


if __name__ == "__main__":
    main()
