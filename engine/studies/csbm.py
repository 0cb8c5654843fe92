"""Forgetting by the shift between a block model's two stages (SEA-ER, Fig. 3a, appendix D.4)."""

from engine.errors import UsageError
from engine.evaluation.metrics import FAF, STRUCTURE
from engine.studies.experiment import Condition, Experiment, Outcomes, Request, rows_of
from engine.studies.findings import Curves, Findings, Sheet


class BlockModel(Experiment):
    """FAF on a two-stage block model, for each class imbalance and edge probability."""

    def conditions(self, request: Request) -> list[Condition]:
        if request.grid["dataset"] != ["csbm"]:
            raise UsageError(
                "This study generates its own graphs. Remove --dataset, or see `ngil study "
                "structural-shift` for the shift in another graph."
            )
        [row] = request.rows()
        return [
            Condition(
                {**row.options, "setting": "time", "delta": delta, "p_stage": chance},
                f"p_stage={chance}",
                str(delta),
            )
            for chance in request.grid["p_stage"]
            for delta in request.grid["delta"]
        ]

    def analyse(self, request: Request, outcomes: Outcomes) -> Findings:
        faf = rows_of(outcomes, FAF)
        structure = rows_of(outcomes, STRUCTURE)
        return Findings(
            [
                Sheet("FAF by δ", faf, "connection"),
                Sheet("Structure's part of FAF, by δ", structure, "connection"),
            ],
            [Curves("Forgetting of the first stage", "δ", "FAF", faf)],
            notes=[
                "Class 0 has δ nodes more than half of stage 1, and δ fewer than half of stage 2. "
                "p_stage is the probability of an edge between the stages. With two stages, FAF is "
                "half of what the first one loses."
            ],
        )


STUDY = BlockModel(
    defaults={
        "protocol": ["sea-er"],
        "dataset": ["csbm"],
        "method": ["bare"],
        "delta": [0, 25, 50, 75, 100],
        "p_stage": [0.025, 0.05, 0.08, 0.1, 0.15],
    },
    axes=("delta", "p_stage"),
    seeded=("graph_seed",),
)
