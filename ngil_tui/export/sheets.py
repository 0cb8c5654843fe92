"""Build result tables, without markup: a row for each group, and a column for each metric."""

from collections.abc import Sequence
from typing import NamedTuple

from engine.evaluation.metrics import FAF, FAP, Metric, headline_metrics
from engine.evaluation.seeds import Sample
from engine.studies.findings import Sheet
from ngil_tui.analysis.group_comparison import GroupComparison, Section, caveats_of
from ngil_tui.analysis.paired import FEWEST_PAIRS, LEVEL
from ngil_tui.analysis.wording import formatted
from ngil_tui.common.text import counted, score

_MOST_METRICS_ACROSS = 6
_SIGNS = {"higher": "↑", "lower": "↓"}


class Cell(NamedTuple):
    """One cell of a sheet as rounded text, without the markup of any format."""

    value: str
    deviation: str
    is_best: bool
    sign: str


def printed_rows(sheet: Sheet) -> dict[str, list[Cell]]:
    """Return the cells of each row by its label. Only scores show their standard deviation."""

    def cell(row: str, column: str) -> Cell:
        sample = sheet.rows[row].get(column, Sample({}))
        has_sd = sample.sd is not None and sample.unit in ("%", "points")
        return Cell(
            formatted(sample.mean, sample.unit, sheet.decimals),
            score(sample.sd, decimals=sheet.decimals) if has_sd else "",
            (row, column) in sheet.best,
            sheet.signs.get((row, column), ""),
        )

    columns = sheet.columns
    return {row: [cell(row, column) for column in columns] for row in sheet.rows}


def sheets(comparison: GroupComparison, metrics: Sequence[Metric], *, tested: bool) -> list[Sheet]:
    """Return as many tables as are needed to fit a page's width.

    With `tested`, significant differences from the baseline are marked with arrows.
    """
    sections = comparison.sections
    metrics = metrics or (headline_metrics() if len(sections) == 1 else (FAP, FAF))
    across = max(_MOST_METRICS_ACROSS // len(metrics), 1)
    return [
        sheet(sections[start : start + across], metrics, tested=tested)
        for start in range(0, len(sections), across)
    ]


def sheet(sections: Sequence[Section], metrics: Sequence[Metric], *, tested: bool) -> Sheet:
    """Return one table with a row for each group, and `metrics` as each section's columns."""
    groups = [group for section in sections for group in section.groups]
    groups.sort(key=lambda group: group.upper_bound)
    counts = {len(group.by_seed) for group in groups}
    table = Sheet("", {group.title: {} for group in groups})
    table.upper_bounds = {group.title for group in groups if group.upper_bound}
    table.headings = [section.heading for section in sections] if len(sections) > 1 else []
    for section in sections:
        prefix = f"{section.heading} " if table.headings else ""
        if len(counts) > 1:
            sizes = {g.title: Sample({0: len(g.by_seed)}, unit="count") for g in section.groups}
            table.add_column(f"{prefix}n", sizes)
        for metric in metrics:
            _add_metric(table, prefix + metric.heading, section, metric, tested)
    table.title = _caption(sections, counts, bool(table.best), tested)
    return table


def _add_metric(table: Sheet, column: str, section: Section, metric: Metric, tested: bool) -> None:
    table.add_column(column, {group.title: group.sample(metric) for group in section.groups})
    means = {g.title: g.sample(metric).mean for g in section.groups if not g.upper_bound}
    if len(defined := [mean for mean in means.values() if mean is not None]) > 1:
        # Means are compared as they are printed, so that two which look equal are both bold.
        best = formatted((max if metric.higher_is_better else min)(defined), metric.unit)
        table.best |= {
            (row, column) for row, m in means.items() if formatted(m, metric.unit) == best
        }
    if tested and not metric.is_cost:
        for group, difference in section.differences(metric).items():
            table.signs[group.title, column] = _SIGNS.get(difference.verdict, "")


def _caption(sections: Sequence[Section], counts: set[int], has_best: bool, tested: bool) -> str:
    seeds = counted(min(counts), "seed") if len(counts) == 1 else "n seeds"
    spread = "from one seed" if counts == {1} else f"as mean ± sample sd over {seeds}"
    sentences = [f"Test scores in percent, {spread}."]
    headings: dict[str, list[str]] = {}
    for section in sections:
        headings.setdefault(section.description, []).append(section.heading)
    sentences += [f"On {' and '.join(names)}: {said}." for said, names in headings.items()]
    if has_best:
        sentences.append("The best mean is in bold.")
    if tested:
        baselines = " or ".join(dict.fromkeys(section.baseline.label for section in sections))
        sentences.append(
            f"↑ and ↓ are higher and lower than {baselines} by a t test paired over "
            f"{FEWEST_PAIRS} seeds or more (p < {LEVEL}, Holm-corrected in each column)."
        )
    return " ".join([*sentences, *caveats_of(sections)])
