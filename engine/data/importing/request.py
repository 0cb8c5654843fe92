"""The options of an import."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from engine.data.importing.column_uses import ColumnUses

_NO_LABELS = "no labels were read"
_WHY_UNUSED = {
    "class_order": _NO_LABELS,
    "unlabelled": _NO_LABELS,
    "unknown": "every id in the edges is in the node table",
    "fill": "no feature column of a table has a missing value",
    "feature_rows": "it applies only to an npy or npz file in --features",
    "header": "the node table is not a text file",
    "separator": "no table is a text file",
    "decimal": "no feature or time was read from text",
    "date_format": "no --time column was given",
    "encoding": "Parquet, GraphML and NumPy files do not need it",
}
"""The options that apply only to some inputs. Every other option always has an effect."""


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
    _used: set[str] = field(default_factory=set, init=False, repr=False, compare=False)
    uses: ColumnUses = field(default_factory=ColumnUses, init=False, repr=False, compare=False)

    def use(self, option: str) -> Any:
        """Return the value of `option`, and record that it applies to the files."""
        self._used.add(option)
        return getattr(self, option)

    def unused_notes(self) -> list[str]:
        """Return a warning for each option that was given, but that no reader has used."""
        given = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return [
            f"{self._flag(option)} had no effect: {_WHY_UNUSED[option]}."
            for option in given
            if option in _WHY_UNUSED and option not in self._used
        ]

    def _flag(self, option: str) -> str:
        return ("--no-" if getattr(self, option) is False else "--") + option.replace("_", "-")
