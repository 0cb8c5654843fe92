"""The `tune` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tomli_w
import typer
from rich.console import Group
from rich.table import Table

from engine.errors import UsageError
from engine.evaluation.metrics import Metric
from ngil_tui.analysis.wording import formatted
from ngil_tui.cli import common
from ngil_tui.cli.common import open_store, print_json, say
from ngil_tui.cli.experiment_options import (
    SharedRunOptions,
    check_output,
    explain_interrupt,
    write_output,
)
from ngil_tui.cli.flags import option, output_option
from ngil_tui.cli.grid_options import with_grid_options
from ngil_tui.cli.queue import set_workers
from ngil_tui.common.text import counted
from ngil_tui.render.tables import config_line, table
from ngil_tui.render.text import bar, plain

if TYPE_CHECKING:
    from engine.studies.search_space import SearchSpace
    from ngil_tui.experiments.search import Search, Trial

_OUTPUT_HELP = "The best config, as .toml; by default in the store's configs folder."


@with_grid_options
def tune(
    options: SharedRunOptions,
    trials: Annotated[
        int,
        typer.Option(
            min=1, max=10_000, metavar="N", help="The total number, counting earlier trials."
        ),
    ] = 20,
    metric: Annotated[
        str, option("NAME", "What to rank by. A score is taken on the validation nodes.")
    ] = "fap",
    output: Annotated[Path | None, output_option(_OUTPUT_HELP)] = None,
) -> None:
    """Search for the best options, and write them as a config file.

    Trials are ranked by FAP (final average performance) on the validation nodes, or by --metric.
    Commas are choices and A..B is a range: --hidden 32,64,128 --lr 0.001..0.1.
    Given neither, it searches lr, hidden and dropout.
    Several seeds or data sets are averaged. The same command resumes a search.
    """
    if output:
        check_output(output, (".toml",))
        if output.resolve() in map(Path.resolve, options.config or ()):
            raise UsageError(f"The result would replace the search in {output}. Change --output.")

    from engine.studies.search_space import SearchSpace, usual_search
    from engine.training.inputs import Datasets
    from ngil_tui.experiments.search import Search, objective
    from store.references import label

    grid, ranked_by = options.grid(), objective(metric)
    usual = usual_search(grid)
    space, store = SearchSpace(grid | usual), open_store(options.home)
    if usual:
        ranges = (f"{key}={','.join(map(str, values))}" for key, values in usual.items())
        say(f"Searching {' '.join(ranges)}")
    set_workers(store, options.workers)
    search = Search(store, space, Datasets(say), options.labels("tune"), ranked_by)
    ended = _search(search, trials)
    if any(trial.is_reused for trial in ended):
        common.warn_unused("on the runs that are reused", {"--note": options.note})
    if skipped := search.refusals:
        say(f"Skipped {counted(len(skipped), 'point')} that cannot run. The first: {skipped[0]}")
    if not (best := search.best(ended)):
        say("No trial finished. `ngil logs RUN` has a run's log.", "red")
        raise typer.Exit(common.RUN_FAILED)

    config = _config(space, best)
    value = f"{search.metric.label} {formatted(best.value, search.metric.unit, 2)}"
    text = f"# Trial {best.number} of {len(ended)}: {value}\n{tomli_w.dumps(config)}"
    # The file is named after its run, so that one search never replaces the result of another.
    output = output or store.home / "configs" / f"tuned-{label(best.run_ids[0])}.toml"
    write_output(output, text.encode())
    if options.as_json:
        result = {"best": best.number, "config": config, "file": str(output)}
        print_json(result | {"metric": search.metric.name, "trials": list(map(_as_json, ended))})
    else:
        common.print_toml(text)
    say(f"`ngil run --config {shlex.quote(str(output))}` trains it.")


def _search(search: "Search", count: int) -> list["Trial"]:
    """Run the trials, and show them as they end: in a table, or in a pipe as a line for each."""
    from ngil_tui.cli.live import LiveReport, announce

    ended: list[Trial] = []
    search.on_added = announce
    with explain_interrupt(), LiveReport() as live:
        for trial in search.trials(count):
            ended.append(trial)
            if live.is_shown:
                progress = bar(len(ended) / count, 30) + f" {len(ended):,}/{count:,} trials"
                live.update(Group(progress, _table(search, ended)))
            else:
                say(_trial_line(trial, search.metric))
            if trial.status == "cancelled":
                break
    if live.is_shown and ended:
        live.console.print(_table(search, ended))
    if ended and ended[-1].status == "cancelled":
        say("The search stops at a cancelled run. Repeat the command to resume it.")
        raise typer.Exit(common.RUN_FAILED)
    return ended


def _table(search: "Search", trials: list["Trial"]) -> Table:
    """Return a table of `trials`, the best first."""
    result = table(right=("trial", search.metric.label))
    for heading in ("options", "runs"):
        result.add_column(heading, overflow="fold")
    for trial in sorted(trials, key=search.merit, reverse=True):
        value = formatted(trial.value, search.metric.unit, 2)
        outcome = plain(value if trial.status == "done" else trial.status, "bold")
        result.add_row(str(trial.number), outcome, config_line(trial.point), plain(_runs(trial)))
    return result


def _runs(trial: "Trial") -> str:
    from store.references import label

    runs = ", ".join(map(label, trial.run_ids)) + (", reused" if trial.is_reused else "")
    return f"({runs})" + (f": {trial.error}" if trial.error else "")


def _trial_line(trial: "Trial", metric: Metric) -> str:
    result = f"{metric.label} {formatted(trial.value, metric.unit, 2):>6}"
    outcome = result if trial.status == "done" else trial.status
    return f"Trial {trial.number:>2}  {outcome}  {config_line(trial.point).plain}  {_runs(trial)}"


def _as_json(trial: "Trial") -> dict[str, Any]:
    from store.references import label

    return {
        "number": trial.number,
        "options": trial.point,
        "validation_fap": trial.validation_fap,
        "value": trial.value,
        "status": trial.status,
        "runs": list(map(label, trial.run_ids)),
    }


def _config(space: "SearchSpace", best: "Trial") -> dict[str, Any]:
    """Return the given options and those of the best trial, with files as absolute paths."""
    flats = [config.flat() for config in space.configs_at(best.point)]
    fixed, varying = {}, {}
    for key in space.grid_at(best.point):
        values = {repr(flat[key]): flat[key] for flat in flats if flat.get(key) is not None}
        if len(values) > 1:
            varying[key] = list(values.values())
        elif values:
            [fixed[key]] = values.values()
    return {**fixed, "grid": varying} if varying else fixed
