"""Titled heatmaps of runs, which the commands print and the dashboard draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Table

from engine.evaluation.metrics import Matrix, difference, forgetting
from ngil_tui.analysis.groups import Group
from ngil_tui.analysis.report import Report
from ngil_tui.render.heatmap import Heatmap
from ngil_tui.render.scales import ACCURACY, Scale
from ngil_tui.render.text import heading

_GAP = 3


@dataclass(frozen=True)
class Panel:
    """A matrix with its titles and colour scale. `tasks` includes those not yet finished."""

    title: str
    matrix: Matrix
    tasks: int
    scale: Scale
    subtitle: str = ""
    task_names: Sequence[str] = ()


def task_name(task: dict[str, Any]) -> str:
    """Return a task's classes as text, after its period or domain if it has one."""
    classes = ", ".join(task["classes"])
    title = task.get("period") or task.get("domain")
    return f"{title}: {classes}" if title else classes


def task_names(report: Report) -> list[str]:
    """Return the name of each task of a run."""
    return [task_name(task) for task in report.run.tasks]


def on_one_scale(accuracies: list[Matrix], kind: str) -> tuple[list[Matrix], Scale]:
    """Return the matrices of `kind`, "accuracy" or "forgetting", and a scale that fits them all."""
    if kind == "accuracy":
        return accuracies, ACCURACY
    drops = [forgetting(matrix) for matrix in accuracies]
    return drops, Scale.centred(drops)


def kind_name(report: Report, kind: str) -> str:
    """Return what a heatmap of this `kind` shows. A macro average is not called accuracy."""
    return report.score_name if kind == "accuracy" else kind


def group_task_names(group: Group) -> list[str]:
    """Return the name of each task of a group. With a shuffled class order they differ by seed."""
    seeds = zip(*map(task_names, group.runs), strict=False)
    return [names[0] if len(set(names)) == 1 else "differ by seed" for names in seeds]


def run_panels(report: Report, view: str) -> list[Panel]:
    """Return the accuracy panel and the forgetting panel of a run in `view`."""
    matrix = [row["scores"] for row in report.rows(view)]
    return _both_panels(report.score_name, matrix, task_names(report), view)


def mean_panels(group: Group) -> list[Panel]:
    """Return the accuracy panel and the forgetting panel of the means of a group's seeds."""
    return _both_panels(group.first.score_name, group.matrix(), group_task_names(group), group.view)


def _both_panels(score_name: str, matrix: Matrix, names: list[str], view: str) -> list[Panel]:
    [drops], scale = on_one_scale([matrix], "forgetting")
    return [
        Panel(score_name.capitalize(), matrix, len(names), ACCURACY, f"{view} view", names),
        Panel("Forgetting", drops, len(names), scale),
    ]


def difference_panel(title: str, first: Panel, second: Panel) -> Panel:
    """Return a panel of `second` minus `first`, over the tasks that both have finished."""
    change = [
        [difference(new, old) for old, new in zip(*rows, strict=True)]
        for rows in zip(first.matrix, second.matrix, strict=False)
    ]
    return Panel(title, change, min(first.tasks, second.tasks), Scale.centred([change]))


def panel_rows(
    console: Console, panels: Sequence[Panel], across: int, height: int = 52
) -> Iterator[RenderableType]:
    """Yield `panels` in rows of `across`, each row followed by an empty line."""
    colour = console.color_system is not None and not console.no_color
    draw = partial(Heatmap, height=height, colour=colour)
    for row in (panels[start : start + across] for start in range(0, len(panels), across)):
        width = (console.width + _GAP) // len(row) - _GAP
        grid = Table.grid(padding=(0, _GAP, 0, 0))
        grid.add_row(*(heading(p.title, p.subtitle) for p in row))
        grid.add_row(*(draw(p.matrix, p.tasks, p.scale, width=width) for p in row))
        yield from (grid, "")
