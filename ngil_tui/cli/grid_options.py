"""The options that describe a grid of runs, which `run` and `queue add` share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from ngil_tui.cli import flags
from ngil_tui.cli.flags import option

if TYPE_CHECKING:
    from engine.config.grid import Grid
    from engine.training.inputs import Datasets
    from store.tables import Run

_KEY_FLAGS = (
    *("method", "dataset", "protocol", "seed", "seeds"),
    *("backbone", "hidden", "epochs", "lr", "threads", "device"),
)


_what = partial(option, panel="What to run")
_training, _label = partial(option, panel="Training"), partial(option, panel="Labels")
Value = str | None


@dataclass
class GridOptions:
    method: Annotated[
        Value, _what("NAME", "See `ngil methods`.", "--method", "-m", offer=flags.methods)
    ] = None
    dataset: Annotated[
        Value,
        _what(
            "NAME",
            "A name or an npz file; digits by default.",
            "--dataset",
            "-d",
            offer=flags.datasets,
        ),
    ] = None
    protocol: Annotated[
        Value, _what("NAME", "See `ngil protocols`.", "--protocol", "-p", offer=flags.protocols)
    ] = None
    seed: Annotated[Value, _what("N", "Seeds the split and the training.")] = None
    seeds: Annotated[Value, _what("0-4", "One run for each, both ends included.")] = None
    assignments: Annotated[
        list[str] | None, _what("KEY=VALUE", "Any other option; repeat for more.", "--set", "-s")
    ] = None
    config: Annotated[Path | None, _what("FILE", "A TOML file of options; flags beat it.")] = None
    backbone: Annotated[
        Value,
        _training("NAME", "The kind of layer, as in gcn, sage or gat.", offer=flags.backbones),
    ] = None
    hidden: Annotated[Value, _training("N", "Width of the hidden layers.")] = None
    epochs: Annotated[Value, _training("N", "Epochs a task.")] = None
    lr: Annotated[Value, _training("RATE", "The learning rate.")] = None
    threads: Annotated[Value, _training("N", "CPU threads a run.")] = None
    device: Annotated[Value, _training("NAME", "cpu, cuda or auto.")] = None
    name: Annotated[
        Value, _label("TEXT", "A name for the run. In a grid, what varies is added to it.")
    ] = None
    tags: Annotated[
        list[str] | None, _label("TEXT", "A tag to filter by; repeat for more.", "--tag")
    ] = None
    note: Annotated[str, _label("TEXT", "Free text to keep with it.")] = ""

    def grid(self) -> "Grid":
        """The flags, over the config file."""
        from engine.config import grid
        from engine.config.files import read_config_file
        from engine.config.resolution import overlay

        given = [f"{key}={v}" for key in _KEY_FLAGS if (v := getattr(self, key)) is not None]
        typed = grid.parse_assignments([*given, *(self.assignments or [])])
        return overlay(read_config_file(self.config) if self.config else {}, typed)

    def plan(self, datasets: "Datasets") -> list["Run"]:
        from engine.config.grid import expand
        from ngil_tui.jobs.planning import Labels, plan_runs

        configs = expand(self.grid())
        return plan_runs(configs, datasets, Labels(self.name, self.tags or (), self.note))


def with_grid_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of the command's first parameter, a `GridOptions`, in its place."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @wraps(command)
    def wrapper(**values: Any) -> None:
        command(first.annotation(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*shared.values(), *own]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
