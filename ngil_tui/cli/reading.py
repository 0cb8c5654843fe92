"""The `list`, `show`, `logs` and `compare` commands."""

import time
from typing import Annotated

import typer

from engine.errors import UsageError
from engine.evaluation.metrics import FAP
from ngil_tui import __version__
from ngil_tui.cli import choosing, common
from ngil_tui.cli.choosing import Against, Chosen, Pooled, View
from ngil_tui.cli.common import AsJson, Home, OneRun, console, open_store, print_json, say, warn
from ngil_tui.cli.flags import option
from ngil_tui.common.stdout import results
from ngil_tui.common.text import printable

_LISTED_BY_DEFAULT = 50
_FOLLOW_SECONDS = 0.2


def list_(
    terms: Annotated[
        list[str] | None, typer.Argument(metavar="FILTER", help="As in method=regnn 'fap>70'.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="The newest N, or 0 for all. Tables default to 50."),
    ] = None,
    sort: Annotated[
        str | None, option("METRIC", "Show this metric, and list the highest first.")
    ] = None,
    reverse: Annotated[
        bool, typer.Option("--reverse", help="With --sort, the lowest first.")
    ] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """List the stored runs."""
    from ngil_tui.analysis.filters import matching_ids
    from ngil_tui.analysis.sorting import find_metric, ranked

    common.warn_unused("without --sort", {"--reverse": reverse and sort is None})
    store = open_store(home)
    with store.reading() as session:
        run_ids = matching_ids(session, " ".join(terms or ()))
        metric = None if sort is None else find_metric(session, sort)
        if metric:
            run_ids = ranked(session, run_ids, metric, descending=not reverse)
    if limit is None:
        limit = 0 if as_json else _LISTED_BY_DEFAULT
    shown = run_ids[: limit or None] if metric else run_ids[-limit:]
    common.print_runs(store, shown, as_json, [metric] if metric else [])
    if not run_ids:
        say("No run matches." if terms else "No runs yet. Try `ngil run --method regnn`.")
    elif 0 < limit < len(run_ids):
        which = "first" if metric else "newest"
        say(f"These are the {which} {limit} of {len(run_ids):,} runs. --limit 0 lists all.")


def show(
    run: OneRun,
    view: View = None,
    config: Annotated[
        bool, typer.Option("--config", help="Print a config file that repeats the run.")
    ] = False,
    losses: Annotated[bool, typer.Option("--losses", help="Print its loss curves.")] = False,
    classes: Annotated[
        bool, typer.Option("--classes", help="Print which classes were forgotten, and for which.")
    ] = False,
    nodes: Annotated[
        bool, typer.Option("--nodes", help="Print each test node's predicted classes, as CSV.")
    ] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Show one run: its heatmaps, metrics, tasks and options."""
    from engine.config.files import format_config
    from ngil_tui.cli import evidence
    from ngil_tui.render import runs as render
    from store import queries

    store, out = open_store(home), console()
    report = common.find_report(store, run)
    choosing.check_view([report], view)
    parts = {"--config": config, "--losses": losses, "--nodes": nodes, "--classes": classes}
    if part := next(filter(parts.get, parts), None):
        unused = parts | {part: False, "--view": view and part != "--classes"}
        common.warn_unused(f"with {part}", unused)
    elif as_json:
        common.warn_unused('with --json, which has every view under "views"', {"--view": view})
    if config and as_json:
        print_json(report.run.config)
    elif config:
        common.print_toml(format_config(report.run.config, __version__))
    elif losses:
        with store.reading() as session:
            curves = queries.losses(session, report.run.id)
        common.print_result(curves, as_json, render.losses_table)
    elif nodes:
        evidence.print_nodes(store, report, as_json)
    elif classes:
        evidence.print_classes(store, report, view or report.headline_view, as_json)
    elif as_json:
        print_json(report.as_json())
    else:
        out.print(render.details(out, report, view))


def logs(
    run: OneRun,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Print new lines too.")] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Print a run's log. With --json, each line is a JSON string."""
    from ngil_tui.jobs.control import refresh
    from store.logs import LogReader
    from store.tables import ACTIVE

    store = open_store(home)
    report = common.find_report(store, run)
    reader = LogReader(store, report.run.id)
    while True:
        ended = not follow or report.run.status not in ACTIVE
        for line in reader.new_lines(final=ended):
            if as_json:
                print_json(line)
            else:
                print(printable(line, lines=True), file=results(), flush=True)
        if ended:
            break
        time.sleep(_FOLLOW_SECONDS)
        refresh(store)
        report = common.find_report(store, report.label)
    if report.run.status == "lost":
        say(f"{report.label} is lost. {report.run.error}")


def compare(
    runs: Chosen = None,
    against: Against = None,
    metric: Annotated[
        str | None, option("A,B", f"What to test, as in faf,accuracy. By default {FAP.spelt_out}.")
    ] = None,
    pooled: Pooled = None,
    view: View = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Compare runs, or groups of seeds with paired tests. The first one is the baseline."""
    from ngil_tui.analysis.groups import has_several_seeds
    from ngil_tui.analysis.report import Comparison
    from ngil_tui.render.compare import comparison_report

    if pooled is False and (against or metric):
        raise UsageError("--against and --metric are for groups. Drop them, or drop --runs.")
    reports = choosing.choose(open_store(home), runs, view)
    if len(reports) < 2:
        raise UsageError("Name two different runs or more, as in `ngil compare run1 run2`.")
    if pooled is None:
        has_seeds = len(reports) > 2 and has_several_seeds(report.run for report in reports)
        pooled = has_seeds or bool(against or metric)
    comparison, out = Comparison(reports, view), console()
    if not (pooled or as_json):
        out.print(comparison_report(out, comparison))
        warn(*comparison.warnings())
        return

    from ngil_tui.analysis.group_comparison import GroupComparison
    from ngil_tui.render.group_comparison import groups_report

    groups = GroupComparison(reports, view)
    tested = choosing.parse_metrics(metric, reports) or [FAP]
    if pooled and not groups.sections:
        raise choosing.nothing_finished(reports, "--runs compares the tasks finished so far.")
    if against:
        groups.choose_baseline(against)
    warnings = groups.warnings() if pooled else comparison.warnings()
    if as_json:
        print_json(comparison.as_json() | {"groups": groups.as_json(), "warnings": warnings})
    else:
        out.print(groups_report(groups, tested))
    warn(*warnings)
