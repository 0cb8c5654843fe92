"""The process that trains one queued run on this machine."""

import os
from contextlib import suppress
from pathlib import Path

from ngil_tui.jobs.control import ensure_supervisor
from ngil_tui.jobs.inputs import environment_of
from store import lifecycle
from store.database import Store
from store.errors import Superseded


def work(home: Path, run_id: int, supervisor: str, threads: int) -> None:
    """Take over a run from the supervisor, and train it with `threads` threads.

    `supervisor` is the owner token under which the run was claimed. Output goes to the run's log.
    """
    # Imported here so that the supervisor does not load torch. The fork server preloads it.
    from engine.training.inputs import Datasets
    from ngil_tui.jobs.execute import execute, termination_as_interrupt
    from ngil_tui.jobs.recorder import Recorder

    store = Store(home)
    with store.log_path(run_id).open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)

    with lifecycle.ownership(store) as owner, suppress(Superseded, KeyboardInterrupt):
        with lifecycle.owned(store, run_id, supervisor) as (_, run):
            lifecycle.take(run, owner)
            run.config = run.config | {"threads": threads}
        os.environ.update(environment_of(run))
        recorder = Recorder(store, run_id, owner)
        with termination_as_interrupt():
            execute(recorder, run, Datasets(recorder.log))
    ensure_supervisor(store)
