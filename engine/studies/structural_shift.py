"""Forgetting that comes from the graph's growth and not from training (SEA-ER, Fig. 2, 4, 5)."""

from engine.evaluation.metrics import FAF, FAP, PARAMETERS, STRUCTURE, Score, forgetting
from engine.studies.experiment import Condition, Experiment, Outcomes, Request, Result
from engine.studies.findings import Curves, Findings, Sheet, by_column


class StructuralShift(Experiment):
    """Each method's forgetting on a constant and on an evolving graph."""

    def conditions(self, request: Request) -> list[Condition]:
        return [
            Condition({**row.options, "graph": graph, "view": "full"}, f"{row.row}, {graph}")
            for row in request.rows()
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
            {row: forgetting(group.matrix()) for row, group in groups.items() if group.runs},
            [
                "At t-, task t's nodes are in the graph but have not been trained on. Structure is "
                "the part of FAF that is lost at those points. On a constant graph it is undefined."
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


STUDY = StructuralShift(defaults={"protocol": ["sea-er"], "method": ["bare", "sea-er"]})
