"""The terminal report that compares single runs."""

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from engine.evaluation.metrics import headline_metrics
from ngil_tui.analysis import marks
from ngil_tui.analysis.comparison import Comparison
from ngil_tui.analysis.marks import caveats
from ngil_tui.analysis.report import Report
from ngil_tui.analysis.wording import formatted
from ngil_tui.common import text
from ngil_tui.common.text import score
from ngil_tui.render.panels import Panel, kind_name, on_one_scale, panel_rows, task_names
from ngil_tui.render.tables import config_line, table
from ngil_tui.render.text import curve_styles, plain

_NARROWEST_HEATMAP = 30
_MOST_HEATMAPS = 8
_LONGEST_SHORT_NAME = 12


def caption(report: Report) -> str:
    """Return a run's label, method and name."""
    run = report.run
    method = marks.method_name(run)
    return f"{report.label} {method}" + (f" {run.name}" if run.name else "")


def short_caption(report: Report) -> str:
    """Return a run's caption, without its name if that is long."""
    whole, name = caption(report), report.run.name or ""
    return whole if len(name) <= _LONGEST_SHORT_NAME else whole.removesuffix(f" {name}")


def scores_table(comparison: Comparison, *, with_markers: bool = False) -> Table:
    """Return a table of each run's headline metrics, and their differences from the first run.

    `with_markers` puts the marker of its curve before each run.
    """
    result = table(
        "run", right=[head for m in headline_metrics() for head in (m.list_heading, "Δ")]
    )
    result.collapse_padding = True
    changes = [None, *comparison.differences()]
    for (report, colour, marker), change in zip(
        curve_styles(comparison.reports), changes, strict=True
    ):
        cells: list[Text] = []
        for m in headline_metrics():
            cells.append(Text(formatted(report.value(m, comparison.view), m.unit), "bold"))
            cells.append(Text(score(change[m.name], signed=True) if change else ""))
        result.add_row(
            Text.assemble((f"{marker} " * with_markers, colour), plain(caption(report))), *cells
        )
    return result


def options_table(comparison: Comparison) -> RenderableType:
    """Return the options that differ: a column for each run, or a line each if there are many."""
    options = comparison.options()
    if not options:
        return Text("No option differs.", "dim")
    if len(comparison.reports) > _MOST_HEATMAPS:
        own = (
            (report.label, {key: values[index] for key, values in options.items()})
            for index, report in enumerate(comparison.reports)
        )
        return Group(*(Text(f"{label}  ") + config_line(config) for label, config in own))
    result = table("option", *(report.label for report in comparison.reports))
    for key, values in options.items():
        cells = (text.MISSING if value is None else text.value_text(value) for value in values)
        result.add_row(plain(key), *map(plain, cells))
    return result


def shown_caveats(comparison: Comparison) -> list[str]:
    """Return the notes on upper bounds and the local view that apply to the compared runs."""
    views = [comparison.view] if comparison.view else None
    notes = [f"Test scores in the {comparison.view} view."] if comparison.view else []
    return notes + caveats([report.run for report in comparison.reports], views)


def comparison_panels(comparison: Comparison, kind: str) -> list[Panel]:
    """Return a panel for each run, all on one scale. `kind` is "accuracy" or "forgetting"."""
    matrices, scale = on_one_scale([metrics.matrix for metrics in comparison.metrics()], kind)
    return [
        Panel(
            caption(report),
            matrix,
            len(report.run.tasks),
            scale,
            kind_name(report, kind),
            task_names(report),
        )
        for report, matrix in zip(comparison.reports, matrices, strict=True)
    ]


def comparison_report(console: Console, comparison: Comparison) -> Group:
    """Return what `ngil compare --runs` prints: heatmaps, scores and the options that differ."""
    across = max(1, console.width // _NARROWEST_HEATMAP)
    parts: list[RenderableType] = []
    for kind in ("accuracy", "forgetting") if len(comparison.reports) <= _MOST_HEATMAPS else ():
        parts += panel_rows(console, comparison_panels(comparison, kind), across)
    notes = [Text(note, "dim") for note in shown_caveats(comparison)]
    return Group(*parts, scores_table(comparison), *notes, "", options_table(comparison))
