"""Train one stored run and record how it ends. Foreground, queued and cluster runs all use this."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from engine.config.resolution import resolve_stored
from engine.errors import Cancelled, EngineError
from engine.events import Emit, Event
from engine.methods import plugins
from engine.options import environment
from engine.trained.continuation import runner_for
from engine.training.inputs import Datasets
from engine.user_code.loading import as_stored, own_traceback
from engine.user_code.stored import method_digest
from ngil_tui.jobs.inputs import pins_of
from store.errors import StoreError
from store.tables import Run, Status


class RunSink(Protocol):
    """Receives what a run produces: a `Recorder`, or its proxy on a cluster's worker."""

    cancel_asked: bool

    def record(self, event: Event) -> bool:
        """Store an event, and return whether anything was written."""

    def log(self, text: str) -> None:
        """Append `text` to the run's log."""

    def end(self, status: Status, error: str | None = None) -> None:
        """Store the run's final status, with the error message if it failed."""

    def checkpoint(self, tasks_done: int) -> bytes:
        """Return the checkpoint that was saved after `tasks_done` tasks."""


def execute(
    recorder: RunSink,
    run: Run,
    datasets: Datasets,
    stored: Emit = lambda _: None,
) -> None:
    """Train `run` from its last finished task, and record its events and its final status.

    `stored` is called with each event that changed the store. A `KeyboardInterrupt` is raised again
    once the run is marked as cancelled.
    """

    def emit(event: Event) -> None:
        if recorder.record(event):
            stored(event)

    try:
        with environment.using(run.environment), as_stored(run.config, run.plugin_source):
            _train(recorder, run, datasets, emit)
    except Cancelled:
        recorder.end(Status.CANCELLED)
    except KeyboardInterrupt:
        recorder.end(Status.CANCELLED)
        raise
    except (EngineError, StoreError) as error:
        recorder.end(Status.FAILED, str(error))
    except (Exception, SystemExit) as error:
        recorder.log(traceback.format_exc().rstrip())
        recorder.end(Status.FAILED, _describe(error))
    else:
        recorder.end(Status.DONE)


def _train(recorder: RunSink, run: Run, datasets: Datasets, emit: Emit) -> None:
    config = resolve_stored(run.config)
    runner = runner_for(config, datasets.load_pinned(config, pins_of(run)))
    if method_digest(plugins.source_of(runner.method_class)) != method_digest(run.plugin_source):
        raise EngineError(
            f"The package that gives {config.run.method} has changed since this run was "
            "asked for. Install the old version, or start over with `ngil rerun`."
        )
    done = run.tasks_done
    resume = (done, recorder.checkpoint(done)) if done or config.lineage else None
    runner.run(emit, lambda: recorder.cancel_asked, resume)


def _describe(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, MemoryError) or "allocate memory" in text or "out of memory" in text:
        return f"Out of memory. Lower --hidden, or run fewer at once. ({text})"
    return own_traceback(error) or text


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Treat a scheduler's SIGTERM and a closed terminal's SIGHUP as Ctrl-C."""

    def interrupt(*_: Any) -> None:
        raise KeyboardInterrupt

    # One that is ignored, as under nohup, stays ignored.
    taken = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
