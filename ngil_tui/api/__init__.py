"""ngil for scripts and notebooks. It shares the store with the commands and the dashboard."""

# ruff: noqa: E402
from ngil_tui.common import refuse_shadowing as _refuse_shadowing

_refuse_shadowing()

from engine.errors import DataError, EngineError, UsageError
from ngil_tui.api._comparing import compare
from ngil_tui.api._experiments import (
    ExperimentResult,
    estimate_experiment,
    experiment,
    export,
    figure,
    import_runs,
    new_experiment,
    new_method,
    reproduce,
    study,
)
from ngil_tui.api._graphs import (
    graph_log,
    import_graph,
    prune_graph,
    save_graph,
    undo_update,
    update_graph,
)
from ngil_tui.api._loop import Task, Tasks, stream
from ngil_tui.api._models import Model, load_model
from ngil_tui.api._results import (
    Result,
    RunError,
    compare_classes,
    load_lost_nodes,
    load_predictions,
    load_run,
    runs,
    save_filter,
)
from ngil_tui.api._training import continue_run, fit, run, run_grid
from store.errors import RequestError, StoreError

__all__ = [
    "DataError",
    "EngineError",
    "ExperimentResult",
    "Model",
    "RequestError",
    "Result",
    "RunError",
    "StoreError",
    "Task",
    "Tasks",
    "UsageError",
    "compare",
    "compare_classes",
    "continue_run",
    "estimate_experiment",
    "experiment",
    "export",
    "figure",
    "fit",
    "graph_log",
    "import_graph",
    "import_runs",
    "load_lost_nodes",
    "load_model",
    "load_predictions",
    "load_run",
    "new_experiment",
    "new_method",
    "prune_graph",
    "reproduce",
    "run",
    "run_grid",
    "runs",
    "save_filter",
    "save_graph",
    "stream",
    "study",
    "undo_update",
    "update_graph",
]
