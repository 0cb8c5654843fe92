"""Read an experiment file into its cells, and check every one before anything runs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engine.config.files import beside, read_toml
from engine.config.grid import MOST_RUNS, Grid, expand
from engine.config.resolution import keys_of, overlay, refuse_key, resolve_stored, unused_keys
from engine.config.run import RunConfig
from engine.data.options import DATA_KEYS
from engine.errors import UsageError, unknown
from engine.scenario.protocol import PUBLIC
from engine.studies.paper.layout import FigureRequest, ListedRuns, RowSettings, Settings, listed
from engine.studies.paper.values import as_grid, seeds_of
from engine.studies.search_space import Point, SearchSpace, usual_search

_DEFAULTS: Grid = {"dataset": ["digits"], "seed": [0, 1, 2, 3, 4]}


@dataclass(frozen=True, eq=False)
class Tuning:
    """One search, and the seeds that are then trained with its best options."""

    space: SearchSpace
    serves: list[int]


@dataclass(frozen=True, eq=False)
class Cell:
    """One row on one data set, with one value of each option that the row sweeps."""

    label: str
    row: RowSettings
    swept: dict[str, Any]
    configs: list[RunConfig]
    """One for each seed. Those of a cell that tunes lack the chosen values."""
    options: Grid = field(default_factory=dict)
    tunings: Sequence[Tuning] = ()

    @property
    def dataset(self) -> str:
        """The data set's name or path."""
        return self.configs[0].run.dataset

    def configs_with(self, tuning: Tuning, best: Point) -> list[RunConfig]:
        """Return the configs of the seeds that `tuning` serves, with its `best` options."""
        return expand(self.options, {k: [v] for k, v in best.items()}, {"seed": tuning.serves})


class Paper:
    """An experiment file: its `settings`, `figures` and `cells`, in the file's order."""

    def __init__(self, path: Path) -> None:
        self.path, content = path, read_toml(path)
        rows, self._tune = content.pop("rows", None), content.pop("tune", False)
        if not (rows and isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise UsageError(
                f"{path} has no rows. Give each a line [[rows]], and then its method. "
                "`ngil experiment --new FILE` writes an example."
            )
        with self.naming():
            self.settings = Settings.pick(content)
            self._top = {k: v for k, v in content.items() if k not in Settings.model_fields}
            self._unused = {key.replace("-", "_") for key in self._top} - {"grid", "seeds"}
            self._unused |= {*self._tune} if isinstance(self._tune, dict) else set()
            self.figures = list(map(_figure, self.settings.figures))
        self.cells: list[Cell] = []
        for number, row in enumerate(rows, 1):
            with self.naming(f"row {number}" + (f" ({row['label']})" if "label" in row else "")):
                self.cells += self._cells(row)
        with self.naming():
            self._check_together()

    @contextmanager
    def naming(self, place: str = "") -> Iterator[None]:
        """Add the file, and the `place` in it, to the message of a `UsageError`."""
        try:
            yield
        except UsageError as error:
            raise UsageError(f"In {self.path}{', ' * bool(place)}{place}: {error}") from None

    @property
    def name(self) -> str:
        """The tag of the table's runs."""
        return self.settings.name or self.path.stem

    @property
    def labels(self) -> list[str]:
        """The rows' labels, in order."""
        return list(dict.fromkeys(cell.label for cell in self.cells))

    def _cells(self, given: dict[str, Any]) -> list[Cell]:
        row = RowSettings.pick(given)
        own = {k: v for k, v in given.items() if k not in (*RowSettings.model_fields, "tune")}
        if misplaced := own.keys() & Settings.model_fields.keys():
            raise UsageError(
                f"{min(misplaced)} holds for all rows. Move it above the first [[rows]]."
            )
        if row.runs:
            if extra := [*own, *given.keys() & {"tune"}]:
                raise UsageError(
                    f"It lists its runs in full, so {extra[0]} has no place. Remove it."
                )
            return self._listed_cells(row)
        named = {key: value for key, value in (self._top | own).items() if key == "method"}
        methods = as_grid(self.path, named).get("method", [])
        if len(methods) != 1 or not isinstance(methods[0], str):
            raise UsageError('Give it one method, as in method = "regnn".')
        label = self._new_label(row.label or Path(methods[0]).name)

        accepted, fixed = keys_of(methods[0]) | DATA_KEYS, as_grid(self.path, own, methods[0])
        if foreign := fixed.keys() - accepted:
            raise refuse_key(min(foreign), methods)
        tuned = self._tuned(given.get("tune"), fixed, methods[0])
        shared = {
            k: v for k, v in as_grid(self.path, self._top, methods[0]).items() if k in accepted
        }
        self._unused -= shared.keys() & (fixed.keys() | tuned.keys())
        grid = overlay(_DEFAULTS | {k: v for k, v in shared.items() if k not in tuned}, fixed)
        if given.get("tune", self._tune) is True:
            tuned = usual_search({key: values[:1] for key, values in grid.items()})
        axes = [key for key in grid if len(grid[key]) > 1 and key not in ("seed", "dataset")]
        if math.prod(map(len, grid.values())) > MOST_RUNS:
            raise UsageError(f"It has over {MOST_RUNS:,} runs, which is the limit.")

        cells, used = dict[str, Cell](), set[str]()
        for *values, dataset in itertools.product(*(grid[key] for key in (*axes, "dataset"))):
            swept = dict(zip(axes, values, strict=True))
            options = grid | {key: [v] for key, v in swept.items()} | {"dataset": [dataset]}
            idle = unused_keys({key: each[0] for key, each in options.items()})
            options = {key: each for key, each in options.items() if key not in idle}
            used |= options.keys()
            swept = {key: value for key, value in swept.items() if key not in idle}
            configs = expand(options)
            tunings = self._tunings(options, tuned, configs)
            cells[repr(options)] = Cell(label, row, swept, configs, options, tunings)
        if idle := fixed.keys() - used:
            raise UsageError(f"{min(idle)} does not apply to its data sets or setting. Remove it.")
        self._unused -= used | tuned.keys()
        return list(cells.values())

    def _new_label(self, label: str) -> str:
        if label in self.labels:
            raise UsageError(f"An earlier row is also called {label!r}. Give it another label.")
        return label

    def _tuned(self, own: Any, fixed: Grid, method: str) -> Grid:
        """Return the ranges and choices of a row, whose own `tune` replaces the file's."""
        tune = self._tune if own is None else own
        if isinstance(tune, bool):
            return {}
        if not isinstance(tune, dict):
            raise UsageError('tune must be true, false, or a table, as in { lr = "0.001..0.1" }.')
        grid = as_grid(self.path, tune, method)
        if own is None:
            return {k: v for k, v in grid.items() if k in keys_of(method) and k not in fixed}
        if twice := grid.keys() & fixed.keys():
            raise UsageError(f"{min(twice)} is both set and tuned. Keep one.")
        return grid

    def _tunings(self, options: Grid, tuned: Grid, configs: list[RunConfig]) -> list[Tuning]:
        if not tuned:
            return []
        if wrong := tuned.keys() & {"method", "dataset", "seed"}:
            raise UsageError(f"{min(wrong)} cannot be tuned. Give the row options of its method.")
        seeds, asked = options["seed"], self.settings.tune_seeds
        if asked == "each":
            pairs = [([seed], [seed]) for seed in seeds]
        else:
            pairs = [(seeds[:1] if asked == "first" else seeds_of(asked), seeds)]
        # A class's test nodes arrive with it, so their labels would shape the training graphs.
        hidden = {"hide_test_labels": [True]} if configs[0].protocol.split == PUBLIC else {}
        return [
            Tuning(SearchSpace(options | tuned | hidden | {"seed": tuning}), serves)
            for tuning, serves in pairs
        ]

    def _listed_cells(self, row: RowSettings) -> list[Cell]:
        """Return the cells of a row that lists complete configs, as `chosen.toml` does."""
        label, cells = self._new_label(row.label or ""), dict[str, Cell]()
        for entry in map(ListedRuns.pick, row.runs):
            seeds, swept = seeds_of(entry.seeds), entry.swept
            values = dict.fromkeys(entry.unset) | entry.options | entry.tuned
            values |= {"method": entry.method, "dataset": entry.dataset}
            values |= {key: beside(self.path, values[key]) for key in ("method", "dataset")}
            point = {key: values.get(key) for key in swept}
            cell = cells.setdefault(repr([point, values["dataset"]]), Cell(label, row, point, []))
            cell.configs.extend(resolve_stored(values | {"seed": seed}) for seed in seeds)
        return list(cells.values())

    def _check_together(self) -> None:
        if key := min(self._unused, default=None):
            methods = list(dict.fromkeys(cell.configs[0].run.method for cell in self.cells))
            if any(key in keys_of(method) for method in methods) or key in DATA_KEYS:
                raise UsageError(f"{key} applies to none of the rows. Remove it.")
            known = {*Settings.model_fields, "seeds", "tune"}.union(*map(keys_of, methods))
            raise UsageError(unknown("key", key, known, "`ngil methods NAME` lists a method's"))
        if not any(cell.row.in_table for cell in self.cells):
            raise UsageError("Every row has in_table = false, so there is no table.")
        in_table = [cell.label for cell in self.cells if cell.row.in_table]
        wanted = [(self.settings.against, in_table)] if self.settings.against else []
        wanted += [(label, self.labels) for f in self.figures for label in listed(f.rows)]
        for label, labels in wanted:
            if label not in labels:
                raise UsageError(unknown("row", label, set(labels)))
        keys = {key for cell in self.cells for key in cell.configs[0].flat()}
        for key in filter(
            None, (self.settings.across, *(figure.across for figure in self.figures))
        ):
            if key not in keys:
                raise UsageError(unknown("option", key, keys))


def _figure(given: str | Mapping[str, Any]) -> FigureRequest:
    values = {"kind": given} if isinstance(given, str) else given
    if foreign := values.keys() - FigureRequest.model_fields.keys():
        raise UsageError(unknown("key of a figure", min(foreign), FigureRequest.model_fields))
    return FigureRequest.pick(values)
