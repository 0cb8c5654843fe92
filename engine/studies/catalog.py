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
    "cglb": "CGLB's class-incremental table, trained as its code trains",
    "cat": "CaT's Table 2, trained as its code trains",
}
STUDIES = {
    "structural-shift": "Forgetting on constant and evolving graphs (SEA-ER, Fig. 2, 4, 5)",
    "csbm": "Forgetting as two synthetic stages differ (SEA-ER, Fig. 3a)",
    "distortion": "Embedding distance and hops; covering radii (SEA-ER, Fig. 3b)",
    "buffer-size": "FAP as the buffer grows (SEA-ER, Fig. 3c)",
    "task-order": "FAP in ten orders of the tasks (SEA-ER, Fig. 6)",
    "sparsity": "Degrees in training and in each view (ReGNN, Fig. 1)",
    "equal-memory": "Every method's FAP against the bytes that it carries",
}
COMMANDS = {"reproduce": TABLES, "study": STUDIES}


def load_experiment(command: str, name: str) -> "Experiment":
    """Return the experiment that `ngil COMMAND NAME` runs.

    `task-order` is `task_order.STUDY`, `regnn-table1` is `regnn_tables.TABLE_1`, and `cglb` is
    `benchmark_tables.CGLB`.
    """
    if name in COMMANDS[command]:
        module, _, table = name.replace("-", "_").partition("_table")
        path = f"{module}_tables:TABLE_{table}" if table else f"{module}:STUDY"
        if command == "reproduce" and not table:
            path = f"benchmark_tables:{module.upper()}"
        return resolve_name(f"engine.studies.{path}")
    for other, entries in COMMANDS.items():
        if name in entries:
            raise UsageError(f"{name} belongs to another command: `ngil {other} {name}`.")
    raise UsageError(unknown("experiment", name, COMMANDS[command]))
