"""The `list`, `show`, `logs` and `compare` commands."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from engine.errors import UsageError
from engine.evaluation.metrics import FAP
from ngil_tui import __version__
from ngil_tui.cli import choosing, common
from ngil_tui.cli.choosing import Against, Chosen, Pooled, View
from ngil_tui.cli.common import AsJson, Home, OneRun, console, open_store, print_json, say, warn
from ngil_tui.cli.flags import items, option
from ngil_tui.common.stdout import results
from ngil_tui.common.text import printable

if TYPE_CHECKING:
    from store.database import Store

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
    columns: Annotated[
        str | None, option("A,B", "The columns: any metrics and options, as in method,lr,fap.")
    ] = None,
    save: Annotated[str | None, option("NAME", "Keep the filter, to use as @NAME.")] = None,
    forget: Annotated[str | None, option("NAME", "Delete a named filter.")] = None,
    saved: Annotated[bool, typer.Option("--saved", help="List the named filters.")] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """List the stored runs."""
    from ngil_tui.analysis.filters import matching_ids, save_filter
    from ngil_tui.analysis.sorting import find_metric, ranked
    from ngil_tui.render.columns import default_columns, find_columns, with_metric

    common.warn_unused("without --sort", {"--reverse": reverse and sort is None})
    common.warn_unused("with --json, which has every column", {"--columns": as_json and columns})
    if save is not None and not "".join(terms or ()).strip():
        raise UsageError("There is no filter to keep. Give one, as in method=regnn --save mine.")
    store = open_store(home)
    for name, text in ((forget, ""), (save, " ".join(terms or ()))):
        if name is not None:
            with store.writing() as session:
                save_filter(session, name, text)
    if saved or forget is not None:
        given = {"A filter": terms and save is None, "--sort": sort, "--columns": columns}
        common.warn_unused("on the named filters", given | {"--limit": limit is not None})
        _print_filters(store, as_json)
        return
    with store.reading() as session:
        chosen = find_columns(session, items(columns) or ()) if columns else default_columns()
        run_ids = matching_ids(session, " ".join(terms or ()))
        metric = None if sort is None else find_metric(session, sort)
        if metric:
            run_ids = ranked(session, run_ids, metric, descending=not reverse)
    if limit is None:
        limit = 0 if as_json else _LISTED_BY_DEFAULT
    shown = run_ids[: limit or None] if metric else run_ids[-limit:]
    common.print_runs(store, shown, as_json, with_metric(chosen, metric) if metric else chosen)
    if not run_ids:
        say("No run matches." if terms else "No runs yet. Try `ngil run --method regnn`.")
    elif 0 < limit < len(run_ids):
        which = "first" if metric else "newest"
        say(f"These are the {which} {limit} of {len(run_ids):,} runs. --limit 0 lists all.")


def _print_filters(store: "Store", as_json: bool) -> None:
    from ngil_tui.render.tables import key_values
    from store import preferences

    with store.reading() as session:
        named = preferences.filters(session)
    common.print_result(named, as_json, lambda _: key_values({f"@{n}": named[n] for n in named}))
    if not named:
        say("No filter has a name. `ngil list method=regnn --save mine` keeps one.")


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
    task: Annotated[int | None, option("N", "With --classes, only this task's classes.")] = None,
    after: Annotated[int | None, option("N", "With --classes, as of after this task.")] = None,
    lost: Annotated[
        str | None, option("CLASS", "Print this class's nodes that were right and are now wrong.")
    ] = None,
    nodes: Annotated[
        bool, typer.Option("--nodes", help="Print each test node's predicted classes, as CSV.")
    ] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Show one run: its heatmaps, metrics, what it forgot, and its tasks and options."""
    from engine.config.files import format_config
    from ngil_tui.cli import evidence
    from ngil_tui.render import runs as render
    from store import queries

    store, out = open_store(home), console()
    report = common.find_report(store, run)
    choosing.check_view([report], view)
    parts = {"--config": config, "--losses": losses, "--nodes": nodes, "--lost": lost is not None}
    part = next(filter((parts := parts | {"--classes": classes}).get, parts), None)
    if part != "--classes":
        given = {"--task": task is not None, "--after": after is not None}
        common.warn_unused(f"with {part}" if classes else "without --classes", given)
    if part:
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
    elif lost is not None:
        evidence.print_lost(store, report, lost, as_json)
    elif classes:
        evidence.print_classes(store, report, view or report.headline_view, task, after, as_json)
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
    classes: Annotated[
        bool, typer.Option("--classes", help="Compare the recall of each class instead.")
    ] = False,
    view: View = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Compare runs, or groups of seeds with paired tests. The first one is the baseline."""
    from ngil_tui.analysis.comparison import Comparison
    from ngil_tui.analysis.groups import has_several_seeds, shared_table
    from ngil_tui.analysis.report import named_metrics
    from ngil_tui.cli import evidence
    from ngil_tui.render.compare import caption, comparison_report

    if pooled is False and (against or metric):
        raise UsageError("--against and --metric are for groups. Drop them, or drop --runs.")
    reports = choosing.choose(open_store(home), runs, view)
    if len(reports) < 2:
        raise UsageError("Name two different runs or more, as in `ngil compare run1 run2`.")
    if pooled is None:
        chosen = [report.run for report in reports]
        has_seeds = len(reports) > 2 and (has_several_seeds(chosen) or bool(shared_table(chosen)))
        pooled = has_seeds or bool(against or metric)
    comparison, out = Comparison(reports, view), console()
    if classes:
        common.warn_unused("with --classes", {"--metric": metric})
    if classes and not pooled:
        evidence.print_compared([{caption(r): [r] for r in reports}], view, as_json)
        warn(*comparison.warnings())
        return
    if not (pooled or as_json):
        out.print(comparison_report(out, comparison))
        warn(*comparison.warnings())
        return

    from ngil_tui.analysis.group_comparison import GroupComparison
    from ngil_tui.render.group_comparison import groups_report, title

    groups = GroupComparison(reports, view)
    tested = named_metrics((metric or "").split(","), reports) or [FAP]
    if pooled and not groups.sections:
        raise choosing.nothing_finished(reports, "--runs compares the tasks finished so far.")
    if against:
        groups.choose_baseline(against)
    warnings = groups.warnings() if pooled else comparison.warnings()
    if classes:
        sections = groups.sections
        evidence.print_compared(
            [s.sides() for s in sections], view, as_json, [*map(title, sections)]
        )
    elif as_json:
        print_json(comparison.as_json() | {"groups": groups.as_json(), "warnings": warnings})
    else:
        out.print(groups_report(groups, tested))
    warn(*warnings)
