"""Train one of ngil's methods, or a plugin, on the tasks of one config."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from engine.config.recipes import recipe_notes
from engine.config.run import RunConfig
from engine.data.graph import Dataset, Floats, Graph, Ids
from engine.errors import Cancelled, MemoryBudgetError
from engine.evaluation.calibration import Calibration
from engine.evaluation.scoring import Predict
from engine.events import Emit, Logged, Progressed
from engine.methods.base import Method, check_logits, size_in_bytes
from engine.methods.catalog import BUILT_IN, load_method
from engine.methods.context import Context
from engine.methods.replay import memory
from engine.nn.dense import CPU
from engine.nn.threads import thread_limit
from engine.options import BACKBONES
from engine.scenario.extent import Extent
from engine.scenario.plan import Plan
from engine.scenario.planning import plan_tasks
from engine.scenario.stream import Stream
from engine.scenario.task import Task
from engine.seeding import derive_seed
from engine.training import checkpoint
from engine.training.devices import (
    choose_device,
    repeatable,
    seed_generators,
    seeded,
    with_free_memory,
)
from engine.training.memory_estimate import check_memory
from engine.training.metadata import ModelMetadata
from engine.training.task_loop import Learner, Saved, Setup, each_task

Resume = tuple[int, bytes]
"""A number of finished tasks, and the checkpoint of the last of them."""
_MOST_DEFAULT_THREADS = 8
_WAIT_SECONDS = 2.0


class Runner:
    """One run. Building it checks the config against the graph, and `run` trains it."""

    def __init__(self, config: RunConfig, dataset: Dataset, plan: Plan | None = None) -> None:
        self.config, self.dataset = config, dataset
        self.plan = plan or plan_tasks(dataset, config.protocol, config.run.seed)
        self.threads = config.run.threads or min(torch.get_num_threads(), _MOST_DEFAULT_THREADS)
        self.method_class = load_method(config.run.method)

    def setup(self, resume: Resume | None) -> Setup:
        """Return the graph and the tasks that the run goes through."""
        assert self.method_class.at_once or not self.config.lineage, "this needs `ContinuedRunner`"
        metadata = ModelMetadata.of(self.dataset, self.config.protocol, self.plan)
        return Setup(self.dataset, self.plan, metadata)

    def checked_extent(self, dataset: Dataset, plan: Plan) -> Extent:
        """Return the run's sizes, or raise a `UsageError` if they rule out its memory budget."""
        extent = Extent.of(dataset, self.config.protocol, plan, self.method_class.needs_history)
        _check_least_memory(self.method_class, self.config, extent)
        return extent

    def stream(self, setup: Setup) -> Stream:
        """Return the tasks to learn, and the graphs to score them in."""
        return Stream(setup.dataset, self.config.protocol, setup.plan, self.config.run.seed)

    def learner(self, method: Method, setup: Setup, resume: Resume | None) -> "MethodLearner":
        """Return `method` as the task loop sees it, in the state that the run resumes from."""
        if resume:
            checkpoint.restore(method, resume[1])
        return MethodLearner(method, self.config, setup.metadata)

    def run(
        self,
        emit: Emit,
        cancelled: Callable[[], bool] = lambda: False,
        resume: Resume | None = None,
    ) -> Method:
        """Train the tasks that are left, emit their events, and return the trained method."""
        setup, kind, config = self.setup(resume), self.method_class, self.config
        # The device is chosen this late because CUDA cannot be used after a fork.
        name, first = "cpu" if kind.at_once else config.run.device, resume[0] if resume else 0
        device = choose_device(name, lambda text: emit(Logged(text)))
        estimate = check_memory(kind, config, setup.dataset, setup.plan, device)
        extent = self.checked_extent(setup.dataset, setup.plan)
        options, seed = kind.settle(config.options, extent), config.run.seed
        chosen = {"threads": self.threads, "device": device.type if name == "auto" else name}
        setup.announce(emit, replace(config, options=options).flat() | chosen, kind.needs_history)
        for key, value in options:
            if value != getattr(config.options, key):
                emit(Logged(f"For a graph of this size, {key} is {value}."))
        for warning in recipe_notes(config.run) + kind.option_warnings(options, config.protocol):
            emit(Logged(warning))

        if device != CPU:
            device = with_free_memory(name, estimate.work, _Waiting(first, emit, cancelled))
            emit(Logged(f"On {device}, {torch.cuda.get_device_name(device)}.", is_detail=True))
        stream = self.stream(setup)
        is_built_in = (
            config.run.method in BUILT_IN and getattr(options, "backbone", "gcn") in BACKBONES
        )
        with (
            thread_limit(self.threads),
            seeded(derive_seed(seed, "model"), device),
            repeatable(is_needed=device != CPU and not is_built_in),
        ):
            method = kind(options, stream.feature_count, device)
            learner = self.learner(method, setup, resume)
            for task, context in each_task(stream, learner, seed, emit, cancelled, first):
                learner.learn(task, context)
                del task  # It holds two graphs, of which the next task needs one.
        return method


@dataclass
class _Waiting:
    """Waits a moment for a GPU before `task`, and says so the first time."""

    task: int
    emit: Emit
    cancelled: Callable[[], bool]
    has_said: bool = False

    def __call__(self, reason: str) -> None:
        if not self.has_said:
            self.emit(Logged(f"{reason} It waits for more."))
            self.has_said = True
        time.sleep(_WAIT_SECONDS)
        # A run learns that it was cancelled when it reports its progress.
        self.emit(Progressed(self.task, 0, 1, {}))
        if self.cancelled():
            raise Cancelled


@dataclass
class MethodLearner(Learner):
    """A method in the task loop."""

    method: Method
    config: RunConfig
    metadata: ModelMetadata
    is_saved = True

    def __post_init__(self) -> None:
        self.needs_history = self.method.needs_history
        self.is_continued = bool(self.config.lineage)
        self._loadable = self.method.model.state_dict().keys()

    def learn(self, task: Task, context: Context) -> None:
        """Train the method on `task`."""
        self.method.learn(task, context)

    def logits(self, classes: int, graph: Graph, nodes: Ids) -> Floats:
        return self._checked(self.method.predict, classes, graph, nodes)

    def of_one_task(self, classes: int) -> Predict | None:
        predict = partial(self._checked, self.method.predict_one_task, classes)
        return predict if self.method.pools_test_nodes() else None

    @torch.no_grad()
    def _checked(
        self, predict: Callable[[Graph, Ids], torch.Tensor], classes: int, graph: Graph, nodes: Ids
    ) -> Floats:
        logits, total = predict(graph, nodes), len(self.metadata.classes)
        # In an online run, the model has no output for a class without a training node so far.
        widths = range(classes, -1, -1) if self.config.protocol.stream_batch else [classes]
        check_logits(logits, type(self.method).__name__, len(nodes), [*widths, total])
        return logits.numpy(force=True)

    def seed(self, task: int) -> None:
        seed_generators(derive_seed(self.config.run.seed, task, "torch"), self.method.device)

    def buffers(self) -> Iterator[torch.Tensor]:
        return self.method.model.buffers()

    def save(self, index: int, task: Task | None, calibration: Calibration | None) -> Saved:
        # If a method is given all earlier labels, that data counts as its memory, as in replay.
        store = memory.by_id if self.config.protocol.keeps_old_nodes else memory.whole
        history = store(task.train) if task and self.needs_history else None
        kept = size_in_bytes([self.method.memory, history])
        _check_kept_memory(type(self.method), self.config, kept, index)
        method, weights = self.method, self.method.model.state_dict()
        saved = checkpoint.save(method, replace(self.metadata, calibration=calibration).as_state())
        if weights.keys() != self._loadable:
            # A model that has grown and cannot be loaded fails now, and not when it is needed.
            checkpoint.restore(type(method)(method.options, method.features, CPU), saved)
            self._loadable = weights.keys()
        count = sum(each.numel() for each in method.model.parameters())
        return Saved(saved, size_in_bytes(weights), kept, count)


def _check_least_memory(method: type[Method], config: RunConfig, extent: Extent) -> None:
    """Raise a `MemoryBudgetError` if it is clear before training that the method cannot fit."""
    if (budget := config.protocol.memory_budget) is None:
        return
    if (needed := method.least_memory(config.options, config.protocol, extent)) > budget:
        raise _exceeded(method, config, f"needs at least {needed:,} bytes on this graph")


def _check_kept_memory(method: type[Method], config: RunConfig, kept: int, task: int) -> None:
    """Raise a `MemoryBudgetError` if the `kept` bytes after `task` are more than the budget."""
    if (budget := config.protocol.memory_budget) is not None and kept > budget:
        raise _exceeded(method, config, f"holds {kept:,} bytes after task {task + 1}")


def _exceeded(method: type[Method], config: RunConfig, problem: str) -> MemoryBudgetError:
    return MemoryBudgetError(
        f"{config.run.method} {problem}, and memory_budget is {config.protocol.memory_budget:,}. "
        f"It stores {method.stores}. Raise memory_budget, or choose another method."
    )
