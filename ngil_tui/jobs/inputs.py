"""The graphs and the environment that a stored run records. This module does not import torch."""

from sqlmodel import Session

from engine.config.pins import Pin
from engine.config.run import Source, sources_of
from engine.data.folders import data_dir
from engine.data.paths import typed_path
from engine.options.environment import DATA_DIR, DATA_MIRROR, MEMORY, VARIABLES, variable
from ngil_tui.jobs.tracking import tracking_variables
from store import lifecycle
from store.tables import Run


def present_environment() -> dict[str, str]:
    """Return the environment variables to store with a run.

    Paths are made absolute, because a worker has another working folder.
    """
    values = {name: variable(name) for name in VARIABLES if variable(name)}
    if "://" not in values.get(DATA_MIRROR, "://"):
        values[DATA_MIRROR] = str(typed_path(values[DATA_MIRROR]).absolute())
    return values | tracking_variables() | {DATA_DIR: str(data_dir().absolute())}


def environment_of(run: Run) -> dict[str, str]:
    """Return the run's value of every variable, so that none is inherited from this process."""
    return dict.fromkeys(VARIABLES, "") | run.environment


def pins_of(run: Run) -> list[Pin]:
    """Return the pin (content hashes) of the run's graph, then those of its ancestors' graphs."""
    return [Pin(**pin) for pin in run.graphs]


def pins_by_graph(run: Run) -> dict[Source, Pin]:
    """Return `pins_of` by data set, with no version in its name."""
    graphs = (source.graph for source in sources_of(run.config))
    return dict(zip(graphs, pins_of(run), strict=True))


def reopen(session: Session, run_id: int, device: str | None = None) -> Run:
    """Prepare a stopped run to go on in the present environment, on `device` or its own."""
    run = lifecycle.reopen(session, run_id)
    run.config = run.config | {"device": device or run.config["device"]}
    kept = {name: value for name, value in run.environment.items() if name != MEMORY}
    run.environment = kept | present_environment()
    return run
