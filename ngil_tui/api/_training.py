"""Train one of ngil's methods in this process."""

import os
from collections.abc import Container, Sequence
from typing import Any

from engine.config.resolution import keys_of, resolve
from engine.errors import UsageError
from engine.events import Event, Logged, TaskFinished
from engine.training.inputs import Datasets
from ngil_tui.api._common import Home, labels_of, log, opened, plain_options
from ngil_tui.api._graphs import GraphLike, name_of
from ngil_tui.api._results import Result, RunError, RunLike, report_of
from ngil_tui.jobs.continuing import plan_children
from ngil_tui.jobs.foreground import InProcess
from ngil_tui.jobs.planning import plan_runs
from ngil_tui.jobs.recorder import task_line
from store import lifecycle
from store.database import Store
from store.references import label
from store.tables import Run, Status


class InScript(InProcess):
    """Trains in the caller's process, which must never be killed to cancel a run."""

    def pid(self) -> None:
        """Return None, so that cancelling never kills the user's script or notebook."""


def run(
    graph: GraphLike,
    method: str | os.PathLike[str],
    *,
    name: str | None = None,
    tags: Sequence[str] = (),
    note: str = "",
    home: Home = None,
    **options: Any,
) -> Result:
    """Train and store one run, as `ngil run` does, and return its result.

    `options` are the keys of `--set`, as in `protocol="cat", seed=3`. The axis `graph` is given
    as `training_graph`, because the first argument has its name.
    """
    datasets = Datasets(log.info)
    method = os.fspath(method)
    config = resolve(values_of(graph, options, keys_of(method)) | {"method": method})
    [planned] = plan_runs([config], datasets, labels_of(name, tags, note))
    with opened(home) as store:
        return _train(store, planned, datasets)


def continue_run(
    parent: RunLike,
    graph: GraphLike,
    *,
    name: str | None = None,
    tags: Sequence[str] = (),
    note: str = "",
    home: Home = None,
    **options: Any,
) -> Result:
    """Train the model of `parent` on what is new in `graph`, and return the new run's result."""
    datasets, labels = Datasets(log.info), labels_of(name, tags, note)
    with opened(home) as store:
        parents = [report_of(store, parent).run]
        changes = values_of(graph, options, parents[0].config)
        [planned] = plan_children(store, parents, changes, datasets, labels)
        return _train(store, planned, datasets)


def values_of(
    graph: GraphLike, options: dict[str, Any], own: Container[str] = ()
) -> dict[str, Any]:
    """Return the options of a call as a config's values, with `graph` as the data set.

    `training_graph` becomes the axis `graph`, unless it is in `own`, the keys that the method has.
    """
    if "dataset" in options:
        raise UsageError("The graph is given twice. Leave out dataset=.")
    values = plain_options(options)
    if "training_graph" in values and "training_graph" not in own:
        values["graph"] = values.pop("training_graph")
    return values | {"dataset": name_of(graph)}


def _train(store: Store, planned: Run, datasets: Datasets) -> Result:
    def show(event: Event) -> None:
        if isinstance(event, Logged):
            log.info("%s: %s", label(begun.id), event.text)
        elif isinstance(event, TaskFinished):
            line = task_line(report_of(store, begun.id).run, event.seconds)
            log.info("%s: %s", label(begun.id), line)

    with lifecycle.ownership(store) as owner:
        trainer = InScript(store, owner, datasets)
        begun = trainer.begin(planned)
        trainer.train(begun, show)
    report = report_of(store, begun.id)
    if report.run.status != Status.DONE:
        raise RunError(Result(report), report.run.error)
    for note in report.notes:
        log.warning("%s: %s", report.label, note)
    return Result(report)
