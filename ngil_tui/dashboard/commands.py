"""The jobs: `ngil` commands that the dashboard fills in from a form, starts and follows.

To add one, add an entry to `JOBS`. Its form is made from the command's own flags.
"""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from engine.data.paths import typed_path
from engine.errors import UsageError
from engine.methods.catalog import FAMILIES, METHODS
from engine.studies.catalog import STUDIES, TABLES

_PHRASES = {
    name: f"{family.partition(':')[0]}: {phrase}"
    for family, own in FAMILIES.items()
    for name, phrase in own.items()
}
_COLUMN_LISTS = ("columns", "ignore", "text", "categorical", "accept")
_EDGE_COLUMNS = ("source", "target", "edge-time")
_WITHOUT_FIELD = ("--json", "--home")
_SWITCH = {"yes": True, "true": True, "no": False, "false": False}


@dataclass(frozen=True)
class Job:
    """A command that has a form. Fields are named as the flags are, without the dashes."""

    title: str
    about: str
    command: tuple[str, ...]
    first: tuple[str, ...]
    """The fields to list first."""
    key: str = ""
    """The key that opens the form."""
    runs: str = ""
    """The field that is filled with the marked runs, or with one run if it is named `run`."""
    fixed: tuple[str, ...] = ()
    """Flags that are always given, and have no field."""
    named: Mapping[str, str] = field(default_factory=dict)
    """The choices of the field `name`, each with its description."""
    lists: tuple[str, ...] = ()
    """The fields that take several choices, besides those that do in every job."""
    preview: tuple[str, ...] = ()
    """Once one of these fields is filled, `--dry-run` follows each edit."""
    makes_graph: bool = False
    """Whether it stores the data set in the field `name`."""
    on_graph: bool = False
    """Whether the first field is filled with the imported graph under the cursor."""


_EXPERIMENT = ("name", "method", "dataset", "seeds", "set")
JOBS = {
    "export": Job(
        "Export",
        "Write runs as a table, figure, report or bundle",
        ("export",),
        ("output", "runs"),
        key="E",
        runs="runs",
    ),
    "import": Job(
        "Import a graph",
        "Read a graph from CSV and other files",
        ("data", "import"),
        ("name", "edges", "nodes", "label", "prepare"),
        key="I",
        preview=("edges", "nodes"),
        makes_graph=True,
    ),
    "update": Job(
        "Update a graph",
        "Add, change or remove nodes and edges",
        ("data", "update"),
        ("name", "nodes", "edges", "remove-nodes", "remove-edges"),
        preview=("nodes", "edges", "remove-nodes", "remove-edges", "clear-labels"),
        makes_graph=True,
        on_graph=True,
    ),
    "undo": Job(
        "Undo an update",
        "Go back to an imported graph's previous content",
        ("data", "undo"),
        ("name", "to"),
        preview=("name",),
        makes_graph=True,
        on_graph=True,
    ),
    "versions": Job(
        "Versions",
        "List an imported graph's versions and their runs",
        ("data", "log"),
        ("name",),
        on_graph=True,
    ),
    "prune": Job(
        "Prune versions",
        "Delete a graph's old versions that no run needs",
        ("data", "prune"),
        ("name",),
        fixed=("--yes",),
        preview=("name",),
        on_graph=True,
    ),
    "experiment": Job(
        "Experiment",
        "Run a paper's evaluation from a file",
        ("experiment",),
        ("file", "dry-run", "new"),
    ),
    "method": Job(
        "New method",
        "Write a method to start from, or check your own",
        ("methods",),
        ("new", "parent", "check"),
    ),
    "tune": Job(
        "Search",
        "Search for a method's best options (tune)",
        ("tune",),
        ("method", "dataset", "protocol", "trials", "metric", "lr", "hidden", "set"),
    ),
    "reproduce": Job(
        "Reproduce",
        "Run a paper's table beside its published figures",
        ("reproduce",),
        _EXPERIMENT,
        named=TABLES,
        lists=("dataset",),
    ),
    "study": Job(
        "Study",
        "Run the experiment behind a paper's figure",
        ("study",),
        _EXPERIMENT,
        named=STUDIES,
    ),
    "fit": Job(
        "Fit a table",
        "Find the best labels for an imported graph, by cross-validation",
        ("fit",),
        ("dataset",),
        fixed=("--queue",),
        on_graph=True,
    ),
    "predict": Job(
        "Predict",
        "Label nodes with the chosen run's model",
        ("predict",),
        ("output", "run", "dataset", "new-nodes", "new-edges"),
        runs="run",
    ),
    "continue": Job(
        "Continue",
        "Train the marked runs' models on new data",
        ("continue",),
        ("dataset", "runs"),
        runs="runs",
        fixed=("--queue",),
    ),
    "resume": Job(
        "Resume elsewhere",
        "Resume the marked runs on another device, or with a tracker",
        ("resume",),
        ("device", "runs"),
        runs="runs",
        fixed=("--queue",),
    ),
    "bundle": Job(
        "Import a bundle", "Add the runs of a bundle from another store", ("import",), ("bundle",)
    ),
}


def method_choices() -> dict[str, str]:
    """Return each method with its family and a phrase, for a picker."""
    return {name: _PHRASES.get(name, "") for name in METHODS}


class CommandFields:
    """The parameters of the command of `job`, by field. `root` is the `ngil` command of Click."""

    def __init__(self, root: Any, job: Job) -> None:
        self.job, self.command = job, root
        for word in job.command:
            self.command = self.command.commands[word]
        hidden = (*_WITHOUT_FIELD, *job.fixed, *(["--dry-run"] if job.preview else []))
        found = {p.opts[0].lstrip("-"): p for p in self.command.params if p.opts[0] not in hidden}
        self.parameters = {key: found[key] for key in (*job.first, *found)}

    def described(self) -> dict[str, dict[str, Any]]:
        """Return each field's section, help, choices and default, as `FormField` takes them."""
        fields = {}
        for key, parameter in self.parameters.items():
            panel, default = parameter.rich_help_panel or "Options", parameter.default
            spaces = " Separate several with spaces." if _is_list(parameter) else ""
            is_shown = not (_is_switch(parameter) or default is None)
            fields[key] = {
                "section": "" if key in self.job.first else panel,
                "help": f"{parameter.help or ''}{spaces}",
                "choices": self._choices(key),
                "default": "required" if parameter.required else str(default) if is_shown else "",
                "is_list": key in ("method", *_COLUMN_LISTS, *self.job.lists),
                "is_path": parameter.metavar == "FILE",
            }
        sections = list(dict.fromkeys(each["section"] for each in fields.values()))
        return dict(sorted(fields.items(), key=lambda pair: sections.index(pair[1]["section"])))

    def table_of(self, key: str) -> str | None:
        """Return the field with the file whose columns the field `key` names, if it names any."""
        if self.parameters[key].metavar != "COLUMN" and key not in _COLUMN_LISTS:
            return None
        return "edges" if key in _EDGE_COLUMNS else "nodes"

    def _choices(self, key: str) -> list[str] | dict[str, str]:
        parameter = self.parameters[key]
        if _is_switch(parameter):
            return ["yes", "no"]
        if key in ("name", "method"):
            return method_choices() if key == "method" else dict(self.job.named)
        if key == "dataset":
            return []  # Listing them imports SciPy, so the form asks the planner.
        context = self.command.context_class(self.command)
        return [each.value for each in parameter.shell_complete(context, "") if each.value]

    def missing(self, values: Mapping[str, str]) -> list[str]:
        """Return the required fields that `values` lack."""
        required = [key for key, parameter in self.parameters.items() if parameter.required]
        if self.job.named:
            required.append("name")
        return [key for key in required if key not in values]

    def words(self, values: Mapping[str, str], *extra: str) -> list[str]:
        """Return the words after `ngil`. Raise a `UsageError` for a field that cannot be read."""
        arguments, flags = list[str](), list[str]()
        for parameter in self.command.params:
            flag = parameter.opts[0]
            if (text := values.get(key := flag.lstrip("-"))) is None:
                continue
            if _is_switch(parameter):
                if (is_on := _SWITCH.get(text.lower())) is None:
                    raise UsageError(f"{key} must be yes or no, and is {text!r}.")
                flags += [flag] if is_on else parameter.secondary_opts[:1]
            elif flag.startswith("-"):
                flags += [word for each in _split(key, text, parameter) for word in (flag, each)]
            else:
                arguments += _split(key, text, parameter)
        flags += [*self.job.fixed, *extra]
        if any(each.startswith("-") for each in arguments):
            return [*self.job.command, *flags, "--", *arguments]
        return [*self.job.command, *arguments, *flags]


def _is_switch(parameter: Any) -> bool:
    return getattr(parameter, "is_bool_flag", False)


def _is_list(parameter: Any) -> bool:
    return parameter.multiple or parameter.nargs == -1


def _split(key: str, text: str, parameter: Any) -> list[str]:
    if parameter.metavar == "FILE" and os.path.exists(typed_path(text)):  # noqa: PTH110
        return [text]
    try:
        return shlex.split(text) if _is_list(parameter) else [text]
    except ValueError:
        raise UsageError(f"{key} has an open quote, or ends in a backslash: {text!r}.") from None
