"""How flags are declared, read, completed in a shell, and shown in the help."""

import csv
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import typer
from typer.core import TyperArgument

from ngil_tui.cli.common import WRONG_USAGE, say


def option(
    metavar: str,
    help_: str,
    *names: str,
    panel: str | None = None,
    offer: Callable[[], Iterable[str]] | None = None,
) -> Any:
    """A flag that takes a value. `offer` lists the values that a shell completes."""
    return typer.Option(
        *names,
        metavar=metavar,
        help=help_,
        rich_help_panel=panel,
        show_default=False,
        autocompletion=offer and completing(offer),
    )


def completing(offer: Callable[[], Iterable[str]]) -> Callable[[str], list[str]]:
    """Commas make a grid, so only what follows the last one is completed."""

    def complete(incomplete: str) -> list[str]:
        earlier, comma, _ = incomplete.rpartition(",")
        return [earlier + comma + value for value in offer()]

    return complete


def methods() -> Iterable[str]:
    from engine.methods.catalog import METHODS

    return METHODS


def datasets() -> Iterable[str]:
    from engine.data.sources import dataset_names

    return dataset_names()


def protocols() -> Iterable[str]:
    from engine.scenario.presets import PRESETS

    return PRESETS


def backbones() -> Iterable[str]:
    from engine.options import BACKBONES

    return BACKBONES


def items(text: str | None) -> list[str] | None:
    """Split at commas. Quotes keep one within an item."""
    if text is None:
        return None
    rows = csv.reader([",".join(text.splitlines())], skipinitialspace=True)
    return [item.strip() for item in next(rows, [])]


def confirm(question: str) -> None:
    """What `--yes` skips. A refusal, or no one to answer, ends the command."""
    with suppress(typer.Abort):
        if typer.confirm(question, err=True):
            return
    say("Nothing was removed. --yes removes without asking.")
    raise typer.Exit(WRONG_USAGE)


def hide_python_types(command: Any, context: Any) -> None:
    """Typer's help puts `<bool>` beside a switch and `<list[str]>` beside an argument."""
    for parameter in command.get_params(context):
        if isinstance(parameter, TyperArgument) or parameter.is_bool_flag:
            parameter.display_type_rich = lambda ctx: None
    for subcommand in getattr(command, "commands", {}).values():
        hide_python_types(subcommand, context)
