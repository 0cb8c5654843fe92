"""Runs that continue others.

Such a run is stored with copies of its parent's rows and checkpoint. From there on it is a
resumed run like any other, and needs its parent no more.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sqlmodel import Session

from engine.config.resolution import resolve
from engine.errors import UsageError
from engine.methods import plugins
from engine.trained.child_config import successor
from engine.training.inputs import Datasets
from ngil_tui.analysis.report import Report, reports_of
from ngil_tui.jobs.planning import Labels, check, labelled
from store import checkpoints, queries
from store.database import Store
from store.references import find, label
from store.tables import RESUMABLE, Run, Status, TaskLosses, TaskResult


def plan_children(
    store: Store,
    parents: Sequence[Run],
    changes: Mapping[str, Any],
    datasets: Datasets,
    labels: Labels,
) -> list[Run]:
    """A checked run for each of `parents`. `changes` hold the next data set."""
    configs = []
    for parent in parents:
        with _method_of(parent):
            config = resolve(parent.config)
            model = _final_model(store, parent)
            configs.append(successor(config, label(parent.id), model, changes, datasets))
    runs = labelled([config.flat() for config in configs], labels)
    for run, config, parent in zip(runs, configs, parents, strict=True):
        with _method_of(parent):
            check(run, config, datasets, _final_model(store, parent))
    return runs


def plan_again(store: Store, child: Report, datasets: Datasets) -> Run:
    """A run that continues the same parent in the same way."""
    name, tasks = child.run.config["parent"], child.run.config["parent_tasks"]
    with store.reading() as session:
        [parent] = reports_of(session, find(session, [name]))
    # A run that came from another store names its parent by the id that it had there.
    if _history(parent.results) != _history(child.results[:tasks]):
        raise UsageError(
            f"{child.label} continues a model that is not this store's {name}. Name its parent "
            "in `ngil continue`."
        )
    with _method_of(parent.run):
        config = resolve(child.run.config)
        [run] = labelled([config.flat()], Labels())
        check(run, config, datasets, _final_model(store, parent.run))
    return run


def inherit(store: Store, session: Session, run: Run) -> None:
    """Give a newly stored run its parent's finished tasks, if it has a parent."""
    if "parent" not in run.config or run.tasks_done:
        return
    [parent] = find(session, [run.config["parent"]])
    checkpoints.write(store, run.id, *_final_model(store, parent))
    for result in queries.results(session, [parent.id])[parent.id]:
        session.add(TaskResult(run_id=run.id, **result.model_dump(exclude={"run_id"})))
    for task, curves in enumerate(queries.losses(session, parent.id)):
        session.add(TaskLosses(run_id=run.id, task=task, curves=curves))
    for name in ("tasks_done", "seconds", "metrics", "metric_set"):
        setattr(run, name, getattr(parent, name))


def _method_of(run: Run) -> AbstractContextManager[None]:
    """A user's method as it was, since its file may no longer fit the stored weights."""
    return plugins.as_stored(run.config["method"], run.plugin_source)


def _final_model(store: Store, run: Run) -> tuple[int, bytes]:
    if run.status != Status.DONE:
        name = label(run.id)
        fix = f"`ngil resume {name}` finishes it" if run.status in RESUMABLE else "Wait for it"
        raise UsageError(f"{name} is {run.status}, and only a done run is continued. {fix}.")
    return run.tasks_done, checkpoints.read(store, run.id, run.tasks_done)


def _history(results: list[TaskResult]) -> list[tuple[Any, float]]:
    return [(result.scores, result.seconds) for result in results]
