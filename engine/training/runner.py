"""One run: for each task score, learn, score, checkpoint and emit."""

import platform
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.metadata import version

import torch
from threadpoolctl import threadpool_limits

from engine.config.run import RunConfig
from engine.data.graph import Dataset, Floats, Graph, Ids
from engine.errors import Cancelled, UsageError
from engine.evaluation.scoring import score, score_on_arrival
from engine.events import Emit, Logged, Started, TaskFinished
from engine.methods.base import Method
from engine.methods.catalog import load_method
from engine.methods.context import Context
from engine.methods.replay import memory
from engine.scenario.extent import Extent
from engine.scenario.plan import Plan, fingerprint, plan_tasks
from engine.scenario.stream import Stream
from engine.scenario.task import Task
from engine.seeding import derive_seed
from engine.trained.continuation import Course
from engine.training import checkpoint
from engine.training.memory_estimate import refuse_what_cannot_fit

_MOST_DEFAULT_THREADS = 8
_LIBRARIES = ("ngil", "torch", "torch-geometric", "numpy", "scipy", "cvxpy")


class Runner:
    """Building one checks all that can be checked before training."""

    def __init__(self, config: RunConfig, dataset: Dataset, plan: Plan | None = None) -> None:
        self.config, self.dataset = config, dataset
        self.plan = plan or plan_tasks(dataset, config.protocol, config.run.seed)
        self.device = _choose_device(config.run.device)
        self.threads = config.run.threads or min(torch.get_num_threads(), _MOST_DEFAULT_THREADS)
        self.method_class = load_method(config.run.method)

    def run(
        self,
        emit: Emit,
        cancelled: Callable[[], bool] = lambda: False,
        resume: tuple[int, bytes] | None = None,
    ) -> Method:
        """`resume` is the number of finished tasks, and the checkpoint of the last of them."""
        course = Course.of(self.config, self.dataset, self.plan, resume)
        refuse_what_cannot_fit(
            self.method_class, self.config, course.dataset, course.plan, self.device
        )
        config = self._settled(course)
        self._announce(emit, config, course)
        seed = config.run.seed
        stream = Stream(course.dataset, self.config.protocol, course.plan)
        with thread_limit(self.threads), torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(seed, "model"))
            method = self.method_class(config.options, stream.feature_count, self.device)
            if resume:
                checkpoint.restore(method, resume[1])
                course.renumber(method.memory)
            for index in range(resume[0] if resume else 0, len(stream)):
                if cancelled():
                    raise Cancelled
                context = Context(seed, index, emit, cancelled)
                emit(self._run_task(method, stream, index, context, course))
        return method

    def _settled(self, course: Course) -> RunConfig:
        method, config = self.method_class, self.config
        extent = Extent.of(course.dataset, config.protocol, course.plan, method.needs_history)
        return replace(config, options=method.settle(config.options, extent))

    def _announce(self, emit: Emit, config: RunConfig, course: Course) -> None:
        plan, axes = course.plan, course.card.axes
        emit(
            Started(
                config=config.flat() | {"threads": self.threads, "device": str(self.device)},
                fingerprint=fingerprint(axes),
                axes=axes,
                tasks=course.card.tasks,
                leftover=course.card.leftover,
                versions=versions(),
                upper_bound=self.method_class.needs_history,
            )
        )
        if self.dataset.synthetic:
            emit(Logged("The graph is synthetic."))
        asked = self.config.flat()
        for key, value in config.flat().items():
            if value != asked[key]:
                emit(Logged(f"For a graph of this size, {key} is {value}."))
        for note in plan.notes:
            emit(Logged(note))

    def _run_task(
        self, method: Method, stream: Stream, index: int, context: Context, course: Course
    ) -> TaskFinished:
        def predict(graph: Graph, nodes: Ids) -> Floats:
            with torch.no_grad():
                return method.predict(graph, nodes).cpu().numpy()

        start = time.perf_counter()
        torch.manual_seed(derive_seed(self.config.run.seed, index, "torch"))
        task = stream.task(index, method.needs_history)
        with torch.random.fork_rng(devices=[]):
            on_arrival = score_on_arrival(stream, predict, index)
        method.learn(task, context)
        scores = score(stream, predict, index)
        for split, row in on_arrival.items():
            scores[split]["full"]["on_arrival"] = row
        carried = [method.memory, _history(task) if method.needs_history else None]
        return TaskFinished(
            task=index,
            scores=scores,
            losses=context.losses,
            checkpoint=checkpoint.save(method, course.card.as_state()),
            seconds=time.perf_counter() - start,
            model_bytes=checkpoint.size_in_bytes(method.model.state_dict()),
            memory_bytes=checkpoint.size_in_bytes(carried),
            peak_memory_bytes=peak_memory(),
        )


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def _history(task: Task) -> memory.Stored:
    """What a learner would have to keep to be given this history, counted as replay's is."""
    return memory.by_id(task.train) if task.keeps_old_nodes else memory.whole(task.train)


def _choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"There is no device {name}: torch {torch.__version__} finds "
            f"{torch.cuda.device_count()} GPUs. Use --device cpu or --device auto."
        )
    return device


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """torch gets `count` threads. NumPy's and SciPy's small products get one, on any machine."""
    before = torch.get_num_threads()
    with threadpool_limits(1, user_api="blas"):
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def peak_memory() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
