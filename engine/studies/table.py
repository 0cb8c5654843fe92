"""A paper's table: our figures, and the published ones where the two compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from engine.data.options import DATA_KEYS
from engine.evaluation.metrics import all_metrics
from engine.scenario.protocol import Protocol
from engine.studies.experiment import Condition, Experiment, Outcomes, Request, variant, variants
from engine.studies.findings import Findings, Rows, Sheet

_SAME_DATA = {"ogbn-arxiv": "arxiv"}
_CHANGE_THE_PROBLEM = {"protocol", *Protocol.model_fields, *DATA_KEYS} - {"views"}


class Line(NamedTuple):
    options: dict[str, Any]
    published: list[str | None]
    """For each data set, its figure in each view or of each metric."""


def line(method: str, published: str, **options: Any) -> Line:
    """`published` is the paper's row, with | between its figures and - where it has none."""
    figures = [figure.strip() for figure in published.split("|")]
    return Line({"method": method, **options}, [None if f == "-" else f for f in figures])


@dataclass(frozen=True, kw_only=True)
class Table(Experiment):
    """Its columns are the data sets; or, with several views or metrics, those of each data set."""

    lines: Sequence[Line]
    metrics: Sequence[str]
    views: Sequence[str] = ()
    options_on: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further options by data set, so that another table can reuse the runs."""
    notes: Sequence[str] = ()
    axes: tuple[str, ...] = ("method", "dataset")

    def conditions(self, request: Request) -> list[Condition]:
        hop_views = {"views": [v for v in self.views if v.endswith("-hop")]} if self.views else {}
        return [
            Condition(
                {**row.options, "dataset": dataset, **self.options_on.get(dataset, hop_views)},
                row.row,
                dataset,
            )
            for dataset in map(str, request.grid["dataset"])
            for row in variants(request, (line.options for line in self.lines))
        ]

    def analyse(self, request: Request, outcomes: Outcomes) -> Findings:
        metrics = [all_metrics()[name] for name in self.metrics]
        parts = [(metric, view) for metric in metrics for view in self.views or [""]]
        changed = sorted(
            key
            for key in request.asked.keys() & _CHANGE_THE_PROBLEM
            if request.asked[key] != self.defaults.get(key)
        )
        published = {} if changed else self.published(len(parts))
        names = _short_names([condition.column for condition in outcomes])
        sheets: dict[str, Rows] = {}
        for condition, group in outcomes.items():
            row, dataset = condition.row, condition.column
            figures = published.get((row, _SAME_DATA.get(dataset, dataset)), [None] * len(parts))
            title = " and ".join(metric.heading for metric in metrics)
            title += f" on {names[dataset]}" if len(parts) > 1 else ""
            cells = sheets.setdefault(title, {}).setdefault(row, {})
            for (metric, view), figure in zip(parts, figures, strict=True):
                column = (view or metric.heading) if len(parts) > 1 else names[dataset]
                sample = replace(group, view=view or group.view).sample(metric)
                cells[column] = replace(sample, published=figure)
        left_out = f"The published figures are left out, as you set {', '.join(changed)}."
        notes = [*self.notes, left_out] if changed else self.notes
        return Findings([Sheet(title, rows) for title, rows in sheets.items()], notes=notes)

    def published(self, parts: int) -> dict[tuple[str, str], list[str | None]]:
        """By row and data set."""
        return {
            (variant(**line.options).row, dataset): line.published[i * parts : (i + 1) * parts]
            for line in self.lines
            for i, dataset in enumerate(self.defaults["dataset"])
        }


def _short_names(datasets: list[str]) -> dict[str, str]:
    """Files without their folders, unless that makes two alike."""
    short = {dataset: dataset.rpartition("/")[2] for dataset in datasets}
    return short if len(set(short.values())) == len(short) else {name: name for name in short}
