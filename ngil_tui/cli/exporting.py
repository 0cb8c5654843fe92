"""The `export` and `import` commands."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from engine.data.paths import typed_path
from engine.errors import UsageError, unknown
from engine.evaluation.metrics import Metric
from ngil_tui.cli import choosing
from ngil_tui.cli.choosing import Against, Chosen, Pooled, View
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
from ngil_tui.common.text import counted

if TYPE_CHECKING:
    from ngil_tui.analysis.group_comparison import GroupComparison
    from ngil_tui.analysis.report import Report
    from store.database import Store

_TABLES, _PICTURES = ("markdown", "latex", "html"), ("svg", "png", "pdf")
_FORMATS = ("csv", "json", *_TABLES, *_PICTURES, "bundle")
_SHORT_FOR = {"md": "markdown", "tex": "latex", "htm": "html", "ngil": "bundle", "zip": "bundle"}
_BINARY = ("png", "pdf", "bundle")
_FIGURES = ("heatmaps", "forgetting", "curves", "costs")
_FORMAT_HELP = f"{', '.join(_FORMATS)}. By default the file's extension, or else markdown."
_FIGURE_HELP = f"{', '.join(_FIGURES)}. By default heatmaps."
_APPLIES_TO = {
    "--figure": _PICTURES,
    "--metric": (*_TABLES, *_PICTURES),
    "--against": ("csv", "json", *_TABLES),
    "--view": _FORMATS[:-1],
    "--checkpoints": ("bundle",),
}


def export(
    runs: Chosen = None,
    form: Annotated[
        str | None, option("NAME", _FORMAT_HELP, "--format", "-f", offer=f"{__name__}:_FORMATS")
    ] = None,
    output: Annotated[Path | None, output_option()] = None,
    figure: Annotated[
        str | None, option("NAME", _FIGURE_HELP, offer=f"{__name__}:_FIGURES")
    ] = None,
    metric: Annotated[
        str | None, option("A,B", "The columns or curves, as in fap,faf,state_bytes.")
    ] = None,
    against: Against = None,
    pooled: Pooled = None,
    view: View = None,
    with_checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Put the trained models in the bundle too.")
    ] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Write runs as a table, a figure, a report, or a bundle for another store."""
    from ngil_tui.export import destination

    output = destination.named(output)
    form = _format(form, output, as_json)
    given = figure, metric, against, view, with_checkpoints
    for (flag, forms), value in zip(_APPLIES_TO.items(), given, strict=True):
        if value and form not in forms:
            raise UsageError(f"{flag} is for {', '.join(forms)}, not {form}. Leave it out.")
    if figure and figure not in _FIGURES:
        raise UsageError(unknown("figure", figure, _FIGURES))
    if metric and form in _PICTURES and figure not in ("curves", "costs"):
        raise UsageError("Heatmaps have no --metric. Add --figure curves, or --figure costs.")
    if form in _BINARY and output is None and (results().isatty() or job_messages.width()):
        raise UsageError(f"A terminal cannot show a {form} file. Name one with --output.")
    if form == "bundle":
        warn_unused("on a bundle", {"--groups": pooled, "--runs": pooled is False})
    if form in ("csv", "latex", "markdown") and pooled is False:
        warn_unused("on a table of single runs", {"--against": against})

    store = open_store(home)
    reports = choosing.choose(store, runs, view)
    asked = choosing.parse_metrics(metric, reports, costs=form in _TABLES)
    if figure == "costs":
        warn_unused("on --figure costs, which plots one", {"A second --metric": asked[1:]})
    with destination.writing(output) as file:
        if form == "bundle":
            _write_bundle(store, reports, file, with_checkpoints)
        else:
            comparison = _compare(reports, form, view, pooled, against)
            tested = bool(against) and pooled is not False
            file.write(_content(comparison, form, figure or "heatmaps", asked, tested))
    if output:
        say(f"Wrote {output}.")


def _format(asked: str | None, output: Path | None, as_json: bool) -> str:
    ending = output.suffix.removeprefix(".") if output else "markdown"
    word = (asked or ("json" if as_json else ending)).lower()
    form = _SHORT_FOR.get(word, word)
    if form not in _FORMATS and not asked:
        raise UsageError(f"{output} has no known extension. Give --format: {', '.join(_FORMATS)}.")
    if form not in _FORMATS:
        raise UsageError(unknown("format", word, _FORMATS))
    if as_json and form != "json":
        raise UsageError(f"--json and --format {form} ask for two formats. Give one.")
    return form


def _compare(
    reports: Sequence["Report"],
    form: str,
    view: str | None,
    pooled: bool | None,
    against: str | None,
) -> "GroupComparison":
    from ngil_tui.analysis.group_comparison import GroupComparison
    from ngil_tui.analysis.groups import has_several_seeds

    if pooled is None:
        # Programs read CSV and JSON, so their layout must not depend on the runs chosen.
        by_format = {"csv": False, "json": True}.get(form)
        has_seeds = has_several_seeds(report.run for report in reports)
        pooled = bool(against) or (has_seeds if by_format is None else by_format)
    comparison = GroupComparison(reports, view, pooled=pooled)
    lists_every_run = form == "json" or (form == "csv" and not pooled)
    if not (comparison.sections or lists_every_run):
        raise choosing.nothing_finished(reports, "csv and json hold unfinished runs too.")
    if against:
        comparison.choose_baseline(against)
    if form != "csv" or pooled:
        warn(*comparison.warnings())
    return comparison


def _content(
    comparison: "GroupComparison", form: str, figure: str, asked: Sequence[Metric], tested: bool
) -> bytes:
    from ngil_tui.export import latex, markdown, records
    from ngil_tui.export.sheets import sheets

    if form in _PICTURES:
        return _picture(comparison, form, figure, asked)
    if form == "html":
        from ngil_tui.export import html

        text = html.write(comparison, asked)
    elif form == "json":
        text = records.write_json(comparison)
    elif form == "csv":
        text = records.write_csv(comparison)
    else:
        write = latex.write if form == "latex" else markdown.write
        text = write(sheets(comparison, asked, tested=tested))
    return text.encode(errors="replace")


def _picture(
    comparison: "GroupComparison", form: str, figure: str, asked: Sequence[Metric]
) -> bytes:
    from ngil_tui.export import figures

    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        drawn = figures.draw(figure, comparison.sections, asked, form)
    if any("Glyph" in str(warning.message) for warning in caught):
        warn("The figure's font lacks some characters of a name. An svg keeps them.")
    return drawn


def _write_bundle(
    store: "Store", reports: Sequence["Report"], file: IO[bytes], with_checkpoints: bool
) -> None:
    from ngil_tui.export.bundles.layout import MOST_RUNS
    from ngil_tui.export.bundles.packing import pack
    from store.tables import ACTIVE

    ended = [report for report in reports if report.run.status not in ACTIVE]
    if not ended:
        raise choosing.nothing_finished(reports, "`ngil queue wait` waits for them.")
    if len(ended) > MOST_RUNS:
        raise UsageError(f"A bundle holds {MOST_RUNS:,} runs at most. Make several.")
    if active := len(reports) - len(ended):
        warn(f"Left out {counted(active, 'run')} still running or waiting.")
    pack(store, ended, file, with_checkpoints=with_checkpoints, warn=warn)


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
    from ngil_tui.export.bundles import reader
    from ngil_tui.export.bundles.importing import import_runs
    from store.references import label

    with reader.opened(typed_path(bundle)) as opened:
        store = open_store(home)
        imported = import_runs(store, opened, trust_code=trust_code)
    if as_json:
        print_json([{"id": label(each.run_id), "outcome": each.outcome} for each in imported])
    else:
        print_runs(store, [each.run_id for each in imported if each.outcome != "present"], False)
    counts: Counter[str] = Counter(each.outcome for each in imported)
    others = {
        "present": "already here",
        "updated": "updated with later tasks",
        "restored": "restored after a removal",
    }
    rest = (f"{counts[outcome]:,} {said}" for outcome, said in others.items() if counts[outcome])
    say("; ".join([f"Added {counted(counts['added'], 'run')}", *rest]) + ".")
    for each in imported:
        if each.renamed:
            say(f"{label(each.run_id)} is named {each.renamed!r}, because its own name was taken.")
    if sealed := sum(each.is_sealed for each in imported):
        say(
            f"The method of {counted(sealed, 'run')} is Python code, which was not run. The scores "
            "can be read; to train or predict with it, import again with --trust-code."
        )
