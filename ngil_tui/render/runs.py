"""One run."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from engine.evaluation.metrics import (
    FAP,
    PARAMETERS,
    STRUCTURE,
    Metrics,
    forgetting,
    headline_metrics,
    no_longer_scored,
    score_metrics,
)
from ngil_tui.analysis.report import Report, caveats
from ngil_tui.analysis.wording import formatted
from ngil_tui.common import text
from ngil_tui.render.heatmap import Heatmap
from ngil_tui.render.scales import ACCURACY, Scale
from ngil_tui.render.tables import config_line, key_values, table
from ngil_tui.render.text import bar, plain, sparkline, status_text
from store.queries import Summary
from store.references import label
from store.tables import RESUMABLE, Run, Status, TaskResult

GAP = 3


def has_colour(console: Console) -> bool:
    return console.color_system is not None and not console.no_color


def title(run: Run) -> Text:
    config = run.config
    facts = (
        f"{text.method_name(config, run.upper_bound)} on {text.short_name(config['dataset'])}"
        f" · protocol {config['protocol']} · seed {config['seed']}"
    )
    name = [plain(run.name, "bold")] if run.name else []
    parts = [Text(label(run.id), "bold"), *name, plain(facts), status_text(run.status)]
    return Text("  ").join([*parts, config_line(run.changes)] if run.changes else parts)


def headline(metrics: Metrics, *, parts: bool = True) -> Text:
    line, values = Text(), vars(metrics)
    # Changes come last, so that FAF is followed by its two parts.
    for m in sorted(headline_metrics(), key=lambda metric: metric.unit == "points"):
        line.append(f"{m.label} ", "dim").append(formatted(values[m.name], m.unit), "bold")
        line.append("   ")
    if parts and metrics.structure is not None:
        causes = (f"{m.label} {formatted(values[m.name], m.unit)}" for m in (STRUCTURE, PARAMETERS))
        line.append(", ".join(causes), "dim")
    line.rstrip()
    return line


def progress(run: Run | Summary, task_count: int, width: int = 20, *, terse: bool = False) -> Text:
    """A bar, the task under way, and the time left at the pace so far."""
    if not task_count:
        return Text("starting", "dim")
    if run.cancel_asked_at:
        return Text("stopping", "dim")
    done = run.tasks_done + run.task_progress
    line = bar(done / task_count, width)
    line.append("" if terse else f" task {min(run.tasks_done + 1, task_count)}/{task_count}")
    if done:
        left = (run.seconds + run.task_seconds) / done * (task_count - done)
        line.append(f"  {text.duration(left)} left", "dim")
    return line


def side_by_side(
    console: Console, titled: Sequence[tuple[Text, dict[str, Any]]], height: int
) -> Table:
    """Heatmaps in a row, each from its title and its `Heatmap` arguments."""
    width = (console.width + GAP) // len(titled) - GAP
    grid = Table.grid(padding=(0, GAP, 0, 0))
    grid.add_row(*(heading for heading, _ in titled))
    room: dict[str, Any] = {"width": width, "height": height, "colour": has_colour(console)}
    grid.add_row(*(Heatmap(**arguments, **room) for _, arguments in titled))
    return grid


def overview(console: Console, report: Report, view: str | None = None, height: int = 52) -> Group:
    """The title, both heatmaps and the headline metrics."""
    view, metrics = view or report.headline_view, report.metrics(view)
    drops, tasks = forgetting(metrics.matrix), len(report.run.tasks)
    maps = [
        (
            Text.assemble(("Accuracy", "bold"), (f" · {view} view", "dim")),
            {"matrix": metrics.matrix, "tasks": tasks, "scale": ACCURACY},
        ),
        (
            Text("Forgetting", "bold"),
            {"matrix": drops, "tasks": tasks, "scale": Scale.centred([drops])},
        ),
    ]
    parts: list[RenderableType] = [title(report.run)]
    if tasks:
        parts += ["", side_by_side(console, maps, height), "", headline(metrics)]
    notes = [*lineage_notes(report.run, metrics), *caveats([report.run], [view])]
    return Group(*parts, *(plain(note, "dim") for note in notes))


def lineage_notes(run: Run, metrics: Metrics) -> list[str]:
    if "parent" not in run.config:
        return []
    inherited = _tasks_text(list(range(run.config["parent_tasks"])))
    notes = [f"Learned in {run.config['parent']}: {inherited}."]
    if gone := no_longer_scored(metrics.matrix):
        notes.append(f"Left out of the scores, for want of test nodes: {_tasks_text(gone)}.")
    return notes


def _tasks_text(tasks: list[int]) -> str:
    if len(tasks) > 2 and tasks[-1] - tasks[0] == len(tasks) - 1:
        return f"tasks {tasks[0] + 1} to {tasks[-1] + 1}"
    return f"task{'s' if len(tasks) > 1 else ''} {', '.join(str(task + 1) for task in tasks)}"


def views_table(report: Report) -> Table:
    result = table("view", right=report.views)
    for m in (*score_metrics(), FAP.validation):
        result.add_row(m.label, *(formatted(report.value(m, v), m.unit) for v in report.views))
    return result


def task_name(task: dict[str, Any]) -> str:
    classes = ", ".join(task["classes"])
    return f"{task['period']}: {classes}" if task.get("period") else classes


def tasks_table(tasks: Sequence[dict[str, Any]], results: Sequence[TaskResult] = ()) -> Table:
    result = table("task", "classes", right=("train", "val.", "test", "time" if results else ""))
    seconds = {result.task: text.duration(result.seconds) for result in results}
    for index, task in enumerate(tasks):
        counts = (f"{task[role]:,}" for role in ("train", "validation", "test"))
        result.add_row(str(index + 1), plain(task_name(task)), *counts, seconds.get(index))
    return result


def facts(report: Report) -> Table:
    run, rows = report.run, {}
    if run.error:
        rows["error"] = run.error
    if run.status in RESUMABLE and report.holds_model:
        rows["next"] = (
            f"`ngil logs {report.label}` has its log; `ngil resume {report.label}` goes on."
        )
    if run.leftover:
        fate = "joined to the last task" if run.config["leftover"] == "join" else "dropped"
        rows["leftover"] = f"{', '.join(run.leftover)} ({fate})"
    if report.results:
        last, peak = report.results[-1], max(r.peak_memory_bytes for r in report.results)
        if report.holds_model:
            sizes = map(text.size, (last.model_bytes, last.memory_bytes))
            rows["state"] = "model {}, memory {}".format(*sizes)
        rows["cost"] = f"{text.duration(run.seconds)}, peak memory {text.size(peak)}"
    if run.worker:
        rows["worker"] = f"{run.worker} on {run.host}"
    rows |= {"fingerprint": run.fingerprint or "", "tags": ", ".join(run.tags), "note": run.note}
    rows["versions"] = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    return key_values(rows)


def particulars(report: Report, view: str | None) -> list[RenderableType]:
    """All that the overview of `view` leaves out."""
    parts: list[RenderableType] = []
    if report.results:
        parts.append(views_table(report))
        if "local" in report.views and (view or report.headline_view) != "local":
            parts.append(Text(text.LOCAL_NOTE, "dim"))
        parts.append("")
    parts += [config_line(report.run.config), "", facts(report)]
    if report.run.tasks:
        parts += ["", tasks_table(report.run.tasks, report.results)]
    return parts


def details(console: Console, report: Report, view: str | None = None) -> Group:
    run = report.run
    under_way = [progress(run, len(run.tasks))] if run.status == Status.RUNNING else []
    return Group(overview(console, report, view), *under_way, "", *particulars(report, view))


def losses_table(losses: list[dict[str, list[float]]]) -> Table:
    result = table("task", "loss", "", right=("first", "last"))
    for task, curves in enumerate(losses, 1):
        for name, curve in curves.items():
            ends = f"{curve[0]:.4g}", f"{curve[-1]:.4g}"
            result.add_row(str(task), plain(name), sparkline(curve, 30), *ends)
    return result
