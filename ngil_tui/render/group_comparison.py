"""The terminal report that compares groups of seeds.

A section holds the groups that share a data set and protocol.
"""

from collections.abc import Sequence
from functools import partial
from string import ascii_letters

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.constrain import Constrain
from rich.table import Table
from rich.text import Text

from engine.evaluation.metrics import Metric, cost_metrics, summary_metrics
from ngil_tui.analysis.group_comparison import GroupComparison, Section, caveats_of
from ngil_tui.analysis.groups import Group
from ngil_tui.analysis.wording import (
    DIFFERENCE_HEADINGS,
    difference_cells,
    difference_notes,
    formatted,
)
from ngil_tui.render.columns import mean_and_sd
from ngil_tui.render.scatter import Scatter
from ngil_tui.render.tables import table
from ngil_tui.render.text import heading, plain

_VERDICT_STYLES = {"higher": "bold #3b9ae1", "lower": "bold #e2603f"}
_WIDEST_PLOTS = 100


def _mark(place: int) -> Text:
    return Text(ascii_letters[place] if place < len(ascii_letters) else "•", "bold #3b9ae1")


def title(section: Section) -> Text:
    """Return the heading of a section, which names its data set and protocol."""
    return heading(section.heading, section.description)


def scores_table(section: Section, asked: Sequence[Metric] = ()) -> Table:
    """Return a table of each group's summary metrics, `asked` metrics and costs."""
    scores = list(dict.fromkeys([*summary_metrics(section.baseline.first.run.config), *asked]))
    result = table("", "group", right=["n", *(m.heading for m in (*scores, *cost_metrics()))])
    result.columns[0].no_wrap = True
    for place, group in enumerate(section.groups):
        result.add_row(
            _mark(place),
            plain(group.title),
            str(len(group.by_seed)),
            *(mean_and_sd(group.sample(metric), "bold") for metric in scores),
            *(formatted(group.sample(metric).mean, metric.unit) for metric in cost_metrics()),
        )
    return result


def verdict_text(verdict: str) -> Text:
    """Return the verdict of a test, coloured if it is "higher" or "lower"."""
    return Text(verdict, _VERDICT_STYLES.get(verdict, "dim"))


def verdict(section: Section, group: Group, metric: Metric) -> Text:
    """Return one line with a group's difference from the baseline and the test's verdict."""
    if not (found := section.differences(metric).get(group)):
        return Text()
    _, mean, interval, _ = difference_cells(found, metric.unit)
    return Text.assemble(
        plain(f"{group.title} against {section.baseline.title}:  "),
        (f"{metric.heading} ", "dim"),
        (mean, "bold"),
        (" " if found.low is None else f" {interval} ", "dim"),
        verdict_text(found.verdict),
    )


def differences_table(section: Section, metric: Metric) -> RenderableType:
    """Return a table of each group's paired test against the baseline in `metric`."""
    differences = section.differences(metric)
    if not differences:
        return Text("There is no other group to compare with.", "dim")
    result = table("group", right=DIFFERENCE_HEADINGS)
    result.add_column("verdict", no_wrap=True)
    for group, each in differences.items():
        cells = difference_cells(each, metric.unit)
        result.add_row(plain(group.title), *cells, verdict_text(each.verdict))
    notes = (Text(note, "dim") for note in difference_notes(differences.values()))
    return Stack(
        plain(f"{metric.heading} against {section.baseline.title}", "bold"), result, *notes
    )


def cost_plots(section: Section, metric: Metric, height: int = 8) -> RenderableType:
    """Return a row of scatter plots of the groups' mean `metric`, one against each cost."""

    def plot(cost: Metric) -> Scatter:
        means = ((g.sample(cost).mean, g.sample(metric).mean) for g in section.groups)
        points = [(_mark(i), x, y) for i, (x, y) in enumerate(means) if x and y is not None]
        x_text = partial(formatted, unit=cost.unit)
        return Scatter(points, f"{cost.label}, log", x_text, height, metric.unit != "number")

    grid = Table.grid(padding=(0, 1, 0, 0), expand=True)
    for _ in cost_metrics():
        grid.add_column(ratio=1)
    grid.add_row(*map(plot, cost_metrics()))
    return grid


def costs_title(metric: Metric) -> str:
    """Return the title of `cost_plots`."""
    return f"{metric.heading} against stored bytes and time"


def key(section: Section, width: int) -> list[Text]:
    """Return the legend of `cost_plots` as lines that fit `width`, with no entry split."""
    lines: list[Text] = []
    for place, group in enumerate(section.groups):
        entry = Text.assemble(_mark(place), " ", plain(group.title), no_wrap=True)
        if lines and lines[-1].cell_len + 2 + entry.cell_len <= width:
            lines[-1].append("  ").append(entry)
        else:
            lines.append(entry)
    return lines


def groups_report(comparison: GroupComparison, metrics: Sequence[Metric]) -> Stack:
    """Return what `ngil compare --groups` prints, with a test for each of `metrics`."""
    parts: list[RenderableType] = []
    for section in comparison.sections:
        parts += [title(section), scores_table(section, metrics), ""]
        if len(section.groups) > 1:
            for metric in metrics:
                parts += [differences_table(section, metric), ""]
            plots = Constrain(cost_plots(section, metrics[0]), _WIDEST_PLOTS)
            parts += [Text(costs_title(metrics[0]), "bold"), plots, ""]
    notes = ["Scores are the mean ± sd over n seeds.", *caveats_of(comparison.sections)]
    if len(comparison.sections) > 1:
        notes.append("The tables differ in tasks or protocol, so their scores are not comparable.")
    return Stack(*parts, *(Text(note, "dim") for note in notes))
