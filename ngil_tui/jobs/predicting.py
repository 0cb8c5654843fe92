"""Load a stored run's model, and label the nodes of a graph with it."""

from collections.abc import Sequence
from dataclasses import replace

from engine.config.resolution import resolve_stored
from engine.config.run import RunOptions
from engine.data.graph import Dataset
from engine.data.options import data_options
from engine.data.sources import Notify, load_dataset
from engine.errors import DataError, EngineError, UsageError
from engine.methods import plugins
from engine.trained.prediction import Predictions, StoredModel
from engine.training.inputs import ChangedGraphError, Datasets
from ngil_tui.jobs.inputs import pins_of
from store import checkpoints
from store.database import Store
from store.references import label
from store.tables import Run


class Predictor:
    """The model of a stored run, after its last finished task or after task `after`."""

    def __init__(self, store: Store, run: Run, after: int | None = None) -> None:
        self.label, self._notes = label(run.id), list[str]()
        with store.reading() as session:
            self._pins = pins_of(session, run)
        with plugins.as_stored(run.config["method"], run.plugin_source):
            config, tasks = resolve_stored(run.config), self._tasks(store, run, after)
            self.model = StoredModel(config, tasks, checkpoints.read(store, run.id, tasks))

    def _tasks(self, store: Store, run: Run, after: int | None) -> int:
        if not run.tasks_done:
            raise UsageError(f"{self.label} is {run.status} with no task done, so it has no model.")
        if after is None or after == run.tasks_done:
            if after is None and run.tasks_done < len(run.tasks):
                self._notes.append(
                    f"{self.label} is {run.status}: this is its model after task {run.tasks_done} "
                    f"of {len(run.tasks)}."
                )
            return run.tasks_done
        if not 1 <= after < run.tasks_done:
            raise UsageError(f"{self.label} has finished tasks 1 to {run.tasks_done}, not {after}.")
        if not checkpoints.path(store, run.id, after).exists():
            raise UsageError(
                f"{self.label} did not keep its model of task {after}. A run keeps each task's "
                "with --set keep_checkpoints=true."
            )
        return after

    def predict(
        self,
        graph: Dataset | str | None,
        notify: Notify,
        *,
        ids: Sequence[str] | None = None,
        split: str | None = None,
        view: str | None = None,
        task: int | None = None,
    ) -> Predictions:
        """Label nodes of `graph`, which is a data set, its name, or None for the run's own.

        Remarks for the user go to `notify`. `StoredModel.predict` explains the other arguments.
        """
        if isinstance(graph, Dataset):
            dataset, name = graph, "the graph"
        elif graph is None:
            dataset, name = self._own_graph(notify), self.model.config.run.dataset
        else:
            config, name = (
                self.model.config,
                RunOptions.pick({"method": "", "dataset": graph}).dataset,
            )
            options = config.data if name == config.run.dataset else data_options(name)()
            dataset = load_dataset(name, notify, options)
        found = self.model.predict(dataset, name, ids=ids, split=split, view=view, task=task)
        for note in (*self._notes, *found.notes):
            notify(note)
        return found

    def _own_graph(self, notify: Notify) -> Dataset:
        datasets, config = Datasets(notify), self.model.config
        try:
            own = datasets.find(config.sources[0], self._pins[0], is_ancestor=False)[0]
        except ChangedGraphError as error:
            notify(f"{error} {self.label} learnt from it as it was before.")
            own = datasets.load(config)
        except UsageError:
            raise DataError(
                f"{config.run.dataset}, the graph of {self.label}, is gone. Name the graph to "
                "label with --dataset."
            ) from None
        earlier = []
        for source, pin in zip(config.sources[1:], self._pins[1:], strict=True):
            try:
                earlier += [] if pin.used is False else [datasets.find(source, pin)[0]]
            except EngineError as error:
                if pin.used:
                    notify(f"{error} Its nodes are left out.")
        return replace(own, earlier=tuple(earlier)) if earlier else own
