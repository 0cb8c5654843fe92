"""Show results in a notebook: the commands' own tables and heatmaps, as HTML."""

import io
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from rich.console import Console, Group, RenderableType

from engine.evaluation.metrics import Metric
from ngil_tui.analysis.comparison import Comparison
from ngil_tui.render.comparison import answer
from ngil_tui.render.panels import compared_panels, panel_rows
from ngil_tui.render.text import plain

if TYPE_CHECKING:
    import pandas as pd

_WIDTH, _ABREAST, _MOST_HEATMAPS, _HEATMAP_LINES = 110, 3, 9, 16
# Both colours are set, so that a dark theme does not hide the text.
_PAGE = (
    '<pre style="color:{foreground};background:{background};padding:1em;line-height:1.15;'
    "font-family:Menlo,'DejaVu Sans Mono',Consolas,monospace;white-space:pre;overflow-x:auto\">"
    "{code}</pre>"
)


def as_html(draw: Callable[[Console], RenderableType]) -> str:
    """Return what `draw` would show in a terminal."""
    console = Console(
        file=io.StringIO(),
        width=_WIDTH,
        color_system="truecolor",
        no_color=False,
        force_jupyter=False,
        record=True,
    )
    console.print(draw(console))
    return console.export_html(code_format=_PAGE, inline_styles=True)


def comparison_html(comparison: Comparison, metric: Metric) -> str | None:
    """Return each section's ranking, and the heatmaps of its best groups."""

    def draw(console: Console) -> Group:
        parts: list[RenderableType] = []
        for section in comparison.sections:
            panels = compared_panels(section.ranking(metric).groups[:_MOST_HEATMAPS], "accuracy")
            parts += [answer(section, [metric]), ""]
            parts += panel_rows(console, panels, _ABREAST, _HEATMAP_LINES)
        return Group(*parts, *(plain(warning, "dim") for warning in comparison.warnings))

    return as_html(draw) if comparison.sections else None


def shown_as(table: "pd.DataFrame", html: Callable[[], str | None]) -> "pd.DataFrame":
    """Return `table`, which a notebook shows as `html`. One that is made from it is a plain one."""
    shown = _table_class()(table)
    shown.attrs = table.attrs
    vars(shown)["_html"] = html, table.copy()
    return shown


@cache
def _table_class() -> Any:
    import pandas as pd

    class Ranking(pd.DataFrame):  # type: ignore[misc]
        def _repr_html_(self) -> str | None:
            html, original = vars(self)["_html"]
            return html() if self.equals(original) else super()._repr_html_()

        def __reduce__(self) -> Any:
            return self.copy().__reduce__()

    return Ranking
