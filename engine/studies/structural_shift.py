"""What a growing graph does to old tasks, apart from what training does (SEA-ER, Fig. 2, 4, 5)."""

import statistics
from collections.abc import Sequence

from engine.evaluation.metrics import FAF, FAP, PARAMETERS, STRUCTURE, Matrix, Score, forgetting
from engine.studies.experiment import Condition, Experiment, Outcomes, Request, Result, variants
from engine.studies.findings import Curves, Findings, Sheet, by_column


class StructuralShift(Experiment):
    def conditions(self, request: Request) -> list[Condition]:
        return [
            Condition({**row.options, "graph": graph, "view": "full"}, f"{row.row}, {graph}")
            for row in variants(request)
            for graph in ("constant", "evolving")
        ]

    def analyse(self, request: Request, outcomes: Outcomes) -> Findings:
        groups = {condition.row: group for condition, group in outcomes.items()}
        scores = {
            row: {
                metric.label: group.sample(metric) for metric in (FAP, FAF, STRUCTURE, PARAMETERS)
            }
            for row, group in groups.items()
        }
        first_task = {
            row: by_column({seed: _first_task(run) for seed, run in group.by_seed.items()})
            for row, group in groups.items()
        }
        return Findings(
            [Sheet("Forgetting and its two causes", scores, "method, graph")],
            [Curves("Task 1 as the others arrive", "task", "score", first_task)],
            {row: _mean_forgetting(group.runs) for row, group in groups.items() if group.runs},
            [
                "At t-, task t's nodes have arrived and are not yet learnt. Structure is the part "
                "of FAF that is lost at those moments, which a constant graph does not have."
            ],
        )


def _first_task(run: Result) -> dict[str, Score]:
    """Return task 1's score after each task t (`t`), and just before t is learnt (`t-`)."""
    first, *later = (task.scores["test"]["full"] for task in run.results)
    scores = {"1": first["scores"][0]}
    for task, row in enumerate(later, 2):
        # On a constant graph no nodes arrive, so the score is still that after the last task.
        scores[f"{task}-"] = row["on_arrival"][0] if "on_arrival" in row else scores[str(task - 1)]
        scores[str(task)] = row["scores"][0]
    return scores


def _mean_forgetting(runs: Sequence[Result]) -> Matrix:
    matrices = [forgetting([t.scores["test"]["full"]["scores"] for t in r.results]) for r in runs]
    return [
        [None if None in cells else statistics.fmean(cells) for cells in zip(*rows, strict=True)]
        for rows in zip(*matrices, strict=True)
    ]


STUDY = StructuralShift(defaults={"protocol": ["sea-er"], "method": ["bare", "sea-er"]})
