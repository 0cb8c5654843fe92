"""An experiment's plots as a file."""

import itertools
import math
import warnings
from io import BytesIO

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from engine.evaluation.metrics import Matrix
from engine.studies.findings import Curves, Findings
from ngil_tui.common.text import printable
from ngil_tui.render.curves import COLOURS
from ngil_tui.render.scales import Scale

_MARKERS = "os^DvPX"
_MOST_TICKS = 20
_CURVES_INCHES, _HEATMAP_INCHES = (8.0, 4.0), 2.2
_STYLE = {
    # A method's file may be named with dollar signs.
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def figure_bytes(findings: Findings, caption: str, format_: str) -> bytes:
    width, height = _CURVES_INCHES
    heights = [height] * len(findings.curves)
    heights += [_HEATMAP_INCHES] if findings.forgetting else []
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width, sum(heights)), layout="constrained")
        figure.supxlabel(printable(caption), fontsize=8, color="0.4", wrap=True)
        panels = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        for panel, curves in zip(panels, findings.curves, strict=False):
            _draw_curves(panel.subplots(), curves)
        if findings.forgetting:
            _draw_heatmaps(panels[-1], findings.forgetting)
        figure.savefig(content := BytesIO(), format=format_, dpi=200)
    return content.getvalue()


def _draw_curves(axes: Axes, curves: Curves) -> None:
    ticks, drawn = curves.ticks, []
    looks = zip(curves.rows.values(), itertools.cycle(COLOURS), itertools.cycle(_MARKERS))
    for row, colour, marker in looks:
        known = {ticks.index(tick): cell for tick, cell in row.items() if cell.mean is not None}
        means, sds = [c.mean or 0.0 for c in known.values()], [c.sd or 0.0 for c in known.values()]
        drawn.append(
            axes.errorbar(
                list(known), means, sds, color=colour, marker=marker, markersize=4, elinewidth=0.7
            )
        )
    every = math.ceil(len(ticks) / _MOST_TICKS) or 1
    axes.set_xticks(range(0, len(ticks), every), ticks[::every])
    axes.set(title=curves.title, xlabel=curves.x_label, ylabel=curves.y_label)
    axes.grid(axis="y", color="0.9")
    names = list(map(printable, curves.rows))
    axes.legend(drawn, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_heatmaps(panel: SubFigure, matrices: dict[str, Matrix]) -> None:
    scale = Scale.centred(matrices.values())
    all_axes = panel.subplots(1, len(matrices), squeeze=False)[0]
    for axes, (name, matrix) in zip(all_axes, matrices.items(), strict=True):
        tasks = len(matrix)
        square = [
            [math.nan if cell is None else cell for cell in row] + [math.nan] * (tasks - len(row))
            for row in matrix
        ]
        image = axes.imshow(
            square,
            cmap=mpl.colormaps["RdBu"].with_extremes(bad="0.88"),
            vmin=scale.low,
            vmax=scale.high,
            extent=(0.5, tasks + 0.5, tasks + 0.5, 0.5),
        )
        axes.locator_params(integer=True, nbins=5)
        axes.set_title(printable(name), fontsize=9)
        axes.set_xlabel("task scored")
    all_axes[0].set_ylabel("after task")
    panel.colorbar(image, ax=all_axes, label="forgetting", shrink=0.8)
