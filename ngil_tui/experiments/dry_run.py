"""What an experiment would still run, and roughly how long that takes. It stores nothing."""

import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any

from engine.config.run import RunConfig
from engine.data.datasets.named import SOURCES
from engine.data.sources import prepared_folder
from engine.errors import Cancelled, EngineError
from engine.events import Event, Progressed, Started, TaskFinished
from engine.studies.experiment import Cell, Experiment
from engine.studies.tuning import Tuning, tunings_of
from engine.trained.continuation import runner_for
from engine.training.inputs import Datasets
from ngil_tui.analysis.report import load_reports
from ngil_tui.experiments.runner import ExperimentRuns
from ngil_tui.experiments.search import Search
from ngil_tui.jobs import control
from store.database import Store
from store.references import label
from store.tables import Run, Status

_SAMPLE_SECONDS = 1.0
_ENDED = (Status.DONE, Status.FAILED)


@dataclass
class Outlook:
    """How many of a cell's runs are stored and how many are missing, its trials included."""

    cell: Cell
    trials: int
    stored: int
    missing: int
    equal: Sequence[Run | None]
    """For each config of a cell that does not tune, the stored run that it would use."""
    seconds: float | None = None
    """The time that the missing runs take, one after another, or None if it is not known."""

    def as_json(self) -> dict[str, Any]:
        """Return the numbers with the cell's label, data set and swept options."""
        numbers = ("trials", "stored", "missing", "seconds")
        return self.cell.as_json() | {key: getattr(self, key) for key in numbers}

    def runs_as_json(self) -> list[dict[str, Any]]:
        """Return each config, with the id and the status of its stored run."""
        return [
            {"id": run and label(run.id), "status": run and run.status, "config": config.flat()}
            for config, run in zip(self.cell.configs, self.equal, strict=True)
        ]


def outlooks(
    experiment: Experiment, store: Store, datasets: Datasets, *, timed: bool = True
) -> list[Outlook]:
    """Return the outlook of each cell. A graph that must be downloaded has no stored run.

    If `timed`, a row with no finished run on a data set is trained for a second, to time it.
    """
    local = copy(experiment)
    local.cells = [cell for cell in experiment.cells if _needs_no_download(cell.dataset)]
    runs, settings = ExperimentRuns(local, store, datasets), experiment.settings
    found, sampled = [], dict[tuple[str, str], float | None]()
    replayed = {search: _replay(runs, search) for search in runs.searches}
    for cell in experiment.cells:
        equal: list[Run | None] = [None] * len(cell.configs)
        if cell in runs.planned and not cell.chosen_keys:
            equal = _equal(runs, runs.planned[cell])
        searches = [search for search in runs.searches if search.cell is cell]
        tunings = [search.tuning for search in searches]
        if cell.space and cell not in runs.planned:
            # No data set that ngil downloads has more than one split of its own.
            with experiment.naming():
                tunings = tunings_of(cell.space, settings, lambda _: 1)
        stored = [*equal, *(run for search in searches for run in replayed[search])]
        for search in runs.searches:
            if search.cell in (cell, cell.source) and not search.pending:
                stored += _equal(runs, runs.plan(cell, search.served_configs(cell)))
        ended = {run.id: run for run in stored if run and run.status in _ENDED}.values()
        trials = sum(tuning.space.size(settings.trials) for tuning in tunings)
        missing = _run_count(cell, tunings, settings.trials) - len(ended)
        found.append(outlook := Outlook(cell, trials, len(ended), missing, equal))
        if not missing:
            outlook.seconds = 0.0
        elif times := [run.seconds for run in ended if run.status == Status.DONE]:
            outlook.seconds = missing * statistics.fmean(times)
        elif timed and cell in runs.planned:
            if (key := (cell.label, cell.dataset)) not in sampled:
                sampled[key] = _sampled_seconds(cell.configs[0], datasets)
            if seconds := sampled[key]:
                outlook.seconds = missing * seconds
    return found


def _run_count(cell: Cell, tunings: Sequence[Tuning], trials: int) -> int:
    """Return the number of a cell's runs with its trials'. A winner may be one of those already."""
    spaces = [tuning.space for tuning in tunings]
    tried = [(c.run.seed, c.protocol) for space in spaces for c in space.first_configs]
    others = sum((config.run.seed, config.protocol) not in tried for config in cell.configs)
    return others + sum(space.size(trials) * len(space.seeds) for space in spaces)


def _needs_no_download(dataset: str) -> bool:
    is_remote = dataset in SOURCES and SOURCES[dataset].remote
    return not is_remote or prepared_folder(dataset).exists()


def _equal(runs: ExperimentRuns, planned: Sequence[Run]) -> list[Run | None]:
    with runs.store.reading() as session:
        return control.reusable(session, planned, runs.is_final)


def _replay(runs: ExperimentRuns, search: Search) -> list[Run | None]:
    """Follow a search as far as its trials have ended. Return their runs."""
    found: list[Run | None] = []
    while True:
        for trial in search.propose():
            found += (equal := _equal(runs, runs.plan(search.cell, trial.configs)))
            trial.run_ids = [run.id for run in equal if run and run.status in _ENDED]
        if not search.pending or len((oldest := search.pending[0]).run_ids) < len(oldest.configs):
            return found
        search.finish(load_reports(runs.store, oldest.run_ids))


def _sampled_seconds(config: RunConfig, datasets: Datasets) -> float | None:
    """Train for about a second, and scale that time by the share of the run that it covered."""
    share = {"tasks": 1.0, "done": 0.0}

    def note(event: Event) -> None:
        match event:
            case Started():
                share["tasks"] = len(event.tasks)
            case Progressed():
                share["done"] = event.task + event.step / event.steps
            case TaskFinished():
                share["done"] = event.task + 1

    runner, start = runner_for(config, datasets.load(config)), time.monotonic()
    with suppress(Cancelled, EngineError):
        runner.run(note, lambda: bool(share["done"]) and time.monotonic() > start + _SAMPLE_SECONDS)
    return (time.monotonic() - start) * share["tasks"] / share["done"] if share["done"] else None
