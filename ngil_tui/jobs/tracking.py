"""Copy a run's options, losses and scores from the store to its trackers.

Only finished tasks are sent, as a resumed run learns the others again. A run's trackers are among
its variables, and so no part of its config or its identity.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from itertools import zip_longest

from engine.errors import UsageError, unknown
from engine.options import environment
from engine.options.environment import TRACK
from ngil_tui.analysis.report import metric_values
from ngil_tui.jobs.trackers import TRACKERS, WANDB_SETTINGS, Point, Tracker
from store import queries
from store.database import Store
from store.layout import private_folder
from store.tables import Run, TaskResult

NONE = "none"


def tracked_by(track: str | None) -> AbstractContextManager[None]:
    """Give the trackers in `track` to the runs that are planned or resumed in this block."""
    return environment.using({} if track is None else {TRACK: track or NONE})


def tracking_variables() -> dict[str, str]:
    """Return the variables to store with a run, once its trackers are known to be installed."""
    values = {TRACK: environment.variable(TRACK)}
    for name in _names(values):
        if name not in TRACKERS:
            raise UsageError(unknown("tracker", name, [*TRACKERS, NONE]))
        if not find_spec(name):
            raise UsageError(f"{name} is not installed. `pip install '.[{name}]'` adds it.")
    if "wandb" in _names(values):
        import wandb

        # `wandb offline` saves its setting in the working folder, and a worker has another.
        saved = wandb.Settings().read_system_settings().all()
        values |= {f"WANDB_{name.upper()}": value for name, value in saved.items()}
    values |= {name: os.environ[name] for name in WANDB_SETTINGS if os.environ.get(name)}
    return {name: values[name] for name in (TRACK, *WANDB_SETTINGS) if values.get(name)}


def _names(variables: dict[str, str]) -> list[str]:
    names = dict.fromkeys(name.strip() for name in variables.get(TRACK, "").split(","))
    return [name for name in names if name not in ("", NONE)]


def add_trackers(stored: Run, asked: Run) -> bool:
    """Give a stored run the trackers of an equal one that was `asked` for. Say if any is new."""
    own, wanted = _names(stored.environment), _names(asked.environment)
    if new := [name for name in wanted if name not in own]:
        settings = {k: v for k, v in asked.environment.items() if k.startswith("WANDB_")}
        stored.environment = stored.environment | settings | {TRACK: ",".join(own + new)}
    return bool(new)


class Tracking:
    """Keeps the trackers of one try of a run up to date. One that fails is dropped, with a line."""

    def __init__(self, store: Store, say: Callable[[str], None]) -> None:
        self._store, self._say = store, say
        self._open: dict[str, Tracker] = {}
        self._tasks_sent: dict[str, int] = {}

    def update(self, run: Run) -> None:
        """Send each of the run's trackers the finished tasks that it lacks."""
        for name in _names(run.environment):
            with self._dropping_on_failure(name):
                if name not in self._tasks_sent:
                    self._start(name, run)
                if name in self._open:
                    self._open[name].send(self._points(run, self._tasks_sent[name]))
                    self._tasks_sent[name] = run.tasks_done

    def close(self, is_done: bool) -> None:
        """Close all trackers. A failure counts only for a done run, as another is sent again."""
        for name in list(self._open):
            with self._dropping_on_failure(name) if is_done else suppress(Exception):
                self._open.pop(name).close(is_done)

    def _start(self, name: str, run: Run) -> None:
        self._tasks_sent[name] = 0
        folder = self._store.tracker_folder(name, run.id)
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
        self._open[name] = TRACKERS[name](run, private_folder(folder))
        self._say(f"Tracked by {name}, in {folder.parent}.")

    def _points(self, run: Run, first: int) -> list[Point]:
        with self._store.reading() as session:
            results = queries.results(session, [run.id])[run.id]
            losses = queries.losses(session, run.id)
        points = []
        epochs = sum(max(map(len, curves.values()), default=0) for curves in losses[:first])
        for task in range(first, run.tasks_done):
            curves = losses[task] if task < len(losses) else {}
            for row in zip_longest(*curves.values()):
                epochs += 1
                values = {f"loss/{name}": value for name, value in zip(curves, row, strict=True)}
                points.append(Point("epoch", epochs, _defined(values)))
            points.append(Point("task", task + 1, _scores(run, results[: task + 1])))
        return points

    @contextmanager
    def _dropping_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._say(f"Warning: tracking by {name} has stopped ({type(error).__name__}: {error}).")
            if name in self._open:
                with suppress(Exception):
                    self._open.pop(name).close(False)


def _scores(run: Run, results: list[TaskResult]) -> dict[str, float]:
    """Return every metric after the last of `results`, and that row of the matrix."""
    row = results[-1].scores["test"][run.config["view"]]["scores"]
    by_task = {f"score/task_{task}": score for task, score in enumerate(row, 1)}
    return _defined(metric_values(run.config, results) | by_task)


def _defined(values: dict[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}
