"""The one task loop, which serves both the built-in runner and a user's own training loop."""

import platform
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from engine.data.graph import Dataset, Floats, Graph, Ids
from engine.errors import Cancelled
from engine.evaluation.calibration import Calibration
from engine.evaluation.scoring import (
    Predict,
    Remembering,
    calibrate,
    calibrate_by_degree,
    look_ahead,
    score,
    score_on_arrival,
)
from engine.events import Emit, Logged, Started, TaskFinished
from engine.methods.context import Context
from engine.scenario.checks import require_test_nodes, score_warnings
from engine.scenario.fingerprint import fingerprint
from engine.scenario.plan import Plan
from engine.scenario.stream import Stream
from engine.scenario.task import Task
from engine.training.metadata import ModelMetadata
from engine.training.peak_memory import PeakMemory

_LIBRARIES = ("ngil", "torch", "torch-geometric", "numpy", "scipy", "cvxpy")


@dataclass(frozen=True, eq=False)
class Setup:
    """The graph and the tasks of a run. For a continued run, they include its parent's."""

    dataset: Dataset
    plan: Plan
    metadata: ModelMetadata

    def __post_init__(self) -> None:
        if not self.metadata.axes.get("hide_test_labels"):
            require_test_nodes(self.plan.describe(self.dataset), self.metadata.tasks)

    def announce(self, emit: Emit, config: dict[str, Any], upper_bound: bool = False) -> None:
        """Emit `Started`, and then the notes on the data and the tasks."""
        axes, tasks, leftover = self.metadata.axes, self.metadata.tasks, self.metadata.leftover
        emit(Started(config, fingerprint(axes), axes, tasks, leftover, versions(), upper_bound))
        if self.dataset.synthetic:
            emit(Logged("The graph is synthetic."))
        for note in self.plan.notes:
            emit(Logged(note))
        for warning in score_warnings(config, tasks):
            emit(Logged(f"Warning: {warning}"))


class Saved(NamedTuple):
    """A learner's state after a task, and the size of its two parts."""

    checkpoint: bytes = b""
    model_bytes: int = 0
    memory_bytes: int = 0
    parameter_count: int | None = None


class Learner(ABC):
    """The model that the task loop scores. The defaults are for a user's own training loop."""

    needs_history = False
    is_saved = False
    is_continued = False
    parent_tasks: int | None = None
    """In a continued run, the number of tasks that it has taken over from its parent."""
    rescored_tasks: Sequence[int] = ()
    """Those of them whose held-out nodes are not labelled as when the parent scored them."""

    @abstractmethod
    def logits(self, classes: int, graph: Graph, nodes: Ids) -> Floats:
        """Return the logits of `nodes`, with a column for each of `classes` or more."""

    def of_one_task(self, classes: int) -> Predict | None:
        """Return what predicts nodes that are known to share a task, if the model uses that."""
        return None

    def parent_rows(self, stream: Stream) -> dict[str, dict[str, Any]]:
        """Score the parent's model as the last task will be scored, before anything is learnt."""
        raise NotImplementedError

    def seed(self, task: int) -> None:  # noqa: B027
        """Seed the random generators that this task will use."""

    def buffers(self) -> Iterable[Tensor]:
        """Return the tensors that a forward pass may update, such as running statistics."""
        return ()

    def save(self, index: int, task: Task | None, calibration: Calibration | None) -> Saved:
        """Return the state to keep after task `index`. An online run has no `task`."""
        return Saved()

    def reported(self, result: TaskFinished) -> TaskFinished:
        """Return a task's `result` with what only the learner knows of it."""
        return result


def each_task(
    stream: Stream,
    learner: Learner,
    seed: int,
    emit: Emit,
    cancelled: Callable[[], bool],
    first: int = 0,
) -> Iterator[tuple[Task, Context]]:
    """Yield each task from `first` on for the caller to learn, and then score and emit it.

    An online run yields the steps of each task in its place.
    """
    for index, peak in _measuring(range(first, len(stream))):
        if cancelled():
            raise Cancelled
        start, context = time.perf_counter(), Context(seed, index, emit, cancelled)
        learner.seed(index)
        before = _score_before(stream, learner, index, context)
        # Seed again, so that training does not depend on what scoring drew.
        learner.seed(index)

        task = None if stream.protocol.stream_batch else stream.task(index, learner.needs_history)
        training_began = time.perf_counter()
        yield from [(task, context)] if task else _each_step(stream, index, context)
        train_seconds = time.perf_counter() - training_began
        peak.lower()

        # The calibration needs the logits of the full view again.
        predict = partial(learner.logits, stream.seen(index))
        remembering = Remembering(predict, stream.graph_so_far(index))
        of_one_task = learner.of_one_task(stream.seen(index))
        scores, predictions = score(stream, remembering, index, of_one_task, learner.is_continued)
        for view, key, by_split in before:
            for split, found in by_split.items():
                cast("dict[str, Any]", scores[split][view])[key] = found
        # Only the last model is likely to label new nodes. Others are calibrated by degree on use.
        fit = calibrate_by_degree if index == len(stream) - 1 else calibrate
        calibration = fit(stream, remembering, index) if learner.is_saved else None
        saved = learner.save(index, task, calibration)._asdict()
        saved |= {"train_seconds": train_seconds, "inference_seconds": remembering.seconds}
        del remembering, task
        seconds = time.perf_counter() - start
        saved |= {"predictions": predictions, "numbers": context.numbers}
        saved["peak_memory_bytes"] = peak.so_far()
        emit(learner.reported(TaskFinished(index, scores, context.losses, seconds, **saved)))


def _measuring(tasks: range) -> Iterator[tuple[int, PeakMemory]]:
    """Yield each of `tasks` with one measure of the memory that all of them take."""
    with PeakMemory() as peak:
        for index in tasks:
            yield index, peak
            peak.lower()


def _each_step(stream: Stream, index: int, context: Context) -> Iterator[tuple[Task, Context]]:
    """Yield the steps of task `index`. Each adds one point to the task's loss curves."""
    steps = stream.steps(index)
    for place in context.steps(len(steps)):
        if step := stream.step(steps[place]):
            yield step, (inner := context.for_step(step.index))
            context.record({name: curve[-1] for name, curve in inner.losses.items()})


def _score_before(
    stream: Stream, learner: Learner, index: int, context: Context
) -> list[tuple[str, str, dict[str, Any]]]:
    """Score the model before task `index` is learnt.

    Each result has its view, its key in a `Row`, and its value for each split.
    """
    predict = Remembering(partial(learner.logits, stream.seen(index - 1)))
    arrival = score_on_arrival(stream, predict, index)
    if index == learner.parent_tasks:
        # Against the parent's row, such a score would blame changed labels on the graph.
        for scores, task in product(arrival.values(), learner.rescored_tasks):
            scores[task] = None
    found: list[tuple[str, str, dict[str, Any]]] = [("full", "on_arrival", arrival)]
    try:
        with _restoring(learner.buffers()):
            found.append(
                (view := stream.protocol.view, "ahead", look_ahead(stream, predict, index))
            )
            if index == learner.parent_tasks:
                for split, row in learner.parent_rows(stream).items():
                    found += [(view, key, {split: value}) for key, value in row.items()]
    except Exception as error:
        # A user's model need not accept nodes before it learns their task, as with an embedding
        # for each node. Its other scores are still valid.
        context.log(
            f"Warning: the model cannot predict task {index + 1} before learning it "
            f"({type(error).__name__}: {error}), so forward and unknown_auroc are not recorded."
        )
    return found


@cache
def versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that a result depends on."""
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


@contextmanager
def _restoring(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Put back `tensors` and the random generators, so that scoring cannot change the training."""
    saved = [(tensor, tensor.clone()) for tensor in tensors if tensor.layout == torch.strided]
    states = random.getstate(), np.random.get_state()
    # Reading a GPU's generator would take memory on it, so only the one in use is read.
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        with torch.no_grad():
            for tensor, values in saved:
                if not torch.equal(tensor, values):
                    tensor.copy_(values)
