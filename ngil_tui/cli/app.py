"""The command tree. Errors become messages and exit codes here."""

import gc
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from engine.errors import EngineError, UsageError
from engine.evaluation.metrics import FAF, FAP
from ngil_tui import __version__
from ngil_tui.cli import (
    comparing,
    data,
    exporting,
    flags,
    managing,
    methods,
    predicting,
    queue,
    reading,
    scenarios,
    store,
    training,
)
from ngil_tui.cli.common import BAD_DATA, WRONG_USAGE, Home, open_store, say, warn_unused
from ngil_tui.cli.experiments import experiment, reproduce, study
from ngil_tui.cli.tuning import tune
from ngil_tui.common import job_messages
from ngil_tui.common.stdout import prints_to_stderr
from store.errors import RequestError, StoreError


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags.check_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        if "home" not in ctx.params:
            reason = (
                "on this command, which uses no store. NGIL_DATA_DIR sets where graphs are kept"
            )
            warn_unused(reason, {"--home": ctx.find_root().params["home"]})
        job_messages.width()
        with prints_to_stderr():
            return super().invoke(ctx)


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags.hide_python_types(self, ctx)
        flags.check_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (EngineError, RequestError, StoreError) as error:
            say(f"Error: {error}", "red")
            is_usage = isinstance(error, UsageError | RequestError)
            raise typer.Exit(WRONG_USAGE if is_usage else BAD_DATA) from None


app = typer.Typer(
    cls=_Commands,
    epilog=f"Runs are scored by {FAP.spelt_out} and {FAF.spelt_out}.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ngil {__version__}", flush=True)
        raise typer.Exit


@app.callback()
def ngil(
    home: Home = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Continual node classification on graphs: run, watch and compare experiments.

    Start with `ngil run --method regnn`, which needs no network, or with `ngil tui`.
    """
    if home:
        os.environ["NGIL_HOME"] = str(home)


def tui(context: typer.Context, home: Home = None) -> None:
    """Open the dashboard."""
    from ngil_tui.dashboard.app import Dashboard

    dashboard = Dashboard(open_store(home), context.find_root().command)
    # A key would wait for one long collection of all that is loaded. Many short ones go unnoticed.
    gc.freeze()
    gc.set_threshold(5_000, 0, 500)
    # While another thread sorts or ranks, each step of a key would wait 5 ms for its turn.
    sys.setswitchinterval(0.0005)
    if message := dashboard.run():
        say(message)
    raise typer.Exit(dashboard.return_code or 0)


_PANELS: dict[str, list[Any]] = {
    "Train": [training.run, tui, training.resume, training.rerun],
    "Experiments": [experiment, reproduce, study, tune],
    "Use a model": [training.fit, predicting.predict, training.continue_],
    "Read": [reading.list_, reading.show, reading.logs, comparing.compare, exporting.export],
    "Manage": [managing.tag, managing.rm, exporting.import_, managing.doctor],
    "Methods and data": [methods.methods, scenarios.protocols, scenarios.datasets],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(_command.__name__.rstrip("_"), rich_help_panel=_panel)(_command)
app.add_typer(queue.app, name="queue", rich_help_panel="Train")
app.add_typer(store.app, name="store", rich_help_panel="Manage")
app.add_typer(data.app, name="data", rich_help_panel="Methods and data")
for _group in (app, queue.app, store.app, data.app):
    for _registered in _group.registered_commands:
        _registered.cls = _Command
