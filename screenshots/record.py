"""Record the dashboard while real runs train on Cora, and write `dashboard.gif`.

Frames are taken as the screen changes, and each is shown for a fixed time, so waits are shortened.
"""

import asyncio
import io
import os
import tempfile

from make import FOLDER, as_png, dashboard, ngil, until
from PIL import Image
from textual.pilot import Pilot

SIZE, PIXELS = (140, 42), 1200
TYPING, TRAINING, READING = 120, 350, 3000
"""How long a frame is shown, in milliseconds."""


class Recording:
    def __init__(self, pilot: Pilot) -> None:
        self.pilot, self.frames = pilot, list[tuple[str, int]]()

    async def frame(self, milliseconds: int, wait: float = 0.2) -> None:
        await self.pilot.pause(wait)
        self.pilot.app.clear_notifications()
        self.frames.append((self.pilot.app.export_screenshot(title="ngil tui"), milliseconds))

    async def show(self, *keys: str) -> None:
        await self.pilot.press(*keys)
        await self.frame(READING, wait=1.5)

    async def type(self, text: str) -> None:
        for start in range(0, len(text), 3):
            await self.pilot.press(*text[start : start + 3])
            await self.frame(TYPING)

    def write(self) -> None:
        svgs, durations = zip(*self.frames, strict=True)
        first, *rest = (Image.open(io.BytesIO(as_png(svg, PIXELS))).convert("RGB") for svg in svgs)
        options = {"append_images": rest, "duration": durations, "loop": 0, "optimize": True}
        first.save(FOLDER / "dashboard.gif", save_all=True, **options)


async def record() -> Recording:
    app, shown = dashboard(), 0.0

    def progress() -> float:
        run = app.index.runs[max(app.index.runs)]
        return run.tasks_done + run.task_progress

    async with app.run_test(size=SIZE) as pilot:
        recording = Recording(pilot)
        await recording.show()
        await pilot.press("n")
        await until(pilot, lambda: "epochs" in app.screen.fields)
        await pilot.press("ctrl+r")
        await recording.type("regnn")
        await pilot.press("down")
        await recording.type("cora")
        await pilot.press("ctrl+f", *"threads", "enter", "1")
        await recording.show()
        await pilot.press("enter")
        await until(pilot, lambda: app.index.active)
        await until(pilot, lambda: app.index.runs[min(app.index.active)].status == "running")
        await pilot.press("escape", "1", "home", "enter")
        while app.index.active:
            await pilot.pause(0.05)
            if progress() > shown + 0.1:
                shown = progress()
                await recording.frame(TRAINING, wait=0)
        await recording.show()
        await recording.show("escape", "end", "space", "home", "space", "c")
        await recording.show("escape", "escape", "end", "enter", "c")
    return recording


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["NGIL_HOME"] = home
        ngil("run -m bare,er-random,ridge -d cora")
        asyncio.run(record()).write()
