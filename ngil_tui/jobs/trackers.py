"""The adapters to TensorBoard and to Weights & Biases. Each loads its client when it is made."""

import hashlib
import os
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from engine.errors import UsageError
from ngil_tui.common.text import value_text
from store.references import label
from store.tables import Run

WANDB_SETTINGS = "WANDB_MODE", "WANDB_PROJECT", "WANDB_ENTITY", "WANDB_RUN_GROUP", "WANDB_BASE_URL"
_UPLOAD_SECONDS = 60.0
_LONGEST_TAG = 64


class Point(NamedTuple):
    """Some named values at `step` on an `axis`, which is `epoch` or `task`."""

    axis: str
    step: int
    values: dict[str, float]


class Tracker(ABC):
    """Is sent all of a run's points from the first, whenever the run starts or resumes.

    `folder` is empty by then, so only a server can have some of them already.
    """

    @abstractmethod
    def __init__(self, run: Run, folder: Path) -> None: ...

    @abstractmethod
    def send(self, points: list[Point]) -> None:
        """Send the next points."""

    @abstractmethod
    def close(self, is_done: bool) -> None:
        """Send what is left, and say whether the run has ended well."""


class TensorBoard(Tracker):
    """Writes an event file."""

    def __init__(self, run: Run, folder: Path) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._writer = EventFileWriter(str(folder))
        # An open TensorBoard then forgets what it has read of an earlier try.
        self._writer.add_event(Event(step=0, session_log=SessionLog(status=SessionLog.START)))
        options = {
            key: value if isinstance(value, int | float | str) else value_text(value)
            for key, value in run.config.items()
        }
        self._writer.add_event(Event(summary=hparams_pb(options, trial_id=label(run.id))))

    def send(self, points: list[Point]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        for _, step, values in points:
            summary = {"value": [{"tag": tag, "simple_value": v} for tag, v in values.items()]}
            self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._writer.flush()

    def close(self, is_done: bool) -> None:
        self._writer.close()


class WeightsAndBiases(Tracker):
    """Logs to one W&B run, whose id is the same in every try."""

    def __init__(self, run: Run, folder: Path) -> None:
        # By default the client reports its own errors and use to its makers, even offline.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        given = {
            name.removeprefix("WANDB_").lower(): value
            for name, value in run.environment.items()
            if name in WANDB_SETTINGS
        }
        is_online = (given.get("mode") or wandb.setup().settings.mode) == "online"
        # `init` would ask for a key, and the run would wait for the answer.
        if is_online and not (wandb.run or wandb.login(prompt=False, verify=False)):
            raise UsageError("Run `wandb login`, or set WANDB_MODE=offline")
        settings = wandb.Settings(
            **({"project": "ngil"} | given),
            silent=True,
            finish_timeout=_UPLOAD_SECONDS,
            finish_timeout_raises=True,
            # By default the client also sends the terminal's text and a description of the machine.
            console="off",
            host="",
            disable_git=True,
            disable_code=True,
            x_disable_machine_info=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        self._run = wandb.init(
            id=hashlib.sha256(repr([run.id, run.created_at]).encode()).hexdigest()[:16],
            name=run.name or label(run.id),
            tags=[tag[:_LONGEST_TAG] for tag in run.tags],
            notes=run.note or None,
            config=run.config,
            dir=folder,
            resume="allow" if is_online else None,
            reinit="create_new",
            settings=settings,
        )
        self._defined: set[str] = set()
        self._on_server: int = self._run.step

    def send(self, points: list[Point]) -> None:
        for axis, step, values in points[self._on_server :]:
            for name in values.keys() - self._defined:
                self._run.define_metric(name, step_metric=axis)
                self._defined.add(name)
            self._run.log({axis: step, **values})
        self._on_server = max(0, self._on_server - len(points))

    def close(self, is_done: bool) -> None:
        self._run.finish(exit_code=0 if is_done else 1)


TRACKERS: dict[str, type[Tracker]] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}
"""By the name of the client's module, which is also that of the extra that installs it."""
