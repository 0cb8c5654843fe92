"""How close replay comes to joint training as its buffer grows (SEA-ER, Fig. 3c)."""

from engine.config.resolution import keys_of
from engine.evaluation.metrics import FAP
from engine.studies.experiment import Condition, Experiment, Outcomes, Request, rows_of
from engine.studies.findings import Curves, Findings, Sheet


class BufferSize(Experiment):
    """FAP for each method and budget."""

    def conditions(self, request: Request) -> list[Condition]:
        """Return each method at each budget. A method with no budget reuses its runs."""
        return [
            Condition(
                {**row.options, "budget": budget} if _has_budget(row) else row.options,
                row.row,
                str(budget),
            )
            for row in request.rows()
            for budget in request.grid["budget"]
        ]

    def analyse(self, request: Request, outcomes: Outcomes) -> Findings:
        fap = rows_of(outcomes, FAP)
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
