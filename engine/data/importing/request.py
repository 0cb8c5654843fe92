"""The options of an import."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args

from engine.data.importing.column_uses import ColumnUses
from engine.data.paths import typed_path
from engine.errors import UsageError, unknown

_NO_LABELS = "no labels were read"
_WHY_UNUSED = {
    "class_order": _NO_LABELS,
    "unlabelled": _NO_LABELS,
    "unknown": "every id in the edges is in the node table",
    "fill": "no feature column of a table has a missing value",
    "feature_rows": "it applies only to a table or a matrix in --features",
    "encoder": "no column was read as text. Name one with --text",
    "source": "there is no table of edges",
    "target": "there is no table of edges",
    "edge_time": "there is no table of edges",
    "header": "the node table is not a text file",
    "separator": "no table is a text file",
    "decimal": "no feature or time was read from text",
    "date_format": "no time was read as a date",
    "encoding": "only text files and GML need it",
}
"""The options that apply only to some inputs. Every other option always has an effect."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The files and options of an import. Each field is the `ngil data import` flag of its name.

    A column is given by its name, by its number from 1, or as `last`. An option that is None is
    detected from the files.
    """

    edges: Path | Sequence[Path] | None = None
    nodes: Path | Sequence[Path] | None = None
    features: Path | None = None
    label: str | None = None
    no_labels: bool = False
    id: str | None = None
    no_ids: bool = False
    time: str | None = None
    edge_time: str | None = None
    domain: str | None = None
    split: Sequence[str] = ()
    source: str | None = None
    target: str | None = None
    knn: int | None = None
    prepare: bool = False
    text: Sequence[str] = ()
    categorical: Sequence[str] = ()
    encoder: str | None = None
    columns: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    class_order: Sequence[str] = ()
    unlabelled: Sequence[str] | None = None
    unknown: Literal["drop", "add"] | None = None
    fill: float | None = None
    feature_rows: Literal["table", "id", "long"] | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_format: str | None = None
    encoding: str = "utf-8-sig"
    _used: set[str] = field(default_factory=set, init=False, repr=False, compare=False)
    detected: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What the files, or those of the graph's first import, showed an option to be."""
    uses: ColumnUses = field(default_factory=ColumnUses, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Request":
        """Return the request with the options `given`, which may hold paths as text, and None."""
        known = {each.name: each for each in fields(cls) if each.init}
        values = {key: value for key, value in given.items() if value is not None}
        for key, value in values.items():
            if key not in known:
                raise UsageError(unknown("option of an import", key, known))
            several = list(value) if isinstance(value, list | tuple) else [value]
            if key in ("nodes", "edges", "features"):
                paths = [typed_path(each) for each in several]
                values[key] = paths[0] if key == "features" else paths
            elif "Sequence" in str(known[key].type):
                values[key] = list(map(str, several))
            elif choices := [c for t in get_args(known[key].type) for c in get_args(t)]:
                if value not in choices:
                    raise UsageError(unknown(f"value of {key}", value, choices))
            elif str in get_args(known[key].type):
                values[key] = str(value)
        return cls(**values)

    def changed(self, **options: Any) -> "Request":
        """Return the request with other `options`. Their use counts for this one too."""
        changed = replace(self, **options)
        object.__setattr__(changed, "_used", self._used)
        object.__setattr__(changed, "detected", self.detected)
        return changed

    def files(self, role: Literal["nodes", "edges"]) -> list[Path]:
        """Return the files that were given for `role`."""
        given = getattr(self, role)
        return [given] if isinstance(given, Path) else list(given or ())

    def paths(self) -> list[Path]:
        """Return all files that were given."""
        return [*self.files("nodes"), *self.files("edges"), *filter(None, [self.features])]

    def file_names(self) -> list[str]:
        """Return the names of all files, for the log."""
        return list(dict.fromkeys(path.name for path in self.paths()))

    @property
    def prepares(self) -> bool:
        """Whether the features are made by a preparation."""
        return bool(self.prepare or self.text or self.categorical)

    def use(self, option: str) -> Any:
        """Return the value of `option`, and record that it applies to the files."""
        self._used.add(option)
        return getattr(self, option)

    def unused_notes(self, among: Container[str] = _WHY_UNUSED) -> list[str]:
        """Return a warning for each option `among` these that was given, but had no use."""
        given = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return [
            f"{self._flag(option)} had no effect: {_WHY_UNUSED[option]}."
            for option in given
            if option in among and option in _WHY_UNUSED and option not in self._used
        ]

    def _flag(self, option: str) -> str:
        return ("--no-" if getattr(self, option) is False else "--") + option.replace("_", "-")
