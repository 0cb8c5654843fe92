"""The `compare` command, and the ranking with which it and a grid end."""

import shlex
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Group

from engine.errors import UsageError
from engine.evaluation.metrics import FAP, Metric
from ngil_tui.cli import common
from ngil_tui.cli.choosing import Against, Chosen, Over, Pooled, View
from ngil_tui.cli.common import AsJson, Home, console, open_store, print_json, say, warn
from ngil_tui.cli.flags import option

if TYPE_CHECKING:
    from ngil_tui.analysis.comparison import Comparison


def compare(
    runs: Chosen = None,
    against: Against = None,
    metric: Annotated[
        str | None,
        option("A,B", f"What to rank by, as in faf or FILE.py. By default {FAP.spelt_out}."),
    ] = None,
    over: Over = None,
    pooled: Pooled = None,
    details: Annotated[
        bool, typer.Option("--details", help="Also print each test, and plots of the scores.")
    ] = False,
    fill: Annotated[
        bool, typer.Option("--fill", help="If it is unclear, first train up to ten seeds of each.")
    ] = False,
    classes: Annotated[
        bool, typer.Option("--classes", help="Compare the recall of each class instead.")
    ] = False,
    view: View = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Rank runs, or groups of seeds, and say which is best and whether that is clear."""
    from ngil_tui.analysis.comparison import in_sections, run_differences, side_by_side
    from ngil_tui.analysis.diagnosis import compare_classes
    from ngil_tui.analysis.filters import chosen_reports
    from ngil_tui.analysis.groups import has_groups
    from ngil_tui.analysis.report import named_metrics
    from ngil_tui.render.classes import comparison_of_classes
    from ngil_tui.render.comparison import title

    if pooled is False and (against or fill or over):
        raise UsageError("--against, --over and --fill are for groups. Drop them, or drop --runs.")
    store = open_store(home)
    reports = chosen_reports(store, runs or [], view, may_pool=pooled is not False)
    if len(reports) < 2:
        raise UsageError("Name two different runs or more, as in `ngil compare run1 run2`.")
    if pooled is None:
        has_seeds = len(reports) > 2 and has_groups([report.run for report in reports])
        pooled = has_seeds or bool(against or metric or fill or over)
    common.warn_unused("with --classes", {"--metric": classes and metric})
    common.warn_unused("with --classes or --json", {"--details": details and (classes or as_json)})
    tested = named_metrics((metric or "").split(","), reports) or [FAP]
    comparison = (
        in_sections(reports, view, against=against, over=over)
        if pooled
        else side_by_side(reports, view, store)
    )
    if not comparison.sections:
        raise UsageError(
            f"No chosen run is finished ({reports[0].label} is {reports[0].run.status}). --runs "
            "compares the tasks finished so far."
        )
    if fill:
        from engine.training.inputs import Datasets
        from ngil_tui.cli.foreground import train_quietly
        from ngil_tui.jobs.rerunning import filled

        datasets = Datasets(say)
        train = partial(train_quietly, store, datasets=datasets)
        reports = filled(store, comparison, tested[0], datasets, train)
        comparison = in_sections(reports, view, against=against, over=over)
    if not (classes or as_json):
        flags = {"--against": against, "--metric": metric, "--view": view, "--home": home}
        given = (word for flag, value in flags.items() if value for word in (flag, str(value)))
        print_ranking(comparison, [*(runs or ()), *given], tested, details=details)
        return
    if classes:
        for_classes = [(s, s.ranking(FAP)) for s in comparison.sections]
        sides = {s: [r.baseline, *r.others] if pooled else s.groups for s, r in for_classes}
        if as_json:
            print_json(list(map(compare_classes, sides.values())))
        else:
            for section, groups in sides.items():
                console().print(Group(title(section), *comparison_of_classes(groups)))
    else:
        # Programs read this, so it has both the runs and their groups, whichever would be shown.
        document = (comparison if pooled else in_sections(reports, view)).as_json(tested[0])
        if verdict := comparison.sections[0].verdict:
            document |= verdict.as_json()
        print_json(document | run_differences(reports, view) | {"warnings": comparison.warnings})
    warn(*comparison.warnings)


def print_ranking(
    comparison: "Comparison",
    words: Sequence[str],
    metrics: Sequence[Metric] = (FAP,),
    *,
    details: bool = False,
) -> None:
    """Print the evidence, the warnings, and last the answer. `words` follow `ngil compare`."""
    from ngil_tui.render import comparison as render

    out, sections = console(), comparison.sections
    for section in sections:
        for part in render.evidence(out, section, metrics, details=details):
            out.print(part)
    warn(*comparison.warnings)
    if len(sections) > 1:
        out.print("The tables differ in tasks or protocol, so their scores are not comparable.")
    for section in sections:
        out.print(*([""] if len(sections) > 1 else []), render.answer(section, metrics))
    if missing := comparison.missing_seeds(metrics[0]):
        command = shlex.join(["ngil", "compare", *words, "--fill"])
        say(f"`{command}` {render.seeds_offer(missing)}.", "dim")
