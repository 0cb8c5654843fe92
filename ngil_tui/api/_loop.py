"""A training loop of the user's own: ngil yields the tasks, scores them and stores the run."""

import json
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from engine.config.pins import Pin
from engine.config.resolution import resolve_scenario
from engine.config.run import Lineage, RunConfig
from engine.data.graph import Dataset, Floats, Graph, Ids
from engine.data.pyg import to_data
from engine.errors import Cancelled, UsageError
from engine.evaluation.views import check_view_cost
from engine.events import OWN_LOOP
from engine.methods.context import Context
from engine.options import Options
from engine.options.added import ADDED
from engine.scenario.checks import require_rival_classes, score_warnings
from engine.scenario.planning import plan_tasks
from engine.scenario.stream import Stream
from engine.scenario.task import Task as EngineTask
from engine.training.inputs import Datasets
from engine.training.metadata import ModelMetadata
from engine.training.task_loop import Learner, Setup, each_task
from ngil_tui.api._common import Home, labels_of, log, opened, plain_options
from ngil_tui.api._graphs import GraphLike
from ngil_tui.api._results import Result, RunError, report_of
from ngil_tui.api._training import InScript, values_of
from ngil_tui.jobs.planning import changes_of, labelled, plugins_text
from ngil_tui.jobs.recorder import Recorder
from ngil_tui.jobs.tracking import tracked_by
from store import lifecycle
from store.tables import Status

if TYPE_CHECKING:
    from torch_geometric.data import Data

Predict = Callable[["Data"], Tensor]


class Task:
    """One task, with only what the protocol allows. Classes are numbered in order of arrival."""

    def __init__(self, task: EngineTask, context: Context) -> None:
        self._task, self._context = task, context
        self.index: int = task.index
        self.classes: list[int] = self._task.classes
        self.seen: int = self._task.seen

    @cached_property
    def train(self) -> "Data":
        """The graph to train on: `x`, `edge_index`, `mask`, and `y`, which is -1 outside it."""
        return self._task.train.as_data()

    @cached_property
    def validation(self) -> "Data":
        """Like `train`, for the task's validation nodes."""
        return self._task.validation.as_data()

    def epochs(self, count: int) -> Iterator[int]:
        """Yield `range(count)`, while showing progress and ending the run if it is cancelled."""
        return self._context.steps(count)

    def log(self, **losses: float | Tensor) -> None:
        """Add a point to each named curve."""
        self._context.record({name: torch.as_tensor(v).item() for name, v in losses.items()})

    def record_metric(self, name: str, value: Any, *, higher_is_better: bool = True) -> None:
        """Record a number of your own as the metric `my_NAME`. The run keeps the last value."""
        self._context.record_metric(name, value, higher_is_better=higher_is_better)


class Tasks:
    """The tasks of a run, to iterate over once. Each is scored when the loop moves past it."""

    def __init__(
        self, stream: Stream, dataset: Dataset, seed: int, predict: Predict, recorder: Recorder
    ) -> None:
        self._stream, self._recorder = stream, recorder
        loop = each_task(
            stream, _OwnModel(predict), seed, recorder.record, lambda: recorder.cancel_asked
        )
        self._tasks = starmap(Task, loop)
        self.features: int = stream.feature_count
        self.classes: list[str] = [dataset.class_names[c] for c in stream.dataset_classes]

    def __len__(self) -> int:
        """Return the number of times that the model is scored. An online run yields more steps."""
        return len(self._stream)

    def __iter__(self) -> Iterator[Task]:
        return self._tasks

    @property
    def result(self) -> Result:
        """The run's result, with the tasks that have been scored so far."""
        store = self._recorder.store
        return Result(report_of(store, self._recorder.run_id), store)


@dataclass
class _OwnModel(Learner):
    predict: Predict

    @torch.no_grad()
    def logits(self, classes: int, graph: Graph, nodes: Ids) -> Floats:
        given = self.predict(to_data(graph))
        shape = tuple(np.shape(given))
        if len(shape) != 2 or shape[0] != graph.size or shape[1] < classes:
            raise UsageError(
                f"predict must return logits for each of {graph.size:,} nodes and at least "
                f"{classes} classes, and their shape is {shape}."
            )
        return torch.as_tensor(given).float().numpy(force=True)[nodes]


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
    track: str | None = None,
    home: Home = None,
    **options: Any,
) -> Iterator[Tasks]:
    """Give a training loop the tasks of `graph`, and store it as a run of `loop:METHOD`.

    `predict` takes a `Data` without labels, and returns logits for all of its nodes. `options` are
    `protocol`, `seed` and the protocol's axes, with `training_graph` for the axis `graph`.
    `settings` are your own values, which are only recorded.

    Leaving the block before the last task cancels the run.
    """
    chosen, protocol, data = resolve_scenario(values_of(graph, options))
    if protocol.memory_budget is not None:
        raise UsageError(
            "ngil cannot measure what your own loop keeps, so it cannot hold it to memory_budget. "
            "Leave that out, or write the method as a plugin."
        )
    chosen = chosen.model_copy(
        update={"method": OWN_LOOP + method, "threads": torch.get_num_threads()}
    )
    config, datasets = RunConfig(chosen, protocol, Options(), data), Datasets(log.info)
    # A script may keep using a setting's name that ngil later gave to an option of its own.
    taken = config.flat().keys() - (ADDED.keys() - options.keys())
    dataset, own = datasets.load(config), _recordable(settings or {}, taken)
    plan, flat = plan_tasks(dataset, protocol, chosen.seed), config.flat() | own
    check_view_cost(dataset.graph, protocol, plan)
    setup = Setup(dataset, plan, ModelMetadata.of(dataset, protocol, plan))
    require_rival_classes(protocol.setting, setup.metadata.tasks)
    for warning in score_warnings(vars(protocol), setup.metadata.tasks):
        log.warning("%s", warning)
    with tracked_by(track):
        [planned] = labelled([flat], labels_of(name, tags, note))
    planned.changes, planned.graphs = changes_of(config) | own, [asdict(Pin.of(dataset))]
    planned.plugin_source = plugins_text(flat)

    with opened(home) as store, lifecycle.ownership(store) as owner:
        run_id = InScript(store, owner, datasets).begin(planned).id
        recorder = Recorder(store, run_id, owner, log.info)
        with _ending(recorder):
            setup.announce(recorder.record, flat)
            stream = Stream(dataset, protocol, plan, chosen.seed)
            yield Tasks(stream, dataset, chosen.seed, predict, recorder)


def _recordable(settings: Mapping[str, Any], taken: set[str]) -> dict[str, Any]:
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
        result = Result(report_of(recorder.store, recorder.run_id), recorder.store)
        raise RunError(result, None) from None
    except Exception as error:
        recorder.log(traceback.format_exc().rstrip())
        recorder.end(Status.FAILED, f"{type(error).__name__}: {error}")
        raise
    except BaseException:
        recorder.end(Status.CANCELLED)
        raise
    run = report_of(recorder.store, recorder.run_id).run
    recorder.end(Status.DONE if run.tasks_done == len(run.tasks) else Status.CANCELLED)
