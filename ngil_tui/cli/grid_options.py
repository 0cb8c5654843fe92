"""The options that describe a grid of runs, which `run` and `queue add` share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from engine.errors import UsageError
from ngil_tui.cli import flags
from ngil_tui.cli.common import warn
from ngil_tui.cli.flags import dataset_option, option
from ngil_tui.common.text import KEY_FLAGS, TRACK_HELP

if TYPE_CHECKING:
    from engine.config.grid import Grid
    from engine.training.inputs import Datasets
    from store.tables import Run


def _apply_track(context: typer.Context, track: str | None) -> str | None:
    """Make `--track` hold for every run that the command plans or resumes."""
    if track is not None:
        from ngil_tui.jobs.tracking import tracked_by

        context.with_resource(tracked_by(track))
    return track


_what = partial(option, panel=flags.WHAT_TO_RUN)
_training, _label = partial(option, panel="Training"), partial(option, panel="Labels")
Value = str | None
Epochs = Annotated[Value, _training("N", "Epochs for each task.")]
LearningRate = Annotated[Value, _training("RATE", "The learning rate.")]
Threads = Annotated[Value, _training("N", "CPU threads for each run.")]
Device = Annotated[Value, _training("NAME", "cpu, cuda or auto.")]
Name = Annotated[Value, _label("TEXT", "A name for the run. Several runs each get a suffix.")]
Tags = Annotated[list[str] | None, _label("TEXT", "A tag to filter by; repeat for more.", "--tag")]
Note = Annotated[str, _label("TEXT", "Free text to store with the run.")]
Track = Annotated[
    Value,
    typer.Option(
        metavar="A,B",
        help=TRACK_HELP,
        rich_help_panel="Labels",
        callback=_apply_track,
        autocompletion=flags.completing("ngil_tui.jobs.trackers:TRACKERS"),
    ),
]


@dataclass
class GridOptions:
    """The flags that describe runs. A value with commas makes a grid of runs."""

    method: Annotated[Value, flags.method_option("See `ngil methods`.")] = None
    dataset: Annotated[Value, dataset_option("A name or an npz file; digits by default.")] = None
    protocol: Annotated[
        Value, _what("NAME", "See `ngil protocols`.", "--protocol", "-p", offer=flags.PROTOCOLS)
    ] = None
    recipe: Annotated[
        Value, _what("NAME", "Train as published: paper, cglb or cat.", offer=flags.RECIPES)
    ] = None
    seed: Annotated[Value, _what("N", "The seed for the split and the training.")] = None
    seeds: Annotated[Value, _what("0-4", "One run for each seed, both ends included.")] = None
    assignments: Annotated[
        list[str] | None, flags.set_option("Any other option; repeat for more.", flags.WHAT_TO_RUN)
    ] = None
    config: Annotated[
        list[Path] | None,
        _what("FILE", "A TOML file of options. Later files and flags override it."),
    ] = None
    backbone: Annotated[
        Value, _training("NAME", "The kind of layer, such as gcn or gat.", offer=flags.BACKBONES)
    ] = None
    hidden: Annotated[Value, _training("N", "Width of the hidden layers.")] = None
    epochs: Epochs = None
    lr: LearningRate = None
    threads: Threads = None
    device: Device = None
    name: Name = None
    tags: Tags = None
    note: Note = ""
    track: Track = None

    def _grids(self) -> list["Grid"]:
        from engine.config import grid
        from engine.config.files import merged_grids

        given = [f"{key}={v}" for key in KEY_FLAGS if (v := getattr(self, key)) is not None]
        typed = grid.parse_assignments([*given, *(self.assignments or [])])
        return merged_grids(self.config or (), typed, warn)

    def grid(self) -> "Grid":
        """Return the values asked for: the config files merged in order, and then the flags."""
        first, *others = self._grids()
        if others:
            raise UsageError(
                "The config file has other options for each seed, and this command takes one set. "
                "Choose one --seed, or train them all with `ngil run`."
            )
        return first

    def plan(self, datasets: "Datasets") -> list["Run"]:
        """Return one checked run for each point of the grid. None is stored yet."""
        from engine.config.files import read_config_file
        from engine.config.grid import expand
        from ngil_tui.jobs.planning import Labels, plan_runs

        configs = [config for grid in self._grids() for config in expand(grid)]
        # The tag keeps `compare --fill` from adding seeds whose test nodes chose the options.
        is_tuned = any(read_config_file(path).tuned for path in self.config or ())
        tags = [*(self.tags or ()), *(["tuned"] if is_tuned else [])]
        return plan_runs(configs, datasets, Labels(self.name, tags, self.note))


def with_grid_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one flag for each field of its first parameter, a `GridOptions`."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @wraps(command)
    def wrapper(**values: Any) -> None:
        command(first.annotation(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*shared.values(), *own]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
