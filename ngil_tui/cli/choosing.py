"""The options with which `compare` and `export` choose runs and group them."""

from typing import Annotated

import typer

from ngil_tui.cli.flags import option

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
