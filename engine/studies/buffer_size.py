"""How replay nears joint training as its buffer grows (SEA-ER, Fig. 3c)."""

from collections.abc import Sequence

from engine.config.resolution import keys_of
from engine.studies.experiment import (
    Condition,
    Experiment,
    Outcome,
    Request,
    arrange,
    spelt,
    variants,
)
from engine.studies.findings import Curves, Findings, Sheet


class BufferSize(Experiment):
    def conditions(self, request: Request) -> list[Condition]:
        """A method without a budget has the same runs at every size, and so a level line."""
        return [
            Condition(
                {**row.options, "budget": budget} if _has_budget(row) else row.options,
                row.row,
                spelt(budget),
            )
            for row in variants(request)
            for budget in request.grid["budget"]
        ]

    def analyse(self, request: Request, outcomes: Sequence[Outcome]) -> Findings:
        fap = arrange(outcomes, lambda outcome: outcome.cell("fap"))
        return Findings(
            [Sheet("FAP by budget", fap)], [Curves("The buffer's size", "budget", "FAP", fap)]
        )


def _has_budget(row: Condition) -> bool:
    return "budget" in keys_of(row.options["method"])


STUDY = BufferSize(
    defaults={
        "protocol": ["sea-er"],
        "method": ["sea-er", "er-random", "joint"],
        "budget": [0.002, 0.01, 0.05, 0.2, 0.5],
    },
    axes=("method", "budget"),
)
