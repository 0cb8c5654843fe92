"""Write an experiment's findings to a file: its tables as text, or its plots as a picture."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from matplotlib.axes import Axes

from engine.studies.findings import Curves, Findings, Sheet
from ngil_tui.export import latex, markdown
from ngil_tui.export.document import save_figure
from ngil_tui.export.figures import CHANGE, HEATMAP, draw_heatmaps, plain_log_ticks
from ngil_tui.export.files import writing
from ngil_tui.export.layout import Layout
from ngil_tui.export.names import Names
from ngil_tui.export.page import (
    MARKERS,
    Legend,
    Panels,
    PaperFigure,
    arranged,
    colours,
    styled,
    wrapped,
)
from ngil_tui.render.heatmap import Scale

_TABLE_WRITERS = {".md": markdown.write, ".tex": latex.write}
_MOST_TICKS = 10


def findings_table(findings: Findings, caption: str, suffix: str) -> bytes:
    """Return the tables as the content of a `.md` or `.tex` file."""
    sheets = [_captioned(sheet, caption, findings) for sheet in findings.sheets]
    return _TABLE_WRITERS[suffix.lower()](sheets).encode()


def save_findings(
    findings: Findings, caption: str, path: Path, warn: Callable[[str], None]
) -> None:
    """Write the tables to a `.md` or `.tex` file, or the plots to a picture with its caption."""
    if path.suffix.lower() in _TABLE_WRITERS:
        with writing(path) as file:
            file.write(findings_table(findings, caption, path.suffix))
        return
    with styled(layout := Layout("page", columns=max(len(findings.forgetting), 1))):
        figure = _figure(findings, layout)
    figure.caption = " ".join([f"{caption}.", *findings.notes])
    save_figure(figure, path.suffix[1:].lower(), path, warn)


def _captioned(sheet: Sheet, caption: str, findings: Findings) -> Sheet:
    sentences = [f"{sheet.title}: {caption}."]
    if any(cell.published for row in sheet.rows.values() for cell in row.values()):
        sentences.append("Published figures are in brackets.")
    return replace(sheet, title=" ".join([*sentences, *findings.notes]))


def _figure(findings: Findings, layout: Layout) -> PaperFigure:
    maps = findings.forgetting
    wanted = [Panels(curves.title, 1, _styles(curves)) for curves in findings.curves]
    wanted += [Panels("Forgetting", len(maps))] if maps else []
    figure, blocks = arranged(wanted, layout, HEATMAP._replace(title=0.5))
    for block, curves in zip(blocks, findings.curves, strict=False):
        _draw_curves(block.axes[0], curves)
    if maps:
        draw_heatmaps(blocks[-1], maps, Scale.centred(maps.values()), CHANGE)
    return figure


def _styles(curves: Curves) -> Legend:
    styles = zip(curves.rows, itertools.cycle(colours()), itertools.cycle(MARKERS))
    return {name: {"color": colour, "marker": marker} for name, colour, marker in styles}


def _draw_curves(axes: Axes, curves: Curves) -> None:
    ticks, (x_label, places) = curves.ticks, curves.positions or (curves.x_label, {})
    for name, style in _styles(curves).items():
        known = {tick: cell for tick, cell in curves.rows[name].items() if cell.mean is not None}
        xs = [places[name][tick].mean or 0.0 if places else ticks.index(tick) for tick in known]
        means, sds = [c.mean or 0.0 for c in known.values()], [c.sd or 0.0 for c in known.values()]
        axes.errorbar(xs, means, sds, elinewidth=0.7, **style)
    if places:
        axes.set_xscale("log")
        plain_log_ticks(axes.xaxis)
    else:
        every = math.ceil(len(ticks) / _MOST_TICKS) or 1
        axes.set_xticks(range(0, len(ticks), every), list(map(wrapped, ticks[::every])))
    axes.set(xlabel=wrapped(Names().title(x_label)), ylabel=wrapped(curves.y_label))
    axes.grid(axis="y")
