"""How replay nears joint training as its buffer grows (SEA-ER, Fig. 3c)."""

from engine.config.resolution import keys_of
from engine.evaluation.metrics import FAP
from engine.studies.experiment import (
    Condition,
    Experiment,
    Outcomes,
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

    def analyse(self, request: Request, outcomes: Outcomes) -> Findings:
        fap = arrange(outcomes, FAP)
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
