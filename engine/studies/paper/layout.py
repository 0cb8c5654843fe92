"""The keys of an experiment file that are not options of a run, and their types."""

from typing import Any, Literal

from pydantic import Field

from engine.options import Options

Names = str | list[str]


class FigureRequest(Options):
    """One entry of `figures`."""

    kind: str = Field(description="The kind of figure, as for `ngil export --figure`.")
    name: str | None = Field(
        None, pattern=r"^\w[\w.-]*\.(pdf|png|svg)$", description="A file name, as in ablation.pdf."
    )
    across: str | None = Field(None, description="The option on the x axis of a sweep.")
    metrics: Names = Field([], description="What to plot.")
    rows: Names = Field([], description="The labels of the rows to draw; all by default.")


class Settings(Options):
    """The keys at the top of the file."""

    output: str | None = Field(None, min_length=1, description="The folder to write.")
    name: str | None = Field(None, description="The runs' tag; the file's name by default.")
    tags: Names = Field([], description="More tags for the runs.")
    note: str = Field("", description="A note for the runs.")
    workers: int | None = Field(None, ge=1, description="How many runs train at once.")
    trials: int = Field(20, ge=1, le=10_000, description="Trials for each row that tunes.")
    tune_metric: str = Field("fap", description="What trials are ranked by.")
    tune_seeds: str | int | list[int] = Field(
        "first", description='"first", "each", or the seeds that tune, as in "10-12".'
    )
    metrics: Names = Field([], description="The table's columns.")
    against: str | None = Field(
        None, description="The label of the row to test the others against."
    )
    across: str | None = Field(None, description="An option to put across the table.")
    ranks: bool = Field(False, description="Add each row's mean rank.")
    figures: list[str | dict[str, Any]] = Field([], description="The figures to draw.")
    tuning_note: str = Field("", description="The caption's sentence on how options were chosen.")
    digests: dict[str, dict[str, str]] = Field({}, description="The hashes that inputs must have.")
    ngil: dict[Literal["version"], str] = Field({}, description="The version that wrote the file.")


class RowSettings(Options):
    """The keys of one row."""

    label: str | None = Field(None, min_length=1, max_length=200, description="Its name in tables.")
    in_table: bool = Field(True, description="false keeps the row for figures only.")
    tags: Names = Field([], description="More tags for its runs.")
    note: str | None = Field(None, description="A note for its runs.")
    runs: list[dict[str, Any]] = Field([], description="Complete configs, as in chosen.toml.")


class ListedRuns(Options):
    """The complete config of some of a row's seeds, as `chosen.toml` holds it."""

    method: str
    dataset: str
    seeds: list[int]
    swept: list[str] = Field([])
    """The options of which the row has several values."""
    tuned: dict[str, Any] = Field({})
    unset: list[str] = Field([])
    """The options that are None, which TOML lacks."""
    options: dict[str, Any] = Field({})


def listed(names: Names) -> list[str]:
    """Return `names` as a list."""
    return [names] if isinstance(names, str) else names
