"""Scatter plots of groups' scores against their stored bytes and training time."""

from rich.console import Group as Stack
from rich.console import RenderableType
from textual.widget import Widget

from engine.evaluation.metrics import Metric
from ngil_tui.analysis.group_comparison import Section
from ngil_tui.render import group_comparison as render

_AXIS_LINES, _FEWEST_LINES = 2, 3


class Costs(Widget):
    """The cost plots of the groups that share a data set and protocol, with their legend."""

    _shown: tuple[Section, Metric] | None = None

    def show(self, section: Section, metric: Metric) -> None:
        """Plot `metric` for the groups of `section`."""
        self._shown, self.border_title = (section, metric), render.costs_title(metric)
        self.refresh()

    def render(self) -> RenderableType:
        if not self._shown:
            return ""
        section, metric = self._shown
        key = render.key(section, self.size.width)
        room = self.size.height - _AXIS_LINES
        lines = key[: max(room // 3, 1)]
        height = max(room - len(lines), _FEWEST_LINES)
        return Stack(*lines, render.cost_plots(section, metric, height))
