"""The finished seeds of one experiment, and their means."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from engine.evaluation.metrics import Matrix, Metrics
from ngil_tui.analysis.groups import spread_of
from ngil_tui.analysis.measures import COSTS, SCORES, Measure
from ngil_tui.analysis.report import Report
from store.tables import Run

Spread = tuple[float | None, float | None]


@dataclass(eq=False)
class Group:
    reports: list[Report]
    """One for each seed."""
    view: str | None
    label: str = ""

    @property
    def run(self) -> Run:
        """Stands for all of them in what they share."""
        return self.reports[0].run

    @property
    def title(self) -> str:
        return self.label + "†" * self.run.upper_bound

    @property
    def seeds(self) -> list[int]:
        return [report.run.config["seed"] for report in self.reports]

    @cached_property
    def _final(self) -> list[dict[str, Any]]:
        return [
            vars(report.metrics(self.view))
            | {"state_bytes": last.model_bytes + last.memory_bytes, "seconds": report.run.seconds}
            for report in self.reports
            for last in report.results[-1:]
        ]

    @cached_property
    def _histories(self) -> list[list[Metrics]]:
        return [report.history(self.view) for report in self.reports]

    def by_seed(self, measure: Measure) -> dict[int, float]:
        values = zip(self.seeds, (final[measure.key] for final in self._final), strict=True)
        return {seed: value for seed, value in values if value is not None}

    def spread(self, measure: Measure) -> Spread:
        return spread_of(self.by_seed(measure).values())

    def curve(self, measure: Measure) -> list[tuple[int, float, float]]:
        """The task, and the mean and the deviation after it."""
        spreads = (
            spread_of(getattr(metrics, measure.key) for metrics in seeds)
            for seeds in zip(*self._histories, strict=False)
        )
        return [(t, mean, sd or 0.0) for t, (mean, sd) in enumerate(spreads, 1) if mean is not None]

    @cached_property
    def matrix(self) -> Matrix:
        """The mean of each cell."""
        return [
            [_mean(cells) for cells in zip(*rows, strict=True)]
            for rows in zip(*(final["matrix"] for final in self._final), strict=False)
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "method": self.run.config["method"],
            "dataset": self.run.config["dataset"],
            "protocol": self.run.config["protocol"],
            "view": self.view or self.run.config["view"],
            "fingerprint": self.run.fingerprint,
            "upper_bound": self.run.upper_bound,
            "n": len(self.reports),
            "seeds": self.seeds,
            "runs": [report.label for report in self.reports],
            **{
                measure.key: dict(zip(("mean", "sd"), self.spread(measure), strict=True))
                for measure in (*SCORES, *COSTS)
            },
        }


def _mean(cells: tuple[float | None, ...]) -> float | None:
    defined = [cell for cell in cells if cell is not None]
    return fmean(defined) if defined else None
