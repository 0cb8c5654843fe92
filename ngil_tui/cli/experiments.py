"""The `reproduce` and `study` commands."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.studies.catalog import COMMANDS, STUDIES, TABLES, load_experiment
from ngil_tui.cli import common
from ngil_tui.cli.common import console, open_store, print_json, say, warn_unused
from ngil_tui.cli.experiment_options import (
    SharedRunOptions,
    check_output,
    explain_interrupt,
    write_output,
)
from ngil_tui.cli.flags import dataset_option, method_option, output_option
from ngil_tui.cli.grid_options import Value, with_grid_options
from ngil_tui.cli.queue import set_workers
from ngil_tui.common.text import counted, short_name
from ngil_tui.render.tables import config_line, table
from ngil_tui.render.text import bar, plain, status_text

if TYPE_CHECKING:
    from ngil_tui.analysis.report import Report
    from ngil_tui.experiments.running import ExperimentRuns
    from ngil_tui.jobs.planning import Labels
    from store.database import Store

_MOST_FAILURES_NAMED = 5
_DATASET_HELP = "A name or an npz file; by default the table's own, or digits in a study."
_OUTPUT_HELP = "The plot, as .png, .svg or .pdf; by default in the store's figures folder."


@dataclass
class ExperimentOptions(SharedRunOptions):
    """The flags of `reproduce` and `study`."""

    method: Annotated[Value, method_option("Methods to run instead of the paper's.")] = None
    dataset: Annotated[Value, dataset_option(_DATASET_HELP)] = None
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the runs.")] = False


@with_grid_options
def reproduce(
    options: ExperimentOptions,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help=", ".join(TABLES))] = None,
    output: Annotated[Path | None, output_option("Also write the table, as .md or .tex.")] = None,
) -> None:
    """Run a paper's table, and print the results beside the published ones.

    It queues seeds 0-4 and reuses finished runs. Without a name it lists the tables.
    """
    if output:
        from ngil_tui.export.published import WRITERS

        check_output(output, tuple(WRITERS))
    _run_experiment("reproduce", name, options, output)


@with_grid_options
def study(
    options: ExperimentOptions,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help=", ".join(STUDIES))] = None,
    output: Annotated[Path | None, output_option(_OUTPUT_HELP)] = None,
) -> None:
    """Run the experiment behind a paper's figure, and plot it in the terminal and in a file.

    It queues seeds 0-4 and reuses finished runs. Without a name it lists the studies.
    """
    if output:
        check_output(output, (".png", ".svg", ".pdf"))
    _run_experiment("study", name, options, output)


def _run_experiment(
    command: str, name: str | None, options: ExperimentOptions, output: Path | None
) -> None:
    for_training = {
        "--output": output,
        "--workers": options.workers,
        "--tag": options.tags,
        "--note": options.note,
    }
    if name is None:
        for_planning = {f"The option {key}": True for key in options.grid()}
        unused = for_planning | for_training | {"--dry-run": options.dry_run}
        warn_unused("without the NAME of what to run", unused)
        _list_experiments(command, options.as_json)
        return
    experiment = load_experiment(command, name)

    from engine.training.inputs import Datasets
    from ngil_tui.experiments.running import ExperimentRuns

    planned = ExperimentRuns(experiment, experiment.request(options.grid(), Datasets(say)))
    store = open_store(options.home)
    if options.dry_run:
        warn_unused("with --dry-run", for_training)
        _list_runs(planned, store, options.as_json)
        return
    set_workers(store, options.workers)
    reports = _train(planned, store, options.labels(name))
    _print_findings(name, planned, store, reports, output, options.as_json)
    _report_failures([r for r in reports if not experiment.expects_failure(r.run.error or "")])


def _list_experiments(command: str, as_json: bool) -> None:
    entries = COMMANDS[command]
    if as_json:
        print_json([{"name": name, "summary": summary} for name, summary in entries.items()])
        return
    listing = table("name", "about")
    for name, summary in entries.items():
        listing.add_row(plain(name, "bold"), summary)
    console().print(listing)


def _list_runs(planned: "ExperimentRuns", store: "Store", as_json: bool) -> None:
    from engine.config.overrides import overrides
    from store.references import label

    pairs = list(zip(planned.configs, planned.stored(store), strict=True))
    if as_json:
        print_json(
            [
                {"id": run and label(run.id), "status": run and run.status, "config": config.flat()}
                for config, run in pairs
            ]
        )
    elif pairs:
        listing = table("run", "status", "method", "data", "seed", "options")
        for config, run in pairs:
            listing.add_row(
                *((label(run.id), status_text(run.status)) if run else ("", "new")),
                *(plain(short_name(name)) for name in (config.run.method, config.run.dataset)),
                str(config.run.seed),
                config_line(overrides(config)),
            )
        console().print(listing)
    new = sum(run is None for _, run in pairs)
    say(f"{counted(len(pairs), 'run')}: {new:,} to queue, and {len(pairs) - new:,} to reuse.")


def _train(planned: "ExperimentRuns", store: "Store", labels: "Labels") -> list["Report"]:
    from rich.console import Group

    from ngil_tui.cli.live import LiveReport, announce
    from ngil_tui.experiments.running import PartialFindings, wait_for
    from ngil_tui.jobs import control
    from ngil_tui.render.findings import findings_report

    if not (runs := planned.plan(labels)):
        return []
    announce(added := control.complete(store, runs, planned.experiment.expects_failure))
    new, run_ids = sum(each.is_new for each in added), [each.run.id for each in added]
    say(f"Queued {counted(new, 'run')}, and reusing {len(added) - new:,}.")
    warn_unused("on the runs that are reused", {"--note": new < len(added) and labels.note})
    so_far, seeds = PartialFindings(planned, store, run_ids), len(planned.request.seeds)

    def show(ended: float) -> None:
        if live.is_shown:
            progress = bar(ended / len(added), 30) + f" {int(ended):,}/{len(added):,} runs"
            live.update(Group(progress, findings_report(live.console, so_far.read(), seeds)))

    with explain_interrupt(), LiveReport() as live:
        return wait_for(store, run_ids, show)


def _print_findings(
    name: str,
    planned: "ExperimentRuns",
    store: "Store",
    reports: Sequence["Report"],
    output: Path | None,
    as_json: bool,
) -> None:
    from ngil_tui.render.findings import caption, findings_report

    findings, request, out = planned.findings(store, reports), planned.request, console()
    heading = caption(name, request)
    if findings.curves:
        from ngil_tui.export.study_figure import figure_bytes

        dataset = Path(short_name(request.single["dataset"])).stem
        output = output or store.home / "figures" / f"{name}-{dataset}.png"
        write_output(output, figure_bytes(findings, heading, output.suffix[1:].lower()))
    elif output and name in TABLES:
        from ngil_tui.export.published import table_text

        write_output(output, table_text(findings, heading, output.suffix).encode())
    else:
        warn_unused("here, because there are no curves to plot", {"--output": output})
        output = None
    if as_json:
        runs = [{"id": report.label, "status": report.run.status} for report in reports]
        about = {"name": name, "options": request.grid, "runs": runs}
        print_json(about | findings.as_json() | {"file": output and str(output)})
    else:
        out.print(
            plain(heading, "dim"), "", findings_report(out, findings, len(request.seeds)), sep="\n"
        )
    if output:
        say(f"The {'plot' if findings.curves else 'table'} is in {output}")
    if (metrics := getattr(planned.experiment, "metrics", None)) and name in TABLES and not as_json:
        say(f"For paired tests: ngil compare tag={name} --metric {','.join(metrics)}", "dim")


def _report_failures(reports: Sequence["Report"]) -> None:
    if not (unfinished := [report for report in reports if report.run.status != "done"]):
        return
    for report in unfinished[:_MOST_FAILURES_NAMED]:
        say(f"{report.label} is {report.run.status}. {report.run.error or ''}".strip(), "red")
    say(
        f"Left out: {counted(len(unfinished), 'run')} that did not finish. `ngil logs RUN` has a "
        "run's log, and the same command tries again."
    )
    raise typer.Exit(common.RUN_FAILED)
