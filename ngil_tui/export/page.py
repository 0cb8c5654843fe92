"""What all figures share: their style, a block of panels for each graph, and their files."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler

from ngil_tui.common.text import printable
from ngil_tui.export import latex
from ngil_tui.export.layout import WIDTHS, Layout
from ngil_tui.export.names import with_formulas

SMALLEST_POINTS = 7.5
"""It stays above 7 points when a figure shrinks to the narrower columns of LaTeX's article."""
# Okabe and Ito's colours. 7 colours and 10 markers give 70 different pairs.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c8c8c")
MARKERS = "os^Dv<>PXp"
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": "medium",
    "figure.titlesize": "medium",
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "figure.constrained_layout.hspace": 0.04,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "legend.borderaxespad": 0.1,
    "savefig.dpi": 300,
    # Publishers refuse Type 3 fonts, and text that is drawn as outlines cannot be edited.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "ngil",
}
_UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_LETTER_WIDTH, _HANDLE_WIDTH, _LINE_HEIGHT = 0.6, 3.7, 1.5
"""In multiples of the type's size."""
_TALLEST_PANEL_INCHES = 1.9

Legend = Mapping[str, Mapping[str, Any]]
"""The properties of each label's line."""


def styled(layout: Layout) -> AbstractContextManager[None]:
    """Return a context in which matplotlib has ngil's style and the layout's, and no rc file's."""
    return matplotlib.style.context(["default", _STYLE, layout.style_settings()])


class PaperFigure(Figure):
    """A matplotlib figure that keeps its style when it is saved, and whose `caption` is text."""

    caption = ""
    asked = Layout()

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled(self.asked):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=144)
        return file.getvalue()

    def content(self, form: str, warn: Callable[[str], None] = lambda _: None) -> bytes:
        """Return it as `svg`, `png` or `pdf`, with no date, so equal figures give equal bytes."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.savefig(file := io.BytesIO(), format=form, metadata=_UNDATED.get(form))
        said = " ".join(str(warning.message) for warning in caught)
        # A viewer draws the text of an SVG with its own fonts.
        if "Glyph" in said and form != "svg":
            warn("The figure's font lacks some characters of a name. An svg keeps them.")
        if "collapsed to zero" in said:
            warn("The figure is too small for its panels. Give it more room, or fewer columns.")
        return file.getvalue()

    def as_latex(self, name: str, warn: Callable[[str], None]) -> bytes:
        """Return a float with the caption, which includes this figure from the file `name`."""
        if (usable := re.sub(r"[^\w .+-]", "_", name)) != name:
            warn(f"LaTeX cannot include a file with that name. Its caption expects {usable}.")
        return latex.figure(usable, self.caption, *self.get_size_inches()).encode()


class Panels(NamedTuple):
    """What one graph's block of a figure must hold."""

    heading: str
    panels: int
    legend: Legend = MappingProxyType({})


class Shape(NamedTuple):
    """The room that one kind of panel needs, in inches with its labels."""

    narrowest: float = 2.1
    aspect: float = 0.75
    bar: float = 0.0
    """The width that each block needs for a colour bar."""
    title: float = 0.0
    """The height that each panel needs for a title."""


LINES = Shape()


class Block(NamedTuple):
    """One graph's part of a figure."""

    part: SubFigure
    axes: list[Axes]
    across: int
    inches: float
    """The width of a panel."""


def arranged(
    wanted: Sequence[Panels], layout: Layout, shape: Shape = LINES
) -> tuple[PaperFigure, list[Block]]:
    """Return a figure with a titled block for each graph, above a legend of its own."""
    most = max(each.panels for each in wanted)
    is_small = len(wanted) == 1 and most * shape.narrowest + shape.bar <= WIDTHS["column"]
    width = layout.inches or WIDTHS["column" if is_small else "page"]
    across = _evenly(most, layout.columns or int((width - shape.bar) / shape.narrowest))
    fitting = int(width / (across * shape.narrowest + shape.bar))
    abreast = _evenly(len(wanted), layout.columns // across if layout.columns else fitting)
    block_inches = width / abreast
    inches = max(block_inches - shape.bar, 0.1) / across

    def height(each: Panels) -> float:
        panel = min(inches * shape.aspect, _TALLEST_PANEL_INCHES) + shape.title
        legend = _legend_size(each.legend, block_inches)[1]
        return math.ceil(each.panels / across) * panel + (1 + legend) * _inches(_LINE_HEIGHT)

    heights = [max(map(height, wanted[n : n + abreast])) for n in range(0, len(wanted), abreast)]
    figure = PaperFigure((width, layout.height or sum(heights)), layout="constrained")
    figure.asked = layout
    places, blocks = figure.add_gridspec(len(heights), abreast, height_ratios=heights), []
    for place, each in enumerate(wanted):
        part = figure.add_subfigure(places[place])
        part.suptitle(wrapped(each.heading, 0.85 * block_inches), weight="bold")
        # A lone line plot takes its block's width, and heatmaps keep their columns.
        columns = 1 if each.legend and each.panels == 1 else across
        grid = part.add_gridspec(math.ceil(each.panels / columns), columns)
        axes = [part.add_subplot(grid[index]) for index in range(each.panels)]
        blocks.append(Block(part, axes, across, inches))
        if each.legend:
            _add_legend(part, each.legend, block_inches)
    return figure, blocks


def _evenly(count: int, most: int) -> int:
    """Return how many of `count` to put in a row of at most `most`, to fill the last row best."""
    return math.ceil(count / math.ceil(count / max(most, 1)))


def _inches(sizes: float) -> float:
    return sizes * matplotlib.rcParams["font.size"] / 72


def _legend_size(legend: Legend, inches: float) -> tuple[int, int]:
    """Return how many columns of `legend` fit in `inches`, and how many lines it then has."""
    labels = [wrapped(label, inches - 0.5).splitlines() or [""] for label in legend]
    letters = [max(len(re.sub(r"\\[a-zA-Z]+", "", line)) for line in label) for label in labels]

    def fits(columns: int) -> bool:
        widest = (max(column, default=0) for column in np.array_split(letters, columns))
        return sum(_inches(_HANDLE_WIDTH + _LETTER_WIDTH * each) for each in widest) <= inches

    count = len(labels) or 1
    columns = _evenly(count, max(filter(fits, range(1, count + 1)), default=1))
    return columns, math.ceil(len(labels) / columns) * max(map(len, labels), default=0)


def _add_legend(part: SubFigure, legend: Legend, inches: float) -> None:
    handles = [Line2D([], [], **style) for style in legend.values()]
    columns = _legend_size(legend, inches)[0]
    drawn = part.legend(handles, ["…"] * len(legend), loc="outside lower center", ncols=columns)
    # Set afterwards, as some versions leave out a label that begins with an underscore.
    for text, label in zip(drawn.get_texts(), legend, strict=True):
        text.set_text(wrapped(label, inches - 0.5))


def colours() -> list[Any]:
    """Return the present style's colours for lines."""
    return matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", list(_COLOURS))


def wrapped(text: str, inches: float = 3) -> str:
    """Return a user's text for matplotlib, in at most three lines of `inches` or with formulas."""
    # XML does not allow U+FFFE and U+FFFF.
    legal = re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
    if (marked := with_formulas(legal, _literal)) != _literal(legal):
        return marked
    letters = max(int(inches / _inches(_LETTER_WIDTH)), 4)
    return _literal(textwrap.fill(legal, letters, max_lines=3, placeholder="…"))


def _literal(text: str) -> str:
    return text.replace("$", r"\$")
