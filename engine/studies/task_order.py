"""How much the order of the tasks matters (SEA-ER, Fig. 6)."""

import math
from typing import Any

from engine.errors import UsageError
from engine.evaluation.metrics import FAP
from engine.evaluation.seeds import Sample
from engine.scenario.planning import plan_tasks
from engine.scenario.protocol import Protocol
from engine.seeding import random_stream
from engine.studies.experiment import Condition, Experiment, Outcomes, Request, rows_of
from engine.studies.findings import Curves, Findings, Sheet

_ORDERS = 10


class TaskOrder(Experiment):
    """FAP in several orders of the tasks. Each task keeps its classes and its split."""

    def conditions(self, request: Request) -> list[Condition]:
        config = request.scenario()
        if not config.protocol.reads("order"):
            raise UsageError("Only tasks of classes can be reordered. Choose another setting.")
        dataset = request.datasets.load(config)
        tasks = plan_tasks(dataset, config.protocol, 0).classes
        orders = [
            _reordered(tasks, permutation, config.protocol, dataset.class_names)
            for permutation in permutations(len(tasks), _ORDERS)
        ]
        return [
            Condition({**row.options, **order}, row.row, str(number))
            for row in request.rows()
            for number, order in enumerate(orders, 1)
        ]

    def analyse(self, request: Request, outcomes: Outcomes) -> Findings:
        fap = rows_of(outcomes, FAP)
        by_order: dict[str, dict[str, Sample]] = {}
        notes = []
        for method, cells in fap.items():
            for order, cell in cells.items():
                by_order.setdefault(order, {})[method] = cell
            if means := [cell.mean for cell in cells.values() if cell.mean is not None]:
                notes.append(
                    f"The best and worst orders of {method} are {max(means) - min(means):.1f} "
                    "points apart."
                )
        return Findings(
            [Sheet("FAP", by_order, "order")],
            [Curves("The order of the tasks", "order", "FAP", fap)],
            notes=notes,
        )


def permutations(tasks: int, most: int) -> list[tuple[int, ...]]:
    """Return up to `most` distinct orders: the given one, then random ones from a fixed seed."""
    rng, found = random_stream(0, "task orders"), {tuple(range(tasks)): None}
    while len(found) < min(most, math.factorial(tasks)):
        found[tuple(rng.permutation(tasks).tolist())] = None
    return list(found)


def _reordered(
    tasks: list[list[int]], permutation: tuple[int, ...], protocol: Protocol, names: list[str]
) -> dict[str, Any]:
    if list(permutation) == sorted(permutation) and protocol.order != "shuffle":
        return {}
    order = [label for task in permutation for label in tasks[task]]
    # Where the classes are named by numbers, a number in `order` is read as a name.
    options = {"order": [names[c] for c in order] if all(map(str.isdigit, names)) else order}
    sizes = [len(tasks[task]) for task in permutation]
    return options if sizes == list(map(len, tasks)) else {**options, "sizes": sizes}


STUDY = TaskOrder(defaults={"protocol": ["sea-er"], "method": ["sea-er"]})
