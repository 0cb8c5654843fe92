"""A row that varies another, as an ablation does, keeps the options that were chosen for it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from engine.config.resolution import keys_of
from engine.config.run import RunConfig
from engine.errors import UsageError
from engine.scenario.plan import DROPPED, Role
from engine.scenario.planning import plan_tasks
from engine.studies.experiment import Cell
from engine.training.inputs import Datasets


def inheriting(cell: Cell, parents: Sequence[Cell], own: Collection[str]) -> Cell:
    """Return `cell` with the search whose choice it takes, for the keys that are not its `own`.

    `parents` are the cells of the row that it inherits from.
    """
    open_keys = keys_of(cell.configs[0].run.method) - {*own}
    if not any(parent.chosen_keys & open_keys for parent in parents):
        return cell
    lacking = "the data set " + cell.dataset
    for parent in (parent for parent in parents if parent.dataset == cell.dataset):
        if other := [k for k, v in parent.swept.items() if repr(cell.options.get(k)) != repr([v])]:
            lacking = f"its value of {other[0]}"
        elif seeds := {*cell.seeds} - {*parent.seeds}:
            lacking = f"seed {min(seeds)}"
            break
        else:
            keys = parent.chosen_keys & open_keys
            return replace(cell, source=parent.source or parent, inherited=keys)
    raise UsageError(
        f"{parents[0].label} is not tuned for {lacking}, so there is nothing to inherit. Add it to "
        "that row, or leave it out here."
    )


def require_a_choice(cells: Sequence[Cell]) -> None:
    """Refuse an untuned row with the method of a tuned one, unless it says whether it inherits."""
    tuned = {cell.configs[0].run.method: cell.label for cell in reversed(cells) if cell.space}
    for cell in cells:
        is_silent = cell.row.inherits is None and not (cell.space or cell.row.runs)
        if is_silent and (rival := tuned.get(cell.configs[0].run.method)):
            quoted = f"'{rival}'" if {*rival} & {*'"\\'} else f'"{rival}"'
            raise UsageError(
                f"The row {cell.label} would run at the defaults, while {rival} tunes the same "
                f"method. To give it the chosen options, add the line: inherits = {quoted}. To "
                "keep the defaults, add: inherits = false."
            )


def check_held_out(cell: Cell, datasets: Datasets) -> None:
    """Refuse a cell with a test node whose label helped to choose the options that it inherits."""
    assert cell.source
    tuned = {config.run.seed: config for config in cell.source.configs}
    for config in cell.configs:
        theirs = tuned[config.run.seed]
        if config.protocol == theirs.protocol or config.data != theirs.data:
            continue
        seen = _has_role(theirs, datasets, Role.TRAIN, Role.VALIDATION)
        if (seen & _has_role(config, datasets, Role.TEST)).any():
            raise UsageError(
                f"Its split is not that of {cell.source.label}, so some of its test nodes would "
                "have helped to choose its options. Give it a tune of its own, in place of "
                "inherits."
            )


def _has_role(config: RunConfig, datasets: Datasets, *roles: Role) -> NDArray[np.bool_]:
    plan = plan_tasks(datasets.load(config), config.protocol, config.run.seed)
    return np.isin(plan.role_of, roles) & (plan.task_of != DROPPED)
