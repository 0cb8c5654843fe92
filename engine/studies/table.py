"""A table of a paper, with measured scores beside the published ones if they are comparable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from engine.config.resolution import keys_of
from engine.data.options import DATA_KEYS
from engine.evaluation.metrics import all_metrics
from engine.scenario.protocol import Protocol
from engine.studies.experiment import SCENARIO_KEYS, Condition, Experiment, Outcomes, Request
from engine.studies.findings import Findings, Rows, Sheet

_SAME_DATA = {"ogbn-arxiv": "arxiv"}
_CHANGE_THE_PROBLEM = {"protocol", "recipe", *Protocol.model_fields, *DATA_KEYS} - {"views"}


@dataclass(frozen=True, kw_only=True)
class Table(Experiment):
    """A table with a column for each data set.

    With several views or metrics, each data set gets its own table.
    """

    published: Mapping[str, str]
    """The paper's figures by row, with | between them and - where it has none. They are ordered by
    data set, then by metric and view."""
    metrics: Sequence[str]
    views: Sequence[str] = ()
    options_on: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further options by data set, so that another table can reuse the runs."""
    memory_on: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """The paper's `budget` by row and data set. The user's own takes its place."""
    notes: Sequence[str] = ()
    axes: tuple[str, ...] = ("method", "dataset")

    def conditions(self, request: Request) -> list[Condition]:
        hop_views = {"views": [v for v in self.views if v.endswith("-hop")]} if self.views else {}
        return [
            Condition(
                {
                    **row.options,
                    **self._memory(request, row.row, dataset),
                    **self.options_on.get(dataset, hop_views),
                    "dataset": dataset,
                },
                row.row,
                dataset,
            )
            for dataset in map(str, request.grid["dataset"])
            for row in _with_asked_values(request.rows(self.published), request)
        ]

    def _memory(self, request: Request, row: str, dataset: str) -> dict[str, int]:
        budget = self.memory_on.get((row, _SAME_DATA.get(dataset, dataset)))
        return {"budget": budget} if budget and "budget" not in request.asked else {}

    def analyse(self, request: Request, outcomes: Outcomes) -> Findings:
        metrics = [all_metrics()[name] for name in self.metrics]
        parts = [(metric, view) for metric in metrics for view in self.views or [""]]
        changed = sorted(
            key
            for key in request.asked.keys() & _CHANGE_THE_PROBLEM
            if request.asked[key] != self.defaults.get(key)
        )
        published = {} if changed else self._published_cells()
        names = _short_names([condition.column for condition in outcomes])
        sheets: dict[str, Rows] = {}
        for condition, group in outcomes.items():
            row, dataset = condition.row, condition.column
            title = " and ".join(metric.heading for metric in metrics)
            title += f" on {names[dataset]}" if len(parts) > 1 else ""
            cells = sheets.setdefault(title, {}).setdefault(row, {})
            for metric, view in parts:
                column = (view or metric.heading) if len(parts) > 1 else names[dataset]
                sample = replace(group, view=view or group.view).sample(metric)
                figure = published.get((row, _SAME_DATA.get(dataset, dataset), metric.name, view))
                cells[column] = replace(sample, published=figure)
        left_out = f"The published figures are left out, as you set {', '.join(changed)}."
        notes = [*self.notes, left_out] if changed else self.notes
        return Findings([Sheet(title, rows) for title, rows in sheets.items()], notes=notes)

    def _published_cells(self) -> dict[tuple[str, ...], str]:
        """Return each published figure by row, data set, metric and view."""
        columns = list(product(self.defaults["dataset"], self.metrics, self.views or [""]))
        return {
            (Condition.of(*row.split()).row, *column): figure
            for row, figures in self.published.items()
            for column, figure in zip(columns, figures.split(" | "), strict=True)
            if figure != "-"
        }


def _with_asked_values(conditions: list[Condition], request: Request) -> list[Condition]:
    """Keep the rows with the user's value of an option that all rows which have it set."""
    for key in request.asked.keys() - SCENARIO_KEYS - {"method"}:
        having = [c for c in conditions if key in keys_of(c.options["method"])]
        wanted = [c for c in having if repr(c.options.get(key)) in map(repr, request.asked[key])]
        if wanted and all(key in c.options for c in having):
            conditions = [c for c in conditions if c in wanted or c not in having]
    return conditions


def _short_names(datasets: list[str]) -> dict[str, str]:
    """Return each data set's name without its folder, or the full paths if two names are equal."""
    short = {dataset: dataset.rpartition("/")[2] for dataset in datasets}
    return short if len(set(short.values())) == len(short) else {name: name for name in short}
