"""A training loop of the user's own: ngil hands out the tasks, scores them and stores the run."""

import json
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from engine.config.overrides import departures
from engine.config.resolution import resolve_scenario
from engine.config.run import Lineage, RunConfig
from engine.data.graph import UNLABELLED, Dataset, Floats, Graph, Ids
from engine.data.pyg import to_data
from engine.errors import Cancelled, UsageError
from engine.evaluation.scoring import score, score_on_arrival
from engine.events import OWN_LOOP, Event, Logged, Started, TaskFinished
from engine.methods.context import Context
from engine.options import Options
from engine.scenario.plan import comparable_axes, fingerprint, plan_tasks
from engine.scenario.stream import Stream
from engine.scenario.task import Labelled
from engine.training.inputs import Datasets
from engine.training.runner import peak_memory, versions
from ngil_tui.api._common import Home, labels_of, log, opened, plain_options
from ngil_tui.api._graphs import GraphLike
from ngil_tui.api._results import Result, RunError, report_of
from ngil_tui.api._training import InScript, values_of
from ngil_tui.jobs.planning import labelled
from ngil_tui.jobs.recorder import Recorder
from store import lifecycle
from store.tables import Status

if TYPE_CHECKING:
    from torch_geometric.data import Data

Predict = Callable[["Data"], Tensor]


class Task:
    """All that the protocol shows of one task. Classes are numbered in order of arrival."""

    def __init__(self, stream: Stream, index: int, context: Context) -> None:
        self._task, self._context = stream.task(index), context
        self.index: int = index
        self.classes: list[int] = self._task.classes
        self.seen: int = self._task.seen

    @cached_property
    def train(self) -> "Data":
        """With `x`, `edge_index`, `mask` and `y`, which is -1 outside the mask."""
        return _as_data(self._task.train)

    @cached_property
    def validation(self) -> "Data":
        return _as_data(self._task.validation)

    def epochs(self, count: int) -> Iterator[int]:
        """`range(count)`, which shows progress and losses, and ends the run if it is cancelled."""
        return self._context.steps(count)

    def log(self, **losses: float | Tensor) -> None:
        """Add a point to each named curve."""
        self._context.record({name: torch.as_tensor(v).item() for name, v in losses.items()})


def _as_data(labelled: Labelled) -> "Data":
    y = np.full(labelled.graph.size, UNLABELLED)
    y[labelled.nodes] = labelled.labels
    return to_data(labelled.graph, y=y, mask=y != UNLABELLED)


class Tasks:
    """Iterate once. A task is scored when the loop asks for the next, or ends."""

    def __init__(
        self, stream: Stream, dataset: Dataset, seed: int, predict: Predict, recorder: Recorder
    ) -> None:
        self._stream, self._seed, self._predict, self._recorder = stream, seed, predict, recorder
        self._tasks = self._each()
        self.features: int = self._stream.feature_count
        self.classes: list[str] = [dataset.class_names[c] for c in self._stream.dataset_classes]

    def __len__(self) -> int:
        return len(self._stream)

    def __iter__(self) -> Iterator[Task]:
        return self._tasks

    @property
    def result(self) -> Result:
        """The run so far."""
        return Result(report_of(self._recorder.store, self._recorder.run_id))

    def _each(self) -> Iterator[Task]:
        stream, recorder = self._stream, self._recorder

        def emit(event: Event) -> None:
            recorder.record(event)

        for index in range(len(stream)):
            if recorder.cancel_asked:
                raise Cancelled
            start = time.perf_counter()
            on_arrival = score_on_arrival(stream, self._logits(stream.seen(index - 1)), index)
            context = Context(self._seed, index, emit, lambda: recorder.cancel_asked)
            yield Task(stream, index, context)
            scores = score(stream, self._logits(stream.seen(index)), index)
            for split, row in on_arrival.items():
                scores[split]["full"]["on_arrival"] = row
            seconds = time.perf_counter() - start
            emit(TaskFinished(index, scores, context.losses, seconds, 0, 0, peak_memory(), b""))

    def _logits(self, seen: int) -> Callable[[Graph, Ids], Floats]:
        @torch.no_grad()
        def logits(graph: Graph, nodes: Ids) -> Floats:
            given = self._predict(to_data(graph))
            shape = tuple(np.shape(given))
            if len(shape) != 2 or shape[0] != graph.size or shape[1] < seen:
                raise UsageError(
                    f"predict must return logits for each of {graph.size:,} nodes and at least "
                    f"{seen} classes, and their shape is {shape}."
                )
            return torch.as_tensor(given).float().numpy(force=True)[nodes]

        return logits


@contextmanager
def stream(
    graph: GraphLike,
    predict: Predict,
    *,
    method: str = "mine",
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    tags: Sequence[str] = (),
    note: str = "",
    home: Home = None,
    **options: Any,
) -> Iterator[Tasks]:
    """The tasks of `graph`, as a run of `loop:METHOD`. Leaving before the last cancels it.

    `predict` gives the logits of all nodes of a `Data` that has no labels. `options` are
    `protocol`, `seed` and the protocol's axes, and `settings` are your own, to be recorded.
    """
    chosen, protocol, data = resolve_scenario(values_of(graph, options))
    chosen = chosen.model_copy(
        update={"method": OWN_LOOP + method, "threads": torch.get_num_threads()}
    )
    config, datasets = RunConfig(chosen, protocol, Options(), data), Datasets(log.info)
    dataset, own = datasets.load(config), _recordable(settings or {}, config.flat())
    plan = plan_tasks(dataset, protocol, chosen.seed)
    axes, flat = comparable_axes(dataset, protocol, plan), config.flat() | own
    [planned] = labelled([flat], labels_of(name, tags, note))
    planned.changes = departures(config) | own
    leftover = [dataset.class_names[label] for label in plan.leftover]

    with opened(home) as store, lifecycle.ownership(store) as owner:
        recorder = Recorder(store, InScript(store, owner, datasets).begin(planned).id, owner)
        with _ending(recorder):
            described = plan.describe(dataset)
            recorder.record(
                Started(flat, fingerprint(axes), axes, described, leftover, versions(), False)
            )
            for text in plan.notes:
                recorder.record(Logged(text))
            yield Tasks(Stream(dataset, protocol, plan), dataset, chosen.seed, predict, recorder)


def _recordable(settings: Mapping[str, Any], taken: dict[str, Any]) -> dict[str, Any]:
    if clash := settings.keys() & {*taken, *Lineage.model_fields}:
        raise UsageError(f"{min(clash)!r} is one of ngil's own keys. Rename that setting.")
    try:
        return json.loads(json.dumps(plain_options(settings), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot record the settings: {error}. Use finite numbers, text, or lists of those."
        ) from None


@contextmanager
def _ending(recorder: Recorder) -> Iterator[None]:
    try:
        yield
    except Cancelled:
        recorder.end(Status.CANCELLED)
        raise RunError(Result(report_of(recorder.store, recorder.run_id)), None) from None
    except Exception as error:
        recorder.log(traceback.format_exc().rstrip())
        recorder.end(Status.FAILED, f"{type(error).__name__}: {error}")
        raise
    except BaseException:
        recorder.end(Status.CANCELLED)
        raise
    run = report_of(recorder.store, recorder.run_id).run
    recorder.end(Status.DONE if run.tasks_done == len(run.tasks) else Status.CANCELLED)
