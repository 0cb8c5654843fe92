"""The process of one queued run."""

import os
from contextlib import suppress
from pathlib import Path

from ngil_tui.jobs.control import ensure_supervisor
from store import lifecycle
from store.database import Store
from store.errors import Superseded


def work(home: Path, run_id: int, supervisor: str, threads: int) -> None:
    """Take the run over from the supervisor that claimed it, and train it."""
    # The fork server has these loaded; the supervisor, which imports this file, stays small.
    from engine.training.inputs import Datasets
    from ngil_tui.jobs.execute import execute, termination_as_interrupt
    from ngil_tui.jobs.planning import DATA_VARIABLES
    from ngil_tui.jobs.recorder import Recorder

    store = Store(home)
    with store.log_path(run_id).open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)

    with lifecycle.ownership(store) as owner, suppress(Superseded, KeyboardInterrupt):
        with lifecycle.owned(store, run_id, supervisor) as (_, run):
            lifecycle.take(run, owner)
            run.config = run.config | {"threads": threads}
        for name in DATA_VARIABLES:
            os.environ[name] = run.environment.get(name, "")
        recorder = Recorder(store, run_id, owner)
        with termination_as_interrupt():
            execute(recorder, run, Datasets(recorder.log))
    ensure_supervisor(store)
