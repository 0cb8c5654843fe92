"""The options of an import or an update, and what reading its files has shown."""

import codecs
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args

from engine.data.history import History
from engine.data.importing.schema import LONG_FORM, ColumnUses, Schema
from engine.data.importing.table import Table
from engine.data.paths import typed_path
from engine.errors import DataError, UsageError, unknown

FILES = ("nodes", "edges", "features")
REMOVALS = ("remove_nodes", "remove_edges", "clear_labels")
"""The files of an update that name what goes."""
_OVERRULES = {"id": "no_ids", "no_labels": "label"}
_NO_LABELS, _NO_EDGES = "no labels were read", "there is no table of edges"


def _option(default: Any = None, idle: str = "", *, fixed: bool = False) -> Any:
    """Declare an option. `idle` says why it may have no effect. No update gives a `fixed` one."""
    return field(default=default, metadata={"idle": idle, "fixed": fixed})


@dataclass(frozen=True, kw_only=True)
class Options:
    """The files and options of an import. Each field is the `ngil data import` flag of its name.

    A column is given by its name, by its number from 1, or as `last`. An option that is None is
    detected from the files.
    """

    edges: Sequence[Path] = ()
    nodes: Sequence[Path] = ()
    features: Path | None = None
    label: str | None = None
    no_labels: bool = False
    id: str | None = None
    no_ids: bool = _option(False, fixed=True)
    time: str | None = None
    edge_time: str | None = _option(None, _NO_EDGES)
    domain: str | None = None
    split: Sequence[str] = ()
    source: str | None = _option(None, _NO_EDGES)
    target: str | None = _option(None, _NO_EDGES)
    end_ids: Literal["shared", "separate"] | None = _option(None, _NO_EDGES)
    knn: int | None = _option(fixed=True)
    prepare: bool = _option(False, fixed=True)
    text: Sequence[str] = _option((), fixed=True)
    categorical: Sequence[str] = _option((), fixed=True)
    encoder: str | None = _option(None, "no column was read as text. See --text", fixed=True)
    columns: Sequence[str] | None = _option(fixed=True)
    ignore: Sequence[str] = _option((), fixed=True)
    class_order: Sequence[str] = _option((), _NO_LABELS, fixed=True)
    unlabelled: Sequence[str] | None = _option(None, _NO_LABELS)
    several_labels: Literal["first", "whole"] | None = _option(None, _NO_LABELS)
    min_class_size: int | None = _option(None, _NO_LABELS)
    unknown: Literal["drop", "add"] | None = _option(None, "every edge's ids are among the nodes")
    fill: float | None = _option(None, "no feature column of a table has a missing value")
    feature_rows: Literal["table", "id", "long"] | None = _option(
        None, "it applies only to a table or a matrix in --features"
    )
    header: bool | None = _option(None, "the node table is not a text file")
    separator: str | None = _option(None, "no table is a text file")
    decimal: Literal["point", "comma"] | None = _option(None, "no number was read from text")
    date_format: str | None = _option(None, "no time was read as a date")
    encoding: str = _option("utf-8-sig", "only text files and GML need it")
    accept: Sequence[str] = _option((), "those columns are as they were")


_OPTIONS = {each.name: each for each in fields(Options)}


@dataclass(frozen=True, kw_only=True)
class Request(Options):
    """One reading of some files. A copy with other options shares what it has found."""

    frames: dict[Path, Any] = field(default_factory=dict)
    """The tables that are held in memory, each under the name that it has among the files."""
    history: History | None = None
    """The graph, if the files update one."""
    first: Schema = field(default_factory=Schema)
    """What the import of that graph decided."""
    given: Collection[str] = ()
    """The options that an update was given. It has the others from the import."""
    is_kept: bool = True
    """Whether the rows will be stored. Those that are only to be labelled may lack ids."""
    notes: list[str] = field(default_factory=list)
    """What the user is told was dropped, merged or assumed."""
    detected: dict[str, str] = field(default_factory=dict)
    """What the files, or those of the graph's import, showed an option to be."""
    uses: ColumnUses = field(default_factory=ColumnUses)
    _used: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Request":
        """Return the request with the options `given`, which may hold paths as text, and None."""
        values = {key: value for key, value in given.items() if value is not None}
        frames = dict[Path, Any]()
        for key, value in values.items():
            if key not in _OPTIONS:
                raise UsageError(unknown("option of an import", key, _OPTIONS))
            kind = _OPTIONS[key].type
            several = value if isinstance(value, list | tuple) else [value]
            if key == "features":
                values[key] = typed_path(several[0])
            elif key in FILES and all(isinstance(each, str | os.PathLike) for each in several):
                values[key] = [typed_path(each) for each in several]
            elif key in FILES:
                values[key], frames[Path(f"<{key}>")] = [Path(f"<{key}>")], value
            elif "Sequence" in str(kind):
                values[key] = list(map(str, several))
            elif choices := [choice for each in get_args(kind) for choice in get_args(each)]:
                if value not in choices:
                    raise UsageError(unknown(f"value of {key}", value, choices))
            elif str in get_args(kind):
                values[key] = str(value)
        return cls(**values, frames=frames)

    @classmethod
    def of_update(cls, given: Mapping[str, Any], history: History, first: Schema) -> "Request":
        """Return the request of an update that was `given` some files and options."""
        allowed = [name for name, each in _OPTIONS.items() if not each.metadata.get("fixed")]
        for key in given.keys() - allowed:
            raise UsageError(unknown("option of an update", key, [*allowed, *REMOVALS]))
        dropped = [_OVERRULES[key] for key in given if key in _OVERRULES]
        kept = {key: value for key, value in first.options.items() if key not in dropped}
        request = cls.of({"end_ids": "shared"} | kept | dict(given))
        request.detected.update(first.detected)
        return replace(request, history=history, first=first, given={*given})

    def schema(self) -> Schema:
        """Return what was decided about the files that have just been read with this request."""
        passing = (*FILES, "no_labels", "class_order", "accept")
        options = {name: getattr(self, name) for name in _OPTIONS if name not in passing}
        if (nodes := self.uses.tables.get("nodes")) is not None:
            options["id"] = self.uses.named("nodes", "id") or self.id
            options |= {"label": self.uses.named("nodes", "class"), "no_ids": not options["id"]}
        if self.uses.named("features", LONG_FORM):
            options["feature_rows"] = "long"
        return Schema(
            options=options,
            columns=[*self.uses.columns.values()],
            feature_table="features" if self.features else "nodes",
            width=len(nodes.columns) if nodes is not None and nodes.names is None else None,
            labels_in_edges=nodes is None and self.label is not None,
            detected=self.detected,
        )

    @property
    def lacks_labels(self) -> bool:
        """Whether no column has the class. An update need not say so."""
        return self.no_labels or (self.history is not None and not self.label)

    def columns_in(self, option: str) -> list[str]:
        """Return the columns that `option` names."""
        wanted = getattr(self, option) or ()
        return [wanted] if isinstance(wanted, str) else list(wanted)

    def may_lack(self, option: str, *tables: Table) -> bool:
        """Return whether `tables` lack a column that the import named, and this update did not."""
        is_inherited = self.history is not None and option not in self.given
        return is_inherited and not any(all(map(t.has, self.columns_in(option))) for t in tables)

    def for_import(self, advice: str) -> str:
        """Return `advice` about a flag that only an import has, or "" in an update."""
        return "" if self.history else advice

    def encoding_of(self, path: Path, content: bytes) -> str:
        """Return `--encoding`, unless it is the import's and would garble a file in UTF-8."""
        encoding = self.use("encoding")
        if self.history and "encoding" not in self.given and not content.isascii():
            with suppress(UnicodeDecodeError):
                if not codecs.lookup(encoding).name.startswith("utf-8") and content.decode():
                    raise DataError(
                        f"{path} seems to be UTF-8, and the graph's first files were {encoding}. "
                        "Say which it is, as in --encoding utf-8-sig."
                    )
        return encoding

    def note(self, text: str) -> None:
        """Add `text` to the `notes`."""
        self.notes.append(text)

    def paths(self) -> list[Path]:
        """Return all files that were given."""
        return [*self.nodes, *self.edges, *filter(None, [self.features])]

    def use(self, option: str) -> Any:
        """Return the value of `option`, and record that it applies to the files."""
        self._used.add(option)
        return getattr(self, option)

    def all_notes(self) -> list[str]:
        """Return the `notes`, and one on each option that was given but had no use."""
        notes = list(self.notes)
        for name, each in _OPTIONS.items():
            value, why = getattr(self, name), each.metadata.get("idle")
            is_given = name in self.given if self.history else value != each.default
            if why and is_given and name not in self._used:
                flag = ("--no-" if value is False else "--") + name.replace("_", "-")
                notes.append(f"{flag} had no effect: {why}.")
        return notes
