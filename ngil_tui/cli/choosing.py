"""The options with which `compare` and `export` choose runs and group them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from engine.errors import UsageError
from ngil_tui.cli.flags import option

if TYPE_CHECKING:
    from ngil_tui.analysis.report import Report
    from store.database import Store

Chosen = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="RUN",
        help="run7, a name, last or run3-run9; or filters, as in tag=paper dataset=cora.",
    ),
]
View = Annotated[str | None, option("NAME", "Use this stored view instead of the run's own.")]
Pooled = Annotated[
    bool | None,
    typer.Option(
        "--groups/--runs",
        help="Group seeds as mean ± sd, or show each run. By default, several seeds are grouped.",
        show_default=False,
    ),
]
Against = Annotated[str | None, option("NAME", "The baseline: a method, a group's label or a run.")]
Over = Annotated[str | None, option("KEY", "Average over this option, as over the seeds.")]


def choose(
    store: "Store", words: Sequence[str] | None, view: str | None, may_pool: bool
) -> list["Report"]:
    """Return the runs that `words` name or filter. Refuse no match, or a run that lacks `view`.

    With `may_pool`, also refuse seeds that were picked by their scores.
    """
    from ngil_tui.analysis.filters import chosen_ids, refuse_picked_seeds
    from ngil_tui.analysis.report import reports_of
    from store import queries

    if not words:
        raise UsageError("Name runs, as in run1-run9, or give filters, as in tag=paper.")
    with store.reading() as session:
        reports = reports_of(session, queries.runs(session, chosen_ids(session, words)))
        if may_pool:
            refuse_picked_seeds(session, words, [report.run for report in reports])
    if not reports:
        raise UsageError(f"No run matches {' '.join(words)}. `ngil list` shows them.")
    for report in reports:
        if report.results:
            report.check_view(view)
    return reports
