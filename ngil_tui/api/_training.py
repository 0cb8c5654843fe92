"""Train one run or a grid, while the caller waits."""

import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, overload

from engine.config.grid import expand
from engine.config.resolution import keys_of, resolve
from engine.errors import UsageError
from engine.methods.base import Method
from engine.methods.catalog import BUILT_IN, FIT
from engine.training.inputs import Datasets
from engine.user_code.from_class import plugin_of
from engine.user_code.loading import as_given
from ngil_tui.analysis import marks
from ngil_tui.analysis.report import Report, load_reports
from ngil_tui.api._common import Home, labels_of, log, opened, plain_options
from ngil_tui.api._graphs import GraphLike, name_of
from ngil_tui.api._results import Result, Results, RunError, RunLike, report_of
from ngil_tui.jobs.continuing import plan_children
from ngil_tui.jobs.control import MAX_WORKERS
from ngil_tui.jobs.foreground import InProcess, InWorkers, Watcher
from ngil_tui.jobs.planning import plan_runs
from ngil_tui.jobs.tracking import tracked_by
from store import lifecycle
from store.database import Store
from store.tables import Run, Status

MethodLike = str | os.PathLike[str] | type[Method]


class InScript(InProcess):
    """Trains in the caller's process, which must never be killed to cancel a run."""

    def pid(self) -> None:
        """Return None, so that cancelling never kills the user's script or notebook."""


def run(
    graph: GraphLike,
    method: MethodLike,
    *,
    name: str | None = None,
    tags: Sequence[str] = (),
    note: str = "",
    track: str | None = None,
    home: Home = None,
    **options: Any,
) -> Result:
    """Train and store one run, as `ngil run` does, and return its result.

    `method` is a name, the path of a file, or a class. `options` are the keys of `--set`, as in
    `protocol="cat", seed=3`. The axis `graph` is given as `training_graph`, because the first
    argument has its name. `track` is `--track`.
    """
    datasets = Datasets(log.info)
    with _named([method]) as [named], tracked_by(track):
        config = resolve(values_of(graph, options, keys_of(named)) | {"method": named})
        [planned] = plan_runs([config], datasets, labels_of(name, tags, note))
    with opened(home) as store:
        return _train(store, planned, datasets)


def fit(graph: GraphLike, **options: Any) -> Result:
    """Find the best labels for a table, as `ngil fit` does. `options` are those of `run`.

    The result's `estimate` has the accuracy to expect, and `load_model` labels the rows.
    """
    return run(graph, FIT, **options)


def run_grid(
    graph: GraphLike,
    methods: MethodLike | Iterable[MethodLike],
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    workers: int = 1,
    name: str | None = None,
    tags: Sequence[str] = (),
    note: str = "",
    track: str | None = None,
    home: Home = None,
    **options: Any,
) -> list[Result]:
    """Train each method with each combination of the values in `grid`, `workers` runs at a time.

    `grid` is as in `{"seed": range(5), "lr": [0.01, 0.1]}`, and `options` hold for all runs.
    The results are in the grid's order, seeds varying fastest. A run that fails does not stop the
    others: it is logged as a warning, and its result has its `status`.
    """
    if not isinstance(workers, Integral) or not 1 <= workers <= MAX_WORKERS:
        raise UsageError(f"workers is {workers!r}. Give a whole number from 1 to {MAX_WORKERS}.")
    listed = [methods] if isinstance(methods, str | os.PathLike | type) else methods
    varied = {key: _values(key, values) for key, values in (grid or {}).items()}
    if twice := (varied.keys() & options.keys()) | ({"method"} & {*varied, *options}):
        raise UsageError(f"{min(twice)} is given twice. Give it once.")
    datasets = Datasets(log.info)
    with _named(_values("methods", listed)) as names, tracked_by(track):
        own = {key for method in names for key in keys_of(method)}
        values = values_of(graph, {key: [value] for key, value in options.items()} | varied, own)
        configs = expand(values | {"dataset": [values["dataset"]], "method": names})
        planned = plan_runs(configs, datasets, labels_of(name, tags, note))
    with opened(home) as store:
        reports = train_all(store, planned, datasets, int(workers))
        return Results(Result(report, store) for report in reports)


@contextmanager
def _named(methods: Sequence[Any]) -> Iterator[list[str]]:
    """Yield the name of each method. Inside the block, a class has that of a plugin."""
    built_in = {path: name for name, path in BUILT_IN.items()}
    names, texts = list[str](), dict[str, str]()
    for method in methods:
        if isinstance(method, str | os.PathLike):
            name = os.fspath(method)
        elif not (isinstance(method, type) and issubclass(method, Method)):
            raise UsageError(
                f"A method is a name, a path or a subclass of one of ngil's, not {method!r:.60}. "
                "To train a torch module, return it from the `build_net` of a PygMethod."
            )
        elif not (name := built_in.get(f"{method.__module__}:{method.__qualname__}", "")):
            name, text = plugin_of(method)
            if texts.setdefault(name, text) != text:
                raise UsageError(f"Two of the classes are called {method.__name__}. Rename one.")
        names.append(name)
    with as_given(texts):
        yield names


def _values(key: str, values: Any) -> list[Any]:
    is_several = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    if not (listed := list(values) if is_several else []):
        raise UsageError(f"{key} needs a list of one or more values, but got {values!r}.")
    return plain_options({key: listed})[key]


@overload
def continue_run(parent: RunLike, graph: GraphLike, **options: Any) -> Result: ...
@overload
def continue_run(parent: RunLike, graph: None = None, **options: Any) -> Result | None: ...
def continue_run(
    parent: RunLike,
    graph: "GraphLike | None" = None,
    *,
    name: str | None = None,
    tags: Sequence[str] = (),
    note: str = "",
    track: str | None = None,
    home: Home = None,
    **options: Any,
) -> Result | None:
    """Train the model of `parent` on what is new in `graph`, and return the new run's result.

    By default that is the newest version of its own graph, and the result is None if that has
    nothing to learn. Corrected or removed nodes make it learn the old tasks again, unless
    `relearn=False`.
    """
    datasets, labels = Datasets(log.info), labels_of(name, tags, note)
    with opened(home) as store:
        parents = [report_of(store, parent).run]
        changes = values_of(graph, options, parents[0].config, parents[0].config)
        with tracked_by(track):
            planned = plan_children(store, parents, changes, datasets, labels)
        return _train(store, planned[0], datasets) if planned else None


def values_of(
    graph: "GraphLike | None",
    options: dict[str, Any],
    own: Container[str] = (),
    inherited: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Return the options of a call as a config's values, with any `graph` as the data set.

    `training_graph` becomes the axis `graph`, unless it is in `own`, the keys that the method has.
    `inherited` is the config of the run that is continued.
    """
    if "dataset" in options:
        raise UsageError("The graph is given twice. Leave out dataset=.")
    values = plain_options(options)
    if "training_graph" in values and "training_graph" not in own:
        values["graph"] = values.pop("training_graph")
    if graph is None and inherited:
        return values
    # The masks of a later graph come before the split that its parent had.
    kept = {key: value for key, value in (inherited or {}).items() if key != "split"}
    return values | {"dataset": name_of(graph, kept | values)}


def _train(store: Store, planned: Run, datasets: Datasets) -> Result:
    [report] = train_all(store, [planned], datasets, workers=1)
    if report.run.status != Status.DONE:
        raise RunError(Result(report, store), report.run.error)
    return Result(report, store)


def train_all(
    store: Store, runs: Sequence[Run], datasets: Datasets, workers: int = 1
) -> list[Report]:
    """Train `runs` while the caller waits, and return their reports."""
    watcher = _Logger(store, len(runs), log.info, log.warning)
    at_once = min(workers, len(runs))
    with lifecycle.ownership(store) as owner:
        arguments = store, owner, datasets
        trainer = InWorkers(*arguments, at_once) if at_once > 1 else InScript(*arguments)
        trainer.train_all(runs, watcher)
    return load_reports(store, list(watcher.numbers))


class _Logger(Watcher):
    """Also logs the notes on each finished run, and the failures in a grid."""

    def ended(self, run_id: int) -> None:
        [report] = load_reports(self.store, [run_id])
        if report.run.status == Status.DONE:
            for note in [*report.notes, *marks.recipe_notes([report.run])]:
                log.warning("%s: %s", report.label, note)
        elif self.count > 1:
            log.warning("%s", RunError(Result(report, self.store), report.run.error))
