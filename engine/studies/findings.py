"""What an experiment found, as tables and plots that know nothing of how they are drawn."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from engine.evaluation.metrics import Matrix, Score


@dataclass(frozen=True)
class Cell:
    """One quantity over the seeds."""

    by_seed: dict[int, float]
    published: str | None = None
    """As the paper prints it: `55.02 ± 2.01`, or `18.7`."""

    @classmethod
    def of(cls, values: Iterable[tuple[int, Score]], published: str | None = None) -> "Cell":
        return cls({seed: value for seed, value in values if value is not None}, published)

    @property
    def mean(self) -> Score:
        return statistics.fmean(self.by_seed.values()) if self.by_seed else None

    @property
    def sd(self) -> Score:
        return statistics.stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None

    def as_json(self) -> dict[str, Any]:
        ours = {"mean": self.mean, "sd": self.sd, "n": len(self.by_seed), "by_seed": self.by_seed}
        if self.published is None:
            return ours
        mean, _, sd = self.published.partition("±")
        return ours | {"published": {"mean": float(mean), "sd": float(sd) if sd else None}}


Rows = dict[str, dict[str, Cell]]
"""Cells by row and column."""


@dataclass(frozen=True)
class Sheet:
    title: str
    rows: Rows
    corner: str = "method"
    """What the rows are."""
    decimals: int = 1

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))


@dataclass(frozen=True)
class Curves:
    """Each row is a curve. The columns are evenly spaced, in the order given."""

    title: str
    x_label: str
    y_label: str
    rows: Rows

    @property
    def ticks(self) -> list[str]:
        return list(dict.fromkeys(tick for row in self.rows.values() for tick in row))


@dataclass(frozen=True)
class Findings:
    sheets: Sequence[Sheet]
    curves: Sequence[Curves] = ()
    forgetting: dict[str, Matrix] = field(default_factory=dict)
    """Matrices of r[i][j] − r[j][j], as means over the seeds."""
    notes: Sequence[str] = ()

    def as_json(self) -> dict[str, Any]:
        return {
            "tables": [{"title": s.title, "rows": _rows_json(s.rows)} for s in self.sheets],
            "plots": [
                {"title": c.title, "x": c.x_label, "y": c.y_label, "rows": _rows_json(c.rows)}
                for c in self.curves
            ],
            "forgetting": self.forgetting,
            "notes": list(self.notes),
        }


def _rows_json(rows: Rows) -> dict[str, Any]:
    return {name: {key: cell.as_json() for key, cell in row.items()} for name, row in rows.items()}
