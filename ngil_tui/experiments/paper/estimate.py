"""What an experiment file would still run, and roughly how long that takes. It stores nothing."""

import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engine.config.run import RunConfig
from engine.errors import Cancelled, EngineError, has_diverged
from engine.events import Event, Progressed, Started, TaskFinished
from engine.studies.paper.reading import Cell, Paper
from engine.training.inputs import Datasets
from engine.training.runner import Runner
from ngil_tui.experiments.paper.chosen import check_inputs
from ngil_tui.experiments.paper.running import CellSearch, PaperRuns
from ngil_tui.experiments.running import needs_no_download
from ngil_tui.jobs import control
from store.database import Store
from store.tables import Run, Status

_SAMPLE_SECONDS = 1.0
_ENDED = (Status.DONE, Status.FAILED)


@dataclass
class Outlook:
    """How many of a cell's runs are stored and how many are missing, its trials included."""

    cell: Cell
    trials: int = 0
    stored: int = 0
    missing: int = 0
    seconds: float | None = None
    """The time that the missing runs take, one after another, or None if it is not known."""

    def as_json(self) -> dict[str, Any]:
        """Return the numbers with the cell's label, data set and swept options."""
        cell = {"label": self.cell.label, "dataset": self.cell.dataset, "swept": self.cell.swept}
        return cell | {key: value for key, value in vars(self).items() if key != "cell"}


class _Missing(Exception):
    """A search has reached a trial that is not in the store, so its later trials are unknown."""


def outlooks(paper: Paper, store: Store, datasets: Datasets) -> list[Outlook]:
    """Return the outlook of each cell. A graph that must be downloaded has no stored run."""
    local = [cell for cell in paper.cells if needs_no_download(cell.dataset)]
    check_inputs(runs := PaperRuns(paper, store, datasets, local))
    found, sampled = [], dict[tuple[str, str], float | None]()
    for cell in paper.cells:
        outlook, total, ended = Outlook(cell), len(cell.configs), list[Run]()
        for tuning in cell.tunings:
            trials = len(
                tuning.space.every_point(paper.settings.trials) or range(paper.settings.trials)
            )
            outlook.trials += trials
            total += trials * len(tuning.space.fixed["seed"])
        if cell in local and not cell.tunings:
            ended = _ended(store, runs.planned[cell])
        for each in (each for each in runs.searches if each.cell is cell):
            ended += _replay(runs, each)
        outlook.stored, outlook.missing = len(ended), total - len(ended)
        times = [run.seconds for run in ended if run.status == Status.DONE]
        if cell in local and outlook.missing and not times:
            if (key := (cell.label, cell.dataset)) not in sampled:
                sampled[key] = _sampled_seconds(cell.configs[0], datasets)
            times = list(filter(None, [sampled[key]]))
        outlook.seconds = (
            outlook.missing * statistics.fmean(times or [0])
            if times or not outlook.missing
            else None
        )
        found.append(outlook)
    return found


def _ended(store: Store, planned: Sequence[Run]) -> list[Run]:
    with store.reading() as session:
        equal = control.reusable(session, planned, has_diverged)
    return [run for run in equal if run and run.status in _ENDED]


def _replay(runs: PaperRuns, each: CellSearch) -> list[Run]:
    """Follow a search as far as its trials are stored. Return those runs, and its winner's."""
    ended: list[Run] = []

    def find(planned: list[Run]) -> list[control.Added]:
        ended.extend(found := _ended(runs.store, planned))
        if len(found) < len(planned):
            raise _Missing
        return [control.Added(run, False) for run in found]

    each.search.add = find
    with suppress(_Missing):
        each.trials = list(each.search.trials(runs.paper.settings.trials))
        if (best := each.best) is not None:
            find(runs.plan(each.cell, each.cell.configs_with(each.tuning, best)))
    return ended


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

    runner, start = Runner(config, datasets.load(config)), time.monotonic()
    with suppress(Cancelled, EngineError):
        runner.run(note, lambda: bool(share["done"]) and time.monotonic() > start + _SAMPLE_SECONDS)
    return (time.monotonic() - start) * share["tasks"] / share["done"] if share["done"] else None
