"""One page with the tables, the figures and the runs, which needs no other file and no script."""

from base64 import b64encode
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from ngil_tui import __version__
from ngil_tui.analysis import wording
from ngil_tui.analysis.group_comparison import Section, Standings
from ngil_tui.analysis.measures import COSTS, FAF, FAP, HEADLINES, Measure
from ngil_tui.common import text
from ngil_tui.export import figures
from ngil_tui.export.sheets import sheet


def write(standings: Standings, measures: Sequence[Measure]) -> str:
    scores = [measure for measure in measures if not measure.is_cost]

    def figure(kind: str, section: Section) -> str:
        """An image, and not inline: the ids in one SVG would clash with those in the next."""
        drawn = figures.draw(kind, [section], scores, "svg")
        return f"data:image/svg+xml;base64,{b64encode(drawn).decode()}"

    environment = Environment(
        loader=PackageLoader("ngil_tui.export"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value, lines=True) if type(value) is str else value,
    )
    columns = list(dict.fromkeys([*HEADLINES, *scores, *COSTS]))
    return environment.get_template("report.html").render(
        standings=standings,
        tested=scores or (FAP, FAF),
        sheet_of=lambda section: sheet([section], columns, tested=False),
        figure=figure,
        has_figures=figures.fits(standings.sections),
        wording=wording,
        text=text,
        version=__version__,
    )
