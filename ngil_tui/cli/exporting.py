"""The `export` and `import` commands."""

from pathlib import Path
from typing import Annotated

import typer

from engine.data.paths import typed_path
from engine.errors import UsageError
from ngil_tui.cli.choosing import Against, Chosen, Over, Pooled, View
from ngil_tui.cli.common import (
    AsJson,
    Home,
    open_store,
    print_json,
    print_runs,
    say,
    warn,
    warn_unused,
)
from ngil_tui.cli.flags import option, output_option
from ngil_tui.common import job_messages
from ngil_tui.common.stdout import results
from ngil_tui.export.document import FORMATS, KINDS, Document, format_of
from ngil_tui.export.layout import Layout
from ngil_tui.export.names import Names

_BINARY = ("png", "pdf", "bundle")
_FORMAT_HELP = f"{', '.join(FORMATS)}. By default the file's extension, or else markdown."
_FIGURE_HELP = f"{', '.join(KINDS)}. By default heatmaps."
_ACROSS_HELP = "Give each value of this option a column, or put it on a sweep's x axis."
_NODE_DATA_HELP = "Put your own graphs' node ids, labels, categories, rows and logs in the bundle."
_NAME_HELP = r"What LaTeX and figures print for a data set, option or row. \(…\) is maths."
_WIDTHS = "ngil_tui.export.layout:WIDTHS"


def export(
    runs: Chosen = None,
    form: Annotated[
        str | None, option("NAME", _FORMAT_HELP, "--format", "-f", offer=f"{__name__}:FORMATS")
    ] = None,
    output: Annotated[Path | None, output_option()] = None,
    figure: Annotated[str | None, option("NAME", _FIGURE_HELP, offer=f"{__name__}:KINDS")] = None,
    metric: Annotated[
        str | None,
        option("A,B", "The columns or curves, as in fap,faf. efficiency gives the costs."),
    ] = None,
    against: Against = None,
    across: Annotated[str | None, option("KEY", _ACROSS_HELP)] = None,
    over: Over = None,
    ranks: Annotated[
        bool, typer.Option("--ranks", help="Add each row's mean rank over the table's columns.")
    ] = False,
    name: Annotated[list[str] | None, option("KEY=TEXT", _NAME_HELP)] = None,
    width: Annotated[
        str | None, option("SIZE", "A figure's width: column, page or inches.", offer=_WIDTHS)
    ] = None,
    height: Annotated[float | None, option("INCHES", "A figure's height.")] = None,
    columns: Annotated[int | None, option("N", "The most panels side by side.")] = None,
    style: Annotated[str | None, option("NAME", "A matplotlib style, or its file.")] = None,
    pooled: Pooled = None,
    view: View = None,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Put the trained models in the bundle too.")
    ] = False,
    node_data: Annotated[bool, typer.Option("--node-data", help=_NODE_DATA_HELP)] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Write runs as a table, a figure, a report, or a bundle for another store."""
    from ngil_tui.analysis.filters import chosen_reports
    from ngil_tui.export import files

    output = files.named(output)
    if as_json and format_of(form or "json", None) != "json":
        raise UsageError(f"--json and --format {form} ask for two formats. Give one.")
    form = format_of("json" if as_json else form, output)
    metrics = metric.split(",") if metric else []
    document = Document(
        form,
        figure,
        metrics,
        against,
        view,
        across,
        ranks,
        pooled,
        checkpoints,
        node_data,
        over,
        _names(name),
        Layout(width, height, columns, style),
    )
    if form in _BINARY and output is None and (results().isatty() or job_messages.width()):
        raise UsageError(f"A terminal cannot show a {form} file. Name one with --output.")
    if form == "bundle":
        warn_unused("on a bundle", {"--groups": pooled, "--runs": pooled is False})
    if form in ("csv", "latex", "markdown") and pooled is False:
        warn_unused("on a table of single runs", {"--against": against})

    store = open_store(home)
    reports = chosen_reports(store, runs or [], view, may_pool=document.may_pool)
    said = document.save(store, reports, output, warn)
    if said:
        say(said)
    if output:
        say(f"Wrote {output}.")


def _names(pairs: list[str] | None) -> Names | None:
    if wrong := [pair for pair in pairs or () if "=" not in pair]:
        raise UsageError(f"--name takes KEY=TEXT, as in lr=Step, and not {wrong[0]!r}.")
    return Names(dict(pair.split("=", 1) for pair in pairs)) if pairs else None


def import_(
    bundle: Annotated[
        Path, typer.Argument(metavar="FILE", help="From `ngil export RUN... -o runs.ngil`.")
    ],
    trust_code: Annotated[
        bool,
        typer.Option("--trust-code", help="Let later commands run the Python methods in it."),
    ] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Add the runs of a bundle from another store.

    Runs that the store already has are not added again. For a graph, see `ngil data import`.
    """
    from ngil_tui.export.bundles import importing
    from store.references import label

    with importing.opened(typed_path(bundle)) as opened:
        store = open_store(home)
        imported = importing.import_runs(store, opened, trust_code=trust_code)
    if as_json:
        print_json([{"id": label(each.run_id), "outcome": each.outcome} for each in imported])
    else:
        print_runs(store, [each.run_id for each in imported if each.outcome != "present"], False)
    for sentence in importing.summary(imported):
        say(sentence)
