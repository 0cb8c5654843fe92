"""The options of an import."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Request:
    """The files and options of an import. Each field is the `ngil data import` flag of its name.

    A column is given by its name, by its number from 1, or as `last`. An option that is None is
    detected from the files.
    """

    edges: Path
    nodes: Path | None = None
    features: Path | None = None
    label: str | None = None
    no_labels: bool = False
    id: str | None = None
    time: str | None = None
    source: str | None = None
    target: str | None = None
    columns: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    class_order: Sequence[str] = ()
    unlabelled: Sequence[str] | None = None
    unknown: Literal["drop", "add"] | None = None
    fill: float | None = None
    feature_rows: Literal["table", "id"] | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_format: str | None = None
    encoding: str = "utf-8-sig"
