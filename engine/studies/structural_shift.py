"""What a growing graph does to old tasks, apart from what training does (SEA-ER, Fig. 2, 4, 5)."""

import statistics
from collections.abc import Sequence

from engine.evaluation.metrics import Matrix, Score, forgetting
from engine.studies.experiment import Condition, Experiment, Outcome, Request, Result, variants
from engine.studies.findings import Cell, Curves, Findings, Sheet

_COLUMNS = {"FAP": "fap", "FAF": "faf", "structure": "structure", "parameters": "parameters"}


class StructuralShift(Experiment):
    def conditions(self, request: Request) -> list[Condition]:
        return [
            Condition({**row.options, "graph": graph, "view": "full"}, f"{row.row}, {graph}")
            for row in variants(request)
            for graph in ("constant", "evolving")
        ]

    def analyse(self, request: Request, outcomes: Sequence[Outcome]) -> Findings:
        by_row = {outcome.condition.row: outcome for outcome in outcomes}
        scores = {
            row: {column: outcome.cell(metric) for column, metric in _COLUMNS.items()}
            for row, outcome in by_row.items()
        }
        first_task = {row: _first_task(outcome) for row, outcome in by_row.items()}
        return Findings(
            [Sheet("Forgetting and its two causes", scores, "method, graph")],
            [Curves("Task 1 as the others arrive", "task", "score", first_task)],
            {row: _mean_forgetting(each.results) for row, each in by_row.items() if each.results},
            [
                "At t-, task t's nodes have arrived and are not yet learnt. Structure is the part "
                "of FAF that is lost at those moments, which a constant graph does not have."
            ],
        )


def _first_task(outcome: Outcome) -> dict[str, Cell]:
    courses = {result.config.run.seed: _course(result) for result in outcome.results}
    return {
        moment: Cell.of((seed, course[moment]) for seed, course in courses.items())
        for moment in next(iter(courses.values()), ())
    }


def _course(result: Result) -> dict[str, Score]:
    first, *later = result.rows["full"]
    course = {"1": first["scores"][0]}
    for task, row in enumerate(later, 2):
        # On a constant graph nothing arrives, so the score stands where the last task left it.
        course[f"{task}-"] = row["on_arrival"][0] if "on_arrival" in row else course[str(task - 1)]
        course[str(task)] = row["scores"][0]
    return course


def _mean_forgetting(results: Sequence[Result]) -> Matrix:
    matrices = [forgetting(result.metrics().matrix) for result in results]
    return [
        [None if None in cells else statistics.fmean(cells) for cells in zip(*rows, strict=True)]
        for rows in zip(*matrices, strict=True)
    ]


STUDY = StructuralShift(defaults={"protocol": ["sea-er"], "method": ["bare", "sea-er"]})
