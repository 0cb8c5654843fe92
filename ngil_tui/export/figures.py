"""Draw heatmaps, curves and cost plots at the width and type size of a paper's page."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from engine.errors import UsageError
from engine.evaluation.metrics import FAF, FAP, MAIN_COSTS, Matrix, Metric, forgetting
from ngil_tui.analysis.comparison import Section, printed_notes
from ngil_tui.analysis.groups import Group
from ngil_tui.common.text import printable
from ngil_tui.export.document import KINDS
from ngil_tui.render.heatmap import ACCURACY, Scale
from store.database import Store

_MOST_GROUPS, _MOST_SECTIONS = 120, 20
CHANGE = "Change since learnt (points)"
PAGE_INCHES, _HEATMAPS_ACROSS, _MOST_NUMBERED_TASKS = 6.75, 4, 10
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "legend.frameon": False,
    "savefig.dpi": 300,
    # Dollar signs in a name must not start a formula.
    "text.parse_math": False,
    # Publishers refuse Type 3 fonts, and text that is drawn as outlines cannot be edited.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "ngil",
}
_UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
# Okabe and Ito's colours. 7 colours and 10 markers give 70 different pairs.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c8c8c")
MARKERS = "os^Dv<>PXp"

_Styles = dict[str, dict[str, Any]]


class Drawing(NamedTuple):
    """What a figure is drawn from."""

    sections: Sequence[Section]
    metrics: Sequence[Metric]
    store: Store | None = None
    """It is needed for losses and embeddings, which reports do not hold."""


def fits(sections: Sequence[Section], *, is_sweep: bool = False) -> bool:
    """Return whether one figure can hold all groups of `sections`.

    A sweep draws all values of its option in one panel.
    """
    sizes = {(s.across[0] if is_sweep and s.across else s.heading): len(s.groups) for s in sections}
    return sum(sizes.values()) <= _MOST_GROUPS and len(sizes) <= _MOST_SECTIONS


def draw(kind: str, request: Drawing, form: str) -> bytes:
    """Return a figure of one of `KINDS`, as a file of the format `form`."""
    if not fits(request.sections, is_sweep=kind == "sweep"):
        raise UsageError(
            f"A figure holds {_MOST_GROUPS} groups and {_MOST_SECTIONS} protocols at most. Choose "
            "fewer runs, as with dataset=cora."
        )
    build = resolve_name(f"ngil_tui.export.{KINDS[kind]}")
    return saved(lambda: build(request), form)


def saved(build: Callable[[], Figure], form: str) -> bytes:
    """Call `build` under ngil's style, ignoring any matplotlibrc, and return its figure as a file.

    `form` is `svg`, `png` or `pdf`. The file has no date, so equal figures give equal bytes.
    """
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        if form == "svg":
            # A viewer draws the text of an SVG with its own fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        build().savefig(file := io.BytesIO(), format=form, metadata=_UNDATED.get(form))
    return file.getvalue()


def wrapped(text: str, width: int) -> str:
    """Return a user's text as at most three printable lines of `width` characters."""
    return textwrap.fill(_legal(text), width, max_lines=3, placeholder="…", break_on_hyphens=False)


def _legal(text: str) -> str:
    # XML does not allow U+FFFE and U+FFFF.
    return printable(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")


def footnote(figure: Figure, sections: Sequence[Section], first: str, about: str = "") -> None:
    """Add a note below the figure, and make the figure taller by its height.

    It starts with `about`, and then `first` if there are several seeds.
    """
    seeds = sorted({len(group.by_seed) for section in sections for group in section.groups})
    counts = str(seeds[0]) if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]}"
    sentences = [about] if about else []
    if seeds != [1]:
        sentences.append(first.format(seeds=f"{counts} seeds"))
    for section in sections:
        sentences.append(f"On {section.heading}: {section.description}.")
    width, height = figure.get_size_inches()
    text = textwrap.fill(_legal(" ".join(sentences + printed_notes(sections))), int(width * 19))
    room = 0.06 + 0.12 * len(text.splitlines())
    figure.set_size_inches(width, height + room)
    share = room / (height + room)
    figure.set_layout_engine("constrained", rect=(0, share, 1, 1 - share))
    figure.text(0.5, 0.04 / (height + room), text, ha="center", va="bottom", size=6.5)


def heatmaps(request: Drawing) -> Figure:
    """Draw each group's mean matrix of scores."""
    return _heatmaps(request.sections, of_forgetting=False)


def forgetting_heatmaps(request: Drawing) -> Figure:
    """Draw each group's mean change of each task's score since it was learnt."""
    return _heatmaps(request.sections, of_forgetting=True)


def _heatmaps(sections: Sequence[Section], *, of_forgetting: bool) -> Figure:
    convert = forgetting if of_forgetting else list
    drawn = [{g.title: convert(g.matrix()) for g in section.groups} for section in sections]
    matrices = (matrix for panel in drawn for matrix in panel.values())
    scale = Scale.centred(matrices) if of_forgetting else ACCURACY
    across = max(per_row(len(section.groups)) for section in sections)
    side = min((PAGE_INCHES - 0.75) / across, 2.6)
    rows = [math.ceil(len(section.groups) / across) for section in sections]
    heights = [count * (side + 0.2) + 0.3 for count in rows]
    figure = Figure((across * side + 0.75, sum(heights)), layout="constrained")
    parts = figure.add_gridspec(len(sections), 1, height_ratios=heights)
    for place, section in enumerate(sections):
        part = figure.add_subfigure(parts[place])
        part.suptitle(wrapped(section.heading, int(across * side * 12)), weight="bold")
        name = f"{section.groups[0].first.score_name.capitalize()} (%)"
        draw_heatmaps(part, drawn[place], scale, CHANGE if of_forgetting else name, across, side)
    footnote(figure, sections, "Means over {seeds}.")
    return figure


def draw_heatmaps(
    part: SubFigure,
    matrices: dict[str, Matrix],
    scale: Scale,
    name: str,
    across: int,
    inches: float,
) -> None:
    """Draw `matrices` by title, in rows of `across` squares of `inches`, beside a bar of `name`."""
    grid = part.add_gridspec(rows := math.ceil(len(matrices) / across), across)
    for index, (title, matrix) in enumerate(matrices.items()):
        axes = part.add_subplot(grid[index])
        cells = _heatmap(axes, matrix, scale, inches)
        axes.set_title(wrapped(title, int(inches * 13)))
        axes.set_xlabel("Task scored" if index + across >= len(matrices) else "")
        axes.set_ylabel("After task" if index % across == 0 else "")
    bar = part.colorbar(cells, ax=part.axes, label=name, shrink=0.85, aspect=18 * rows)
    bar.ax.spines["outline"].set_visible(False)


def per_row(count: int) -> int:
    """Return how many heatmaps to put in a row, so that the last row is nearly full."""
    return math.ceil(count / math.ceil(count / _HEATMAPS_ACROSS))


def _heatmap(axes: Axes, matrix: Matrix, scale: Scale, inches: float) -> Any:
    tasks = len(matrix)
    values = np.array([row + [None] * (tasks - len(row)) for row in matrix], dtype=float)
    edges, colours = np.arange(tasks + 1) + 0.5, "RdBu" if scale.diverges else "viridis"
    cells = axes.pcolormesh(edges, edges, values, cmap=colours, vmin=scale.low, vmax=scale.high)
    size = min((inches - 0.25) * 72 / tasks / 2.6, 7.5)
    if tasks <= _MOST_NUMBERED_TASKS and size >= 4.5:
        cells.set(edgecolor="white", linewidth=0.5)
        for row, column in zip(*np.nonzero(~np.isnan(values)), strict=True):
            value = values[row, column]
            is_light = np.dot(cells.to_rgba(value)[:3], (0.299, 0.587, 0.114)) > 0.5
            text = scale.text(value, 1 if tasks <= 4 else 0).replace("-", "−")
            colour = "black" if is_light else "white"
            axes.text(column + 1, row + 1, text, ha="center", va="center", size=size, c=colour)
    else:
        # As shapes, thousands of cells make a large file, and viewers show seams between them.
        cells.set_rasterized(tasks > _MOST_NUMBERED_TASKS)
    axes.set(aspect="equal", ylim=(tasks + 0.5, 0.5))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(_task_ticks(tasks))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return cells


def _task_ticks(tasks: int) -> FixedLocator:
    ticks = MaxNLocator(7, steps=[1, 2, 5, 10], integer=True).tick_values(0, tasks)
    return FixedLocator(sorted({1, *(int(tick) for tick in ticks if 0 < tick <= tasks)}))


def panels(sections: Sequence[Section], across: int) -> tuple[Figure, Any, _Styles]:
    """Return a figure with one legend, a row of axes for each section, and each label's style."""
    groups = {g.title: g for section in sections for g in section.groups}
    pairs = zip(itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    styles: _Styles = {}
    for title, group in sorted(groups.items(), key=lambda item: item[1].mark):
        colour, marker = next(pairs)
        styles[title] = {"color": colour, "marker": marker}
        if group.mark:
            styles[title] |= {"color": "black", "linestyle": "--", "markerfacecolor": "white"}
    width = min(3.3 * across, PAGE_INCHES)
    labels = [wrapped(title, 44) for title in styles]
    longest = max(len(line) for label in labels for line in label.splitlines() or [""])
    columns = min(max(int(width / (0.6 + 0.066 * longest)), 1), len(labels))
    lines = math.ceil(len(labels) / columns) * max(label.count("\n") + 1 for label in labels)
    heights = [2.2 * len(sections), 0.1 + 0.17 * lines]
    figure = Figure((width, sum(heights)), layout="constrained")
    parts = figure.add_gridspec(2, 1, height_ratios=heights)
    above, below = figure.add_subfigure(parts[0]), figure.add_subfigure(parts[1])
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = below.legend(handles, ["…"] * len(labels), loc="center", ncols=columns)
    # Set afterwards, as some versions leave out a label that begins with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    grid = above.subplots(len(sections), across, squeeze=False)
    for section, row in zip(sections, grid, strict=True):
        for axes in row:
            axes.set_title(wrapped(section.heading, int(width / across * 11)), weight="bold")
            axes.grid(axis="y")
            axes.set_axisbelow(True)
    return figure, grid, styles


def axis_name(metric: Metric) -> str:
    """Return the label of an axis that shows `metric`."""
    return metric.heading if metric.unit == "number" else f"{metric.heading} ({metric.unit})"


def curves(request: Drawing) -> Figure:
    """Draw each metric after each task, with a line for each group."""
    sections, metrics = request.sections, request.metrics or (FAP, FAF)
    figure, grid, styles = panels(sections, len(metrics))
    for section, row in zip(sections, grid, strict=True):
        for metric, axes in zip(metrics, row, strict=True):
            for group in section.groups:
                task, mean, sd = np.array(group.curve(metric)).reshape(-1, 3).T
                style = styles[group.title]
                axes.fill_between(
                    task, mean - sd, mean + sd, color=style["color"], alpha=0.13, lw=0
                )
                axes.plot(task, mean, markevery=math.ceil(section.tasks / 12), **style)
            axes.set(xlabel="Tasks learnt", ylabel=axis_name(metric))
            axes.xaxis.set_major_locator(_task_ticks(section.tasks))
    footnote(figure, sections, "Means over {seeds}, with bands of ± 1 sd.")
    return figure


def costs(request: Drawing) -> Figure:
    """Draw the first metric against stored bytes and against time."""
    sections, metric = request.sections, request.metrics[0] if request.metrics else FAP
    figure, grid, styles = panels(sections, len(MAIN_COSTS))
    for section, row in zip(sections, grid, strict=True):
        for cost, axes in zip(MAIN_COSTS, row, strict=True):
            _cost_panel(axes, section.groups, metric, cost, styles)
    footnote(figure, sections, "Means over {seeds}, with vertical bars of ± 1 sd.")
    return figure


def _cost_panel(
    axes: Axes, groups: Sequence[Group], metric: Metric, cost: Metric, styles: _Styles
) -> None:
    means = {group: x for group in groups if (x := group.sample(cost).mean) is not None}
    low, high = min(means.values(), default=0), max(means.values(), default=0)
    unit, per = "s" if cost.unit == "seconds" else str(cost.unit), 1
    if cost.unit == "bytes":
        unit, per = ("MiB", 2**20) if high >= 2**20 else ("KiB", 2**10)
    for group, x in means.items():
        if (sample := group.sample(metric)).mean is not None:
            style: dict[str, Any] = styles[group.title] | {"linestyle": "none", "markersize": 5}
            axes.errorbar(x / per, sample.mean, sample.sd, elinewidth=0.8, **style)
    if high > 20 * low > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.ticklabel_format(useOffset=False)
        axes.locator_params("x", nbins=6)
    axes.set(xlabel=f"{cost.full_name.capitalize()} ({unit})", ylabel=axis_name(metric))
