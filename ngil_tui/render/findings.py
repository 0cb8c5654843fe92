"""The terminal report of an experiment."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from engine.data.options import GENERATOR_OPTIONS
from engine.evaluation.metrics import FAP, found_metrics
from engine.evaluation.seeds import Sample
from engine.studies.file_format import metric_names
from engine.studies.findings import Findings, Sheet
from ngil_tui.analysis.comparison import in_sections
from ngil_tui.analysis.ranking import Ranking
from ngil_tui.analysis.report import Report, metrics_of
from ngil_tui.analysis.wording import SCORE_UNITS, Printed, printed_column
from ngil_tui.common.text import score, short_name, value_text
from ngil_tui.render.heatmap import Scale
from ngil_tui.render.panels import Panel, panel_rows
from ngil_tui.render.plots import curves_plot
from ngil_tui.render.text import plain, table

if TYPE_CHECKING:
    from engine.studies.built_in import BuiltIn

_NARROWEST_HEATMAP, _HEATMAP_LINES = 36, 24
_GAP, _NEAR, _MOST_SENTENCES = 2, 2, 4
_NOT_LISTED = ("dataset", "protocol", "recipe", "seed", "threads", "device")

Column = tuple[Text, list[Text]]


def caption(experiment: "BuiltIn") -> str:
    """Return one line that names the experiment, its data, protocol, seeds and changed options."""
    grid, seeds = experiment.grid, experiment.grid["seed"]
    datasets = (
        short_name(str(dataset)) + (" (synthetic)" if dataset in GENERATOR_OPTIONS else "")
        for dataset in grid["dataset"]
    )
    is_range = len(seeds) > 2 and seeds == list(range(seeds[0], seeds[0] + len(seeds)))
    listed = f"{seeds[0]}-{seeds[-1]}" if is_range else ",".join(map(str, seeds))
    options = " ".join(
        f"{key}={','.join(short_name(value_text(value)) for value in values)}"
        for key, values in experiment.asked.items()
        if key not in _NOT_LISTED
    )
    parts = [
        f"{experiment.name} on {', '.join(datasets)}",
        f"protocol {grid['protocol'][0]}",
        f"recipe {grid['recipe'][0]}" if grid.get("recipe", [None])[0] else "",
        f"mean ± sd over seeds {listed}" if len(seeds) > 1 else f"seed {listed}",
        options,
    ]
    return " · ".join(filter(None, parts))


def findings_report(console: Console, findings: Findings, seeds: int) -> Group:
    """Return an experiment's tables, curves, heatmaps and notes. `seeds` is how many were run."""
    parts: list[RenderableType] = []
    for sheet in findings.sheets:
        tables = [part for each in sheet_tables(sheet, seeds, console.width) for part in (each, "")]
        # A title in sentences is a caption, which goes below its table.
        if sheet.title.endswith("."):
            parts += [*tables[:-1], plain(sheet.title, "dim")]
        else:
            parts += [plain(sheet.title, "bold"), *tables]
    for curves in findings.curves:
        parts += [curves_plot(curves, console.width), ""]
    scale = Scale.centred(findings.forgetting.values())
    maps = [Panel(name, m, len(m), scale, "forgetting") for name, m in findings.forgetting.items()]
    across = 2 if console.width >= 2 * _NARROWEST_HEATMAP else 1
    parts += panel_rows(console, maps, across, _HEATMAP_LINES)
    return Group(*parts, *(plain(note, "dim") for note in findings.notes))


def conclusion(findings: Findings, reports: Sequence[Report], asked: Sequence[str]) -> Group:
    """Return the sentences that end a table: the best on each graph, and the published figures."""
    known = metrics_of(reports)
    named = found_metrics(metric_names([*asked]), known)
    metric, sections = next((m for m in named if not m.is_cost), FAP), in_sections(reports).sections
    # More would push the table off the screen.
    said = [
        f"On {section.heading}, {ranking.sentence}{_other_best(ranking, section.ranking(FAP))}"
        for section in sections
        if len(sections) <= _MOST_SENTENCES and (ranking := section.ranking(metric)).ranked[1:]
    ]
    gaps = [
        cell.mean - float(cell.published.partition("±")[0])
        for sheet in findings.sheets
        for row in sheet.rows.values()
        for cell in row.values()
        if cell.published and cell.mean is not None and cell.unit in SCORE_UNITS
    ]
    if gaps:
        higher, lower = sum(gap > _NEAR for gap in gaps), sum(gap < -_NEAR for gap in gaps)
        said.append(
            f"Means beside a published figure: {len(gaps) - higher - lower} within {_NEAR} points, "
            f"{higher} higher, {lower} lower."
        )
    return Group(*map(plain, said))


def _other_best(own: Ranking, by_fap: Ranking) -> str:
    """Name the group that `ngil compare` would put first, if the table's metric does not."""
    if by_fap.rank(own.ranked[0]) in (1, None):
        return ""
    best = by_fap.ranked[0].short_title
    return f" By FAP, which counts all tasks alike and is what `compare` ranks by, {best} is best."


def sheet_tables(sheet: Sheet, seeds: int, width: int) -> Iterator[Table]:
    """Split a sheet into tables that fit `width`, each result beside its published value."""
    names = list(map(plain, sheet.rows))
    room = width - max(name.cell_len for name in [plain(sheet.corner), *names])
    blocks: list[list[Column]] = [[]]
    for columns in (_columns(sheet, column, seeds) for column in sheet.columns):
        if blocks[-1] and _width([*blocks[-1], *columns]) > room:
            blocks.append([])
        blocks[-1] += columns
    for block in blocks:
        result = table(plain(sheet.corner), right=[header for header, _ in block])
        for row in zip(names, *(cells for _, cells in block), strict=True):
            result.add_row(*row)
        yield result


def _width(columns: list[Column]) -> int:
    return sum(_GAP + max(text.cell_len for text in [head, *cells]) for head, cells in columns)


def _columns(sheet: Sheet, column: str, seeds: int) -> list[Column]:
    cells = [row.get(column, Sample({})) for row in sheet.rows.values()]
    ours = [
        (each.mean, _spread(each, len(cell.by_seed), seeds if cell.unit in SCORE_UNITS else 0))
        for cell, each in zip(cells, printed_column(cells, sheet.decimals), strict=True)
    ]
    signs = (sheet.signs.get((row, column), "") for row in sheet.rows)
    ours = [(mean, f"{sd} {sign}".strip()) for (mean, sd), sign in zip(ours, signs, strict=True)]
    columns = [(plain(column, "not dim"), _aligned(ours, "bold"))]
    if any(cell.published for cell in cells):
        theirs = [(cell.published or score(None)).partition(" ")[::2] for cell in cells]
        columns.append((Text("published"), _aligned(theirs, "dim")))
    return columns


def _spread(cell: Printed, count: int, seeds: int) -> str:
    parts = (
        cell.deviation and f"± {cell.deviation}",
        cell.unit,
        0 < count < seeds and f"(n={count})",
    )
    return " ".join(part for part in parts if part)


def _aligned(figures: list[tuple[str, str]], style: str) -> list[Text]:
    """Return (mean, spread) cells, padded so that the means line up in a right-aligned column."""
    widest = max(len(spread) for _, spread in figures)
    return [
        Text.assemble((mean, style), (f" {spread.ljust(widest)}" if widest else "", "dim"))
        for mean, spread in figures
    ]
