"""The names and summaries of the experiments. An experiment's module is imported on first use."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from engine.errors import UsageError, unknown

if TYPE_CHECKING:
    from engine.studies.experiment import Experiment


TABLES = {
    "regnn-table1": "ReGNN against replay and distillation",
    "regnn-table2": "Inference with more and more neighbours",
    "regnn-table3": "Replay of nodes without their neighbours",
    "regnn-table5": "ReGNN against methods that store no node",
    "regnn-table6": "ReGNN against methods with a memory",
    "regnn-table7": "ReGNN without each of its parts",
    "sea-er-table1": "Selectors, with and without re-weighting",
}
STUDIES = {
    "structural-shift": "Forgetting on constant and evolving graphs (SEA-ER, Fig. 2, 4, 5)",
    "csbm": "Forgetting as two synthetic stages differ (SEA-ER, Fig. 3a)",
    "distortion": "Embedding distance and hops; covering radii (SEA-ER, Fig. 3b)",
    "buffer-size": "FAP as the buffer grows (SEA-ER, Fig. 3c)",
    "task-order": "FAP in ten orders of the tasks (SEA-ER, Fig. 6)",
    "sparsity": "Degrees in training and in each view (ReGNN, Fig. 1)",
}
COMMANDS = {"reproduce": TABLES, "study": STUDIES}


def load_experiment(command: str, name: str) -> "Experiment":
    """Return the experiment that `ngil COMMAND NAME` runs.

    `task-order` is `task_order.STUDY`, and `regnn-table1` is `regnn_tables.TABLE_1`.
    """
    if name in COMMANDS[command]:
        module, _, table = name.replace("-", "_").partition("_table")
        path = f"{module}_tables:TABLE_{table}" if table else f"{module}:STUDY"
        return resolve_name(f"engine.studies.{path}")
    for other, entries in COMMANDS.items():
        if name in entries:
            raise UsageError(f"{name} belongs to another command: `ngil {other} {name}`.")
    raise UsageError(unknown("experiment", name, COMMANDS[command]))
