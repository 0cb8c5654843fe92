"""Queue an experiment file's searches and runs, and wait for them."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from engine.config.run import RunConfig
from engine.data.graph import Dataset
from engine.errors import UsageError, has_diverged
from engine.scenario.protocol import PUBLIC
from engine.studies.paper.layout import listed
from engine.studies.paper.reading import Cell, Paper, Tuning
from engine.studies.search_space import Point
from engine.training.inputs import Datasets
from ngil_tui.analysis.report import Report, load_reports
from ngil_tui.common.text import counted, short_name
from ngil_tui.experiments.running import wait_for
from ngil_tui.experiments.search import Search, Trial, objective
from ngil_tui.jobs import control
from ngil_tui.jobs.planning import Labels, plan_runs
from store import table_rows
from store.database import Store
from store.table_rows import TableRow
from store.tables import Run


@dataclass(eq=False)
class CellSearch:
    """One search of a cell, with the trials that have ended."""

    cell: Cell
    tuning: Tuning
    search: Search
    trials: list[Trial] = field(default_factory=list)

    @property
    def best(self) -> Point | None:
        """The options of the best trial so far, or None if none has finished."""
        best = self.search.best(self.trials)
        return best.point if best else None


class PaperRuns:
    """The runs of `paper` in `store`. Building it checks every cell against its graph."""

    def __init__(
        self, paper: Paper, store: Store, datasets: Datasets, cells: Sequence[Cell] | None = None
    ) -> None:
        """`cells` limits it to some of the paper's."""
        self.paper, self.store, self.datasets = paper, store, datasets
        self.cells = paper.cells if cells is None else cells
        with paper.naming():
            self.metric = objective(paper.settings.tune_metric)
        self.planned: dict[Cell, list[Run]] = {}
        self.searches: list[CellSearch] = []
        self._of_one_split: set[Cell] = set()
        for cell in sorted(self.cells, key=lambda cell: cell.dataset):
            with paper.naming(f"row {cell.label}, on {short_name(cell.dataset)}"):
                self.planned[cell] = self.plan(cell, cell.configs)
                config = cell.configs[0]
                if config.protocol.split == PUBLIC and _has_one_split(datasets.load(config)):
                    self._of_one_split.add(cell)
                for tuning in cell.tunings:
                    search = Search(
                        store, tuning.space, datasets, self._labels(cell, "-tuning"), self.metric
                    )
                    search.check_validation(cell.configs)
                    self.searches.append(CellSearch(cell, tuning, search))
        self.run_ids: dict[Cell, list[int]] = {cell: [] for cell in self.cells}
        self.queued = 0
        """How many runs were queued or resumed, and not merely found."""
        self.on_added: Callable[[Sequence[control.Added]], None] = lambda _: None

    def _labels(self, cell: Cell, suffix: str = "") -> Labels:
        settings = self.paper.settings
        tags = [self.paper.name + suffix, *listed(settings.tags), *listed(cell.row.tags)]
        return Labels(None, tags, settings.note if cell.row.note is None else cell.row.note)

    def plan(self, cell: Cell, configs: Sequence[RunConfig]) -> list[Run]:
        """Return an unsaved run for each of the cell's `configs`."""
        return plan_runs(
            configs, self.datasets, self._labels(cell, "" if cell.row.in_table else "-figures")
        )

    @property
    def trials_done(self) -> int:
        """The number of trials that have ended."""
        return sum(len(each.trials) for each in self.searches)

    @property
    def trials_planned(self) -> int:
        """The number of trials of all searches."""
        return sum(map(self.trials_of, self.searches))

    def trials_of(self, each: CellSearch) -> int:
        """Return how many trials a search gets: `trials`, or all points of a smaller space."""
        most = self.paper.settings.trials
        return len(each.tuning.space.every_point(most) or range(most))

    def train(self, progress: Callable[[], None]) -> None:
        """Run the searches side by side, and then their winners, until all runs have ended."""
        for cell in self.cells:
            if not cell.tunings:
                self._queue(cell, self.planned[cell])
        going: dict[CellSearch, Iterator[Trial]] = {}
        for each in self.searches:
            each.search.on_added, each.search.on_waiting = self._count, lambda _: progress()
            going[each] = each.search.trials(self.paper.settings.trials)
        while going:
            for each, trials in list(going.items()):
                if trial := next(trials, None):
                    each.trials.append(trial)
                    if trial.status == "cancelled":
                        raise UsageError("A trial was cancelled. Repeat the command to go on.")
                else:
                    del going[each]
                    if (best := each.best) is not None:
                        self._queue(
                            each.cell,
                            self.plan(each.cell, each.cell.configs_with(each.tuning, best)),
                        )
                progress()
        self._label_runs()
        wait_for(self.store, self.all_ids, lambda _: progress())

    def _count(self, added: Sequence[control.Added]) -> None:
        self.queued += len({each.run.id for each in added if each.is_new})
        self.on_added(added)

    def _queue(self, cell: Cell, runs: Sequence[Run]) -> None:
        self._count(added := control.complete(self.store, runs, has_diverged))
        self.run_ids[cell] += [each.run.id for each in added]

    @property
    def all_ids(self) -> list[int]:
        """The ids of the cells' runs so far, without the trials."""
        return list(dict.fromkeys(run for ids in self.run_ids.values() for run in ids))

    def _rows(self, cells: Sequence[Cell]) -> dict[int, list[TableRow]]:
        rows: dict[int, list[TableRow]] = {}
        path = str(self.paper.path.resolve()).encode(errors="replace")
        key, tag, note = hashlib.sha256(path).hexdigest()[:16], self.paper.name, self.tuning_note
        for place, cell in enumerate(cells):
            row = TableRow(
                experiment=key, tag=tag, place=place, label=cell.label, swept=cell.swept, note=note
            )
            row["is_baseline"] = cell.label == self.paper.settings.against
            for run_id in self.run_ids[cell]:
                rows.setdefault(run_id, []).append(row)
        return rows

    def _label_runs(self) -> None:
        """Record the table's rows in the store, so that `compare` and `export` show them."""
        if rows := self._rows([cell for cell in self.cells if cell.row.in_table]):
            first = next(iter(rows.values()))[0]
            with self.store.writing() as session:
                table_rows.assign(session, first["experiment"], first["tag"], rows)

    def reports(self, cells: Sequence[Cell]) -> list[Report]:
        """Return the runs of `cells` so far, labelled as if those were the whole table."""
        rows = self._rows(cells)
        reports = load_reports(self.store, list(rows))
        for report in reports:
            report.run.table_rows = list(map(dict, rows[report.run.id]))
        return reports

    @property
    def tuning_note(self) -> str:
        """The caption's sentences on how the options were chosen."""
        settings = self.paper.settings
        if not self.searches:
            return settings.tuning_note
        labels = list(dict.fromkeys(each.cell.label for each in self.searches))
        named = (
            "Every row"
            if labels == self.paper.labels
            else f"Each of the tuned rows ({'; '.join(labels)})"
        )
        is_short = any(self.trials_of(each) < settings.trials for each in self.searches)
        trials = (
            counted(settings.trials, "trial")
            + ", or its whole space if that is smaller," * is_short
        )
        seeds = sorted({seed for each in self.searches for seed in each.tuning.space.fixed["seed"]})
        if settings.tune_seeds == "each":
            where = "for each seed apart"
        else:
            where = f"on seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
        note = f"{named} got {trials} on each data set, ranked by {self.metric.label} {where}."
        if settings.tune_seeds != "each" and any(map(self._shares_nodes, self.searches)):
            note += " One seed's validation nodes may be another's test nodes."
        return f"{note} {settings.tuning_note}".strip()

    def _shares_nodes(self, each: CellSearch) -> bool:
        """Return whether a search serves a seed whose split differs from one that it tunes on."""
        return (
            each.cell not in self._of_one_split
            and len({*each.tuning.serves, *each.tuning.space.fixed["seed"]}) > 1
        )


def _has_one_split(dataset: Dataset) -> bool:
    return dataset.masks is not None and len(dataset.masks) == 1
